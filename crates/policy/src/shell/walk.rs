//! Follows the structure of a script to list its commands, each with its directory and its input.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use brush_parser::{ParserOptions, ast};

use super::functions::Function;
use super::lexer::{Block, Item, Redirection, lex};
use super::quoting::RawWord;
use super::runners::IsRestricted;
use super::variables::{Mark, Variables};
use super::{
    Access, Assignment, Command, Gap, Likelihood, MAX_BYTES, MAX_COMMANDS, MAX_DEPTH, Redirect, Script, Word, WordKind,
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

    pub fn blur(&mut self) {
        self.fallback = self.cwd.take().or(self.fallback.take());
    }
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
            std::mem::take(&mut self.functions).into_iter().for_each(|body| self.blur(body));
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
            self.place.blur();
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
        let (before, first) = (self.place.cwd.clone(), self.next_index());
        self.perhaps(walk);
        if self.place.cwd != before {
            self.blur(first..self.next_index());
        }
    }

    fn blur(&mut self, commands: Range<usize>) {
        for command in &mut self.script.commands[commands] {
            command.fallback_cwd = command.cwd.take().or(command.fallback_cwd.take());
        }
    }

    pub fn text(&mut self, text: &str) {
        if !self.afford(text.len()) {
            return;
        }
        let (block, bodies, gap) = lex(text, self.depth);
        gap.into_iter().for_each(|gap| self.note(gap));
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
        match (!is_broken).then(|| brush_parser::parse_tokens(&block.tokens, &ParserOptions::default())) {
            Some(Ok(program)) => program.complete_commands.iter().for_each(|list| self.list(block, list)),
            _ => {
                self.note(Gap::Syntax("an operator or reserved word is missing or out of place"));
                block.items.iter().for_each(|item| self.item(item));
            }
        }
    }

    fn list(&mut self, block: &Rc<Block>, list: &ast::CompoundList) {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            match separator {
                ast::SeparatorOperator::Async => self.subshell(|walker| walker.chain(block, chain)),
                ast::SeparatorOperator::Sequence => self.chain(block, chain),
            }
        }
    }

    fn chain(&mut self, block: &Rc<Block>, chain: &ast::AndOrList) {
        if chain.additional.is_empty() {
            return self.pipeline(block, &chain.first);
        }
        let before = self.place.clone();
        self.pipeline(block, &chain.first);
        let after_first = self.variables.mark();
        let mut negated = chain.first.bang;
        for link in &chain.additional {
            match link {
                ast::AndOr::And(pipeline) => {
                    if self.place.cwd.is_some() && self.place.cwd != before.cwd && !negated {
                        self.place.fallback = None;
                    }
                    self.pipeline(block, pipeline);
                    negated |= pipeline.bang;
                }
                ast::AndOr::Or(pipeline) => {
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

    fn pipeline(&mut self, block: &Rc<Block>, pipeline: &ast::Pipeline) {
        if let [command] = &pipeline.seq[..] {
            return self.command(block, command);
        }
        let (outer, first) = (self.upstream.clone(), self.next_index());
        for command in &pipeline.seq {
            self.subshell(|walker| walker.command(block, command));
            self.upstream = if outer.is_empty() { first } else { outer.start }..self.next_index();
        }
        self.upstream = outer;
    }

    fn command(&mut self, block: &Rc<Block>, command: &ast::Command) {
        match command {
            ast::Command::Simple(ast::SimpleCommand { prefix: None, word_or_name: Some(word), suffix })
                if suffix.iter().flat_map(|suffix| &suffix.0).all(|item| {
                    matches!(item, ast::CommandPrefixOrSuffixItem::IoRedirect(redirect) if is_piped_stderr(redirect))
                }) =>
            {
                self.lookup(block, &word.value);
            }
            ast::Command::Compound(compound, redirects) => self.redirected(block, compound, redirects.as_ref()),
            ast::Command::Function(ast::FunctionDefinition { fname, body, .. }) => {
                let first = self.next_index();
                self.perhaps(|walker| walker.redirected(block, &body.0, body.1.as_ref()));
                self.functions.push(first..self.next_index());
                self.define(block, &fname.value, body);
            }
            _ => self.misplaced(block),
        }
    }

    fn lookup(&mut self, block: &Rc<Block>, word: &str) {
        match block.lookup(word) {
            Some(item) => self.item(item),
            None => self.misplaced(block),
        }
    }

    /// Handles a shape that the grammar accepts but that our tokens only take when the text is wrong.
    fn misplaced(&mut self, block: &Rc<Block>) {
        self.note(Gap::Syntax("a separator is missing between two commands"));
        if self.afford(MAX_WORK / 8) {
            block.items.iter().for_each(|item| self.item(item));
        }
    }

    pub fn redirected(
        &mut self,
        block: &Rc<Block>,
        compound: &ast::CompoundCommand,
        redirects: Option<&ast::RedirectList>,
    ) {
        let (outer, first) = (self.upstream.clone(), self.next_index());
        for redirect in redirects.iter().flat_map(|list| &list.0) {
            match redirect {
                ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Filename(word)) => {
                    self.lookup(block, &word.value)
                }
                _ if is_piped_stderr(redirect) => {}
                _ => self.misplaced(block),
            }
        }
        if self.script.commands[first..].last().is_some_and(Command::has_redirected_input) {
            self.upstream = first..self.next_index();
        }
        self.nested(|walker| walker.compound(block, compound));
        self.upstream = outer;
    }

    fn compound(&mut self, block: &Rc<Block>, compound: &ast::CompoundCommand) {
        use ast::CompoundCommand::{BraceGroup, CaseClause, ForClause, IfClause, Subshell, UntilClause, WhileClause};
        match compound {
            BraceGroup(group) => self.list(block, &group.list),
            Subshell(group) => self.subshell(|walker| walker.list(block, &group.list)),
            ForClause(clause) => {
                self.lookup(block, &clause.variable_name);
                self.repeatedly(|walker| walker.list(block, &clause.body.list));
            }
            WhileClause(clause) | UntilClause(clause) => self.repeatedly(|walker| {
                walker.list(block, &clause.0);
                walker.list(block, &clause.1.list);
            }),
            IfClause(clause) => {
                self.perhaps(|walker| {
                    walker.list(block, &clause.condition);
                    walker.list(block, &clause.then);
                });
                for branch in clause.elses.iter().flatten() {
                    let lists = branch.condition.iter().chain([&branch.body]);
                    self.perhaps(|walker| lists.for_each(|list| walker.list(block, list)));
                }
            }
            CaseClause(clause) => {
                self.lookup(block, &clause.value.value);
                for arm in &clause.cases {
                    arm.patterns.iter().for_each(|pattern| self.lookup(block, &pattern.value));
                    self.perhaps(|walker| arm.cmd.iter().for_each(|list| walker.list(block, list)));
                }
            }
            _ => self.misplaced(block),
        }
    }

    fn item(&mut self, item: &Item) {
        if !self.afford(1) {
            return;
        }
        let mut command = Command::default();
        let operands: Vec<_> = item.operands.iter().flat_map(|word| self.expand(word)).collect();
        operands.iter().for_each(|word| self.check_subscript(word));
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
            command.assignments.extend((!assignment.is_harmless()).then_some(assignment));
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
        item.redirections.iter().for_each(|redirection| self.redirection(redirection, &mut command));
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

/// Whether this is the `2>&1` that the grammar adds for `|&`.
fn is_piped_stderr(redirect: &ast::IoRedirect) -> bool {
    matches!(redirect, ast::IoRedirect::File(_, _, ast::IoFileRedirectTarget::Fd(_)))
}
