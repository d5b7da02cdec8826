//! Reads enough of a makefile to list the recipes that a target runs. The text is not trusted.
//!
//! It knows plain rules and variables. It follows no `include` or pattern rule, and takes every branch of a conditional.

use foldhash::{HashMap, HashSet};

/// How deep variables may refer to others.
const DEEPEST_REFERENCE: usize = 8;
/// How many bytes all expansions may read.
const MOST_WORK: usize = 256 * 1024;
const LONGEST_TARGET: usize = 255;
/// Stands for what only make can work out. The shell takes it for a variable that nobody has set.
const UNKNOWN: &str = "${unknown}";

#[derive(Default)]
struct Rule {
    prerequisites: Vec<String>,
    recipe: Vec<String>,
}

#[derive(Default)]
pub struct Makefile {
    variables: HashMap<String, String>,
    /// The variables that the command line sets, which the file cannot change.
    overridden: HashSet<String>,
    rules: Vec<Rule>,
    by_target: HashMap<String, Vec<usize>>,
    first_target: Option<String>,
    work: usize,
}

impl Makefile {
    pub fn parse(text: &str, overrides: &[(&str, &str)]) -> Self {
        let mut makefile = Self::default();
        let built_in =
            [("MAKE", "make"), ("RM", "rm -f"), ("CURDIR", "$${PWD}"), ("PWD", "$${PWD}"), ("HOME", "$${HOME}")];
        for (name, value) in built_in.iter().chain(overrides) {
            makefile.variables.insert((*name).to_owned(), (*value).to_owned());
        }
        makefile.overridden = overrides.iter().map(|(name, _)| (*name).to_owned()).collect();
        let joined = text.replace("\\\n", " ");
        let mut lines = joined.lines();
        while let Some(line) = lines.next() {
            if let Some(command) = line.strip_prefix('\t') {
                if let Some(rule) = makefile.rules.last_mut() {
                    rule.recipe.push(command.to_owned());
                }
            } else if let Some(name) = line.strip_prefix("define ") {
                let body: Vec<_> = lines.by_ref().take_while(|line| line.trim() != "endef").collect();
                makefile.assign(name.trim_end_matches([' ', ':', '=']), &body.join("\n"));
            } else {
                makefile.statement(line.split('#').next().unwrap_or_default());
            }
        }
        makefile
    }

    fn statement(&mut self, line: &str) {
        let Some(at) = line.find([':', '=']) else { return };
        let (left, right) = line.split_at(at);
        let right = right.trim_start_matches(':');
        if let Some(value) = right.strip_prefix('=') {
            return self.assign(left, value.trim());
        }
        let (prerequisites, command) = right.split_once(';').unwrap_or((right, ""));
        // With `=`, it sets a variable for one target.
        if prerequisites.contains('=') {
            return;
        }
        for target in self.expand(left, "").split_whitespace().filter(|target| target.len() <= LONGEST_TARGET) {
            if self.first_target.is_none() && !target.starts_with('.') && !target.contains('%') {
                self.first_target = Some(target.to_owned());
            }
            self.by_target.entry(target.to_owned()).or_default().push(self.rules.len());
        }
        let prerequisites = self.expand(prerequisites, "").split_whitespace().map(str::to_owned).collect();
        self.rules.push(Rule { prerequisites, recipe: vec![command.to_owned()] });
    }

    /// `left` is what comes before the `=`.
    fn assign(&mut self, left: &str, value: &str) {
        let Some(name) = left.trim_end_matches(['?', '+', '!']).split_whitespace().next_back() else { return };
        let is_set = self.variables.contains_key(name);
        if self.overridden.contains(name) || (left.ends_with('?') && is_set) {
            return;
        }
        let kept = self.variables.entry(name.to_owned()).or_default();
        if left.ends_with('+') {
            kept.push(' ');
        } else {
            kept.clear();
        }
        kept.push_str(if left.ends_with('!') { "$(shell)" } else { value });
    }

    /// The shell text that `goals` run, each line with its target. With no goal, make takes the default one.
    pub fn recipes(mut self, goals: &[&str]) -> Vec<(String, String)> {
        let mut pending: Vec<String> = goals.iter().map(|goal| (*goal).to_owned()).collect();
        if pending.is_empty() {
            pending.extend(self.variables.remove(".DEFAULT_GOAL").or(self.first_target.take()));
        }
        let mut recipes = Vec::new();
        while let Some(target) = pending.pop() {
            for index in self.by_target.remove(&target).unwrap_or_default() {
                // A rule is taken out, so that one with many targets is followed once.
                let rule = std::mem::take(&mut self.rules[index]);
                pending.extend(rule.prerequisites);
                for line in rule.recipe {
                    for command in self.expand(&line, &target).lines() {
                        let command = command.trim_start_matches(['@', '-', '+', ' ', '\t']);
                        if !command.is_empty() {
                            recipes.push((target.clone(), command.to_owned()));
                        }
                    }
                }
            }
        }
        recipes
    }

    fn expand(&mut self, text: &str, target: &str) -> String {
        let mut expanded = String::new();
        self.expand_into(&mut expanded, text, target, 0);
        expanded
    }

    fn expand_into(&mut self, expanded: &mut String, mut text: &str, target: &str, depth: usize) {
        self.work += text.len() + 1;
        while let Some((before, after)) = text.split_once('$') {
            expanded.push_str(before);
            let (name, rest) = reference(after);
            text = rest;
            // Its arguments stay unknown.
            let name = name.strip_prefix("call ").and_then(|call| call.split(',').next()).map_or(name, str::trim);
            let may_follow = depth < DEEPEST_REFERENCE && self.work < MOST_WORK;
            match self.variables.get(name) {
                _ if name == "$" => expanded.push('$'),
                _ if name == "@" && may_follow => {
                    self.work += target.len();
                    expanded.push_str(target);
                }
                // A value that is empty here may be set by a branch that was overwritten, or by the environment.
                Some(value) if may_follow && !value.is_empty() => {
                    self.expand_into(expanded, &value.clone(), target, depth + 1);
                }
                // `$(Q)rm` runs `rm`.
                _ if expanded.is_empty() && rest.starts_with(|c: char| c.is_ascii_lowercase() || c == '$') => {}
                _ => expanded.push_str(UNKNOWN),
            }
        }
        expanded.push_str(text);
    }
}

/// Splits what follows a `$` into the name that it refers to and the rest.
fn reference(text: &str) -> (&str, &str) {
    if !text.starts_with(['(', '{']) {
        return text.split_at(text.chars().next().map_or(0, char::len_utf8));
    }
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' if depth == 1 => return (&text[1..at], &text[at + 1..]),
            b')' | b'}' => depth -= 1,
            _ => {}
        }
    }
    ("", "")
}
