//! Follows the structure of a script to list its commands, each with its directory and its input.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::lexer::lex;
use super::parser::{Chain, Compound, CompoundKind, Connector, List, Pipeline, Stage, parse};
use super::tokens::{Block, Item, RawWord, Redirection};
use super::variables::{Mark, Variables};
use super::{
    Access, Assignment, Command, Gap, IsRestricted, Likelihood, MAX_BYTES, MAX_COMMANDS, MAX_DEPTH, Redirect, Script,
    Word, WordKind,
};

/// How many bytes may be read or copied in all. `eval`, braces and variables can each multiply the text.
const MAX_WORK: usize = 16 * MAX_BYTES;

const STREAMS: &[&str] = &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2"];

/// Where the shell stands. See [`Command::cwd`] and [`Command::fallback_cwd`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    pub cwd: Option<PathBuf>,
    pub fallback: Option<PathBuf>,
}

impl Place {
    pub fn likely(&self) -> Option<&Path> {
        self.cwd.as_deref().or(self.fallback.as_deref())
    }

    /// Keeps the directory only as a guess.
    pub fn make_uncertain(&mut self) {
        self.fallback = self.cwd.take().or(self.fallback.take());
    }
}

/// A function's body, with what that refers to.
pub struct Function {
    pub body: Rc<Compound>,
    pub block: Rc<Block>,
    pub here_documents: Rc<[RawWord]>,
}

pub struct Walker<'a> {
    pub script: Script,
    pub start: &'a Path,
    pub home: &'a Path,
    pub place: Place,
    /// The likely targets of `cd -` and `popd`, latest last.
    pub earlier: Vec<PathBuf>,
    pub variables: Variables,
    pub upstream: Range<usize>,
    pub parent: Option<usize>,
    /// Set if the walk also follows what unknown programs might run.
    pub is_restricted: Option<IsRestricted<'a>>,
    /// Whether it lists only what a script file would run, and leaves out other branches and uncalled functions.
    pub is_selective: bool,
    /// That of the commands being found.
    pub likelihood: Likelihood,
    /// Whether the words being followed are arguments that the search of their runner goes through anyway.
    pub are_words_searched: bool,
    /// The functions whose calls are followed.
    pub definitions: HashMap<String, Function>,
    /// The commands in function bodies, which run wherever the function is called.
    functions: Vec<Range<usize>>,
    pub bodies: Rc<[RawWord]>,
    depth: usize,
    work: usize,
}

impl<'a> Walker<'a> {
    pub fn new(start: &'a Path, home: &'a Path) -> Self {
        Self {
            script: Script::default(),
            start,
            home,
            place: Place { cwd: Some(start.to_owned()), fallback: None },
            earlier: Vec::new(),
            variables: Variables::default(),
            upstream: 0..0,
            parent: None,
            is_restricted: None,
            is_selective: false,
            likelihood: Likelihood::High,
            are_words_searched: false,
            definitions: HashMap::new(),
            functions: Vec::new(),
            bodies: Rc::default(),
            depth: 0,
            work: 0,
        }
    }

    pub fn finish(mut self) -> Script {
        if !self.earlier.is_empty() {
            for body in std::mem::take(&mut self.functions) {
                self.make_cwd_uncertain(body);
            }
        }
        self.script
    }

    pub fn note(&mut self, gap: Gap) {
        gap.record(&mut self.script.gap);
    }

    pub fn next_index(&self) -> usize {
        self.script.commands.len()
    }

    /// Counts `bytes` of work, and tells whether to go on.
    pub fn afford(&mut self, bytes: usize) -> bool {
        self.work = self.work.saturating_add(bytes);
        let within = self.work <= MAX_WORK && self.next_index() < MAX_COMMANDS;
        if !within {
            self.note(Gap::TooMany);
        }
        within
    }

    pub fn nested(&mut self, walk: impl FnOnce(&mut Self)) {
        if self.depth >= MAX_DEPTH {
            return self.note(Gap::TooDeep);
        }
        self.depth += 1;
        walk(self);
        self.depth -= 1;
    }

    /// Runs `walk` as another process would, whose `cd` and assignments do not last.
    pub fn subshell(&mut self, walk: impl FnOnce(&mut Self)) {
        let place = self.place.clone();
        let mark = self.variables.mark();
        walk(self);
        self.place = place;
        self.variables.undo(mark);
    }

    /// Runs `walk` for commands that may be skipped.
    pub fn perhaps(&mut self, walk: impl FnOnce(&mut Self)) {
        let before = self.place.cwd.clone();
        let mark = self.variables.mark();
        walk(self);
        if self.place.cwd != before {
            self.place.make_uncertain();
        }
        self.keep_earlier_values(mark);
    }

    pub fn keep_earlier_values(&mut self, mark: Mark) {
        if self.afford(0) {
            let work = self.variables.keep_earlier_values(mark);
            self.afford(work);
        }
    }

    /// Runs `walk` for the body of a loop. If that moves, the later rounds start somewhere else.
    fn repeatedly(&mut self, walk: impl FnOnce(&mut Self)) {
        let before = self.place.cwd.clone();
        let first = self.next_index();
        self.perhaps(walk);
        if self.place.cwd != before {
            self.make_cwd_uncertain(first..self.next_index());
        }
    }

    fn make_cwd_uncertain(&mut self, commands: Range<usize>) {
        for command in &mut self.script.commands[commands] {
            command.fallback_cwd = command.cwd.take().or(command.fallback_cwd.take());
        }
    }

    pub fn text(&mut self, text: &str) {
        if !self.afford(text.len()) {
            return;
        }
        let (block, bodies, gap) = lex(text, self.depth);
        if let Some(gap) = gap {
            self.note(gap);
        }
        let outer = std::mem::replace(&mut self.bodies, bodies.into());
        self.block(&Rc::new(block));
        self.bodies = outer;
    }

    pub fn block(&mut self, block: &Rc<Block>) {
        if let ([item], [_]) = (&block.items[..], &block.tokens[..]) {
            return self.item(item);
        }
        // After another gap the tokens may be unbalanced, and nothing that the grammar adds could get them allowed.
        let is_broken = self.script.gap.as_ref().is_some_and(|gap| !matches!(gap, Gap::Computed(_)));
        if !is_broken {
            match parse(&block.tokens) {
                Ok(list) => return self.list(block, &list),
                Err(gap) => self.note(gap),
            }
        }
        // Denials still apply to each command.
        for item in &block.items {
            self.item(item);
        }
    }

    fn list(&mut self, block: &Rc<Block>, list: &List) {
        for chain in list {
            if chain.is_background {
                self.subshell(|walker| walker.chain(block, chain));
            } else {
                self.chain(block, chain);
            }
        }
    }

    fn chain(&mut self, block: &Rc<Block>, chain: &Chain) {
        if chain.rest.is_empty() {
            return self.pipeline(block, &chain.first);
        }
        let before = self.place.clone();
        self.pipeline(block, &chain.first);
        let after_first = self.variables.mark();
        let mut negated = chain.first.is_negated;
        for (connector, pipeline) in &chain.rest {
            match connector {
                Connector::And => {
                    if self.place.cwd.is_some() && self.place.cwd != before.cwd && !negated {
                        self.place.fallback = None;
                    }
                    self.pipeline(block, pipeline);
                    negated |= pipeline.is_negated;
                }
                Connector::Or => {
                    self.keep_fallback(&before);
                    self.keep_earlier_values(after_first);
                    self.perhaps(|walker| walker.pipeline(block, pipeline));
                    negated = true;
                }
            }
        }
        self.keep_fallback(&before);
        self.keep_earlier_values(after_first);
    }

    /// Notes that the shell may still be at `before`, since the chain that left it may have stopped early.
    fn keep_fallback(&mut self, before: &Place) {
        if self.place.cwd.is_some() && self.place.cwd != before.cwd {
            self.place.fallback = before.likely().map(Path::to_owned);
        }
    }

    fn pipeline(&mut self, block: &Rc<Block>, pipeline: &Pipeline) {
        if let [stage] = &pipeline.stages[..] {
            return self.stage(block, stage);
        }
        let outer = self.upstream.clone();
        let first = self.next_index();
        for stage in &pipeline.stages {
            self.subshell(|walker| walker.stage(block, stage));
            self.upstream = if outer.is_empty() { first } else { outer.start }..self.next_index();
        }
        self.upstream = outer;
    }

    fn stage(&mut self, block: &Rc<Block>, stage: &Stage) {
        match stage {
            Stage::Simple(index) => self.item(&block.items[*index]),
            Stage::Compound(compound) => self.compound(block, compound),
            Stage::Function { name, body } if self.is_selective => self.define(block, name, body),
            Stage::Function { name, body } => {
                let first = self.next_index();
                self.perhaps(|walker| walker.compound(block, body));
                self.functions.push(first..self.next_index());
                self.define(block, name, body);
            }
        }
    }

    pub fn compound(&mut self, block: &Rc<Block>, compound: &Compound) {
        let outer = self.upstream.clone();
        let first = self.next_index();
        if let Some(index) = compound.redirections {
            self.item(&block.items[index]);
        }
        if self.script.commands[first..].last().is_some_and(Command::has_redirected_input) {
            self.upstream = first..self.next_index();
        }
        self.nested(|walker| walker.compound_body(block, &compound.kind));
        self.upstream = outer;
    }

    fn compound_body(&mut self, block: &Rc<Block>, kind: &CompoundKind) {
        match kind {
            CompoundKind::Group(list) => self.list(block, list),
            CompoundKind::Subshell(list) => self.subshell(|walker| walker.list(block, list)),
            CompoundKind::For { header, body } => {
                self.item(&block.items[*header]);
                self.repeatedly(|walker| walker.list(block, body));
            }
            CompoundKind::While { condition, body } => self.repeatedly(|walker| {
                walker.list(block, condition);
                walker.list(block, body);
            }),
            CompoundKind::If(branches) => {
                for branch in branches {
                    let holds = if self.is_selective { self.comparison(block, branch) } else { None };
                    if holds == Some(false) {
                        continue;
                    }
                    self.perhaps(|walker| {
                        walker.list(block, &branch.condition);
                        walker.list(block, &branch.body);
                    });
                    if holds == Some(true) {
                        break;
                    }
                }
            }
            CompoundKind::Case { subject, arms } if self.is_selective => {
                if let Some(arm) = self.arm_taken(block, &block.items[*subject], arms) {
                    self.perhaps(|walker| walker.list(block, &arm.body));
                }
            }
            CompoundKind::Case { subject, arms } => {
                self.item(&block.items[*subject]);
                for arm in arms {
                    self.item(&block.items[arm.patterns]);
                    self.perhaps(|walker| walker.list(block, &arm.body));
                }
            }
        }
    }

    fn item(&mut self, item: &Item) {
        if !self.afford(1) {
            return;
        }
        let mut command = Command::default();
        let operands: Vec<_> = item.operands.iter().flat_map(|word| self.expand(word)).collect();
        for word in &operands {
            self.check_subscript(word);
        }
        if let Some(name) = &item.variable {
            let mut value = Word::any_of(&operands);
            // Over an unknown list, the loop may not run at all.
            if value.guesses.is_empty()
                && let Some(before) = self.variables.get(name)
            {
                value.widen(before);
            }
            self.variables.set(name, value.clone());
            let assignment = Assignment { name: name.clone(), value };
            if !assignment.is_harmless() {
                command.assignments.push(assignment);
            }
        }
        // Each assignment sees those before it, but the command's own words see none of them.
        let loop_assignments = command.assignments.len();
        let mark = self.variables.mark();
        for word in &item.words {
            let Some(assignment) = self.assignment(word) else { break };
            self.variables.set(&assignment.name, assignment.value.clone());
            command.assignments.push(assignment);
        }
        self.variables.undo(mark);
        for word in &item.words[command.assignments.len() - loop_assignments..] {
            command.words.extend(self.expand(word));
        }
        for redirection in &item.redirections {
            self.redirection(redirection, &mut command);
        }
        if !(item.words.is_empty() && item.redirections.is_empty() && command.assignments.is_empty()) {
            self.run(command);
        }
    }

    fn redirection(&mut self, redirection: &Redirection, command: &mut Command) {
        let (operator, word) = match redirection {
            Redirection::File(operator, word) => (*operator, word),
            Redirection::HereDocument(index) => {
                let bodies = Rc::clone(&self.bodies);
                command.input = bodies.get(*index).map(|body| self.expand_one(body));
                return;
            }
        };
        for target in self.expand(word) {
            let is_descriptor = operator.ends_with('&') && target.text.bytes().all(|b| b.is_ascii_digit() || b == b'-');
            let accesses: &[_] = match operator {
                _ if operator == "<<<" || (operator == "<" && target.kind == WordKind::Pipe) => {
                    command.input = Some(target);
                    continue;
                }
                _ if is_descriptor || target.kind == WordKind::Pipe || STREAMS.contains(&&*target.text) => &[],
                "<" | "<&" => &[Access::Read],
                "<>" => &[Access::Read, Access::Write],
                _ => &[Access::Write],
            };
            command.redirects.extend(accesses.iter().map(|&access| Redirect { access, target: target.clone() }));
        }
    }
}
