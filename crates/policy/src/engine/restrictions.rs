//! Finds the deny or ask rule that shell text falls under, however the text is spelt.

use std::path::Path;

use super::decision::quoted;
use super::index::RuleSet;
use super::places::working_directories;
use super::{Basis, Case, Decision, Verdict};
use crate::paths::normalize;
use crate::policy::RuleEntry;
use crate::rule::{CommandPattern, glob_matches};
use crate::shell::{Access, Command, FileUse, Script, Word, WordKind};

/// How many values of a variable, and how many earlier stages of a pipeline, are tried.
const MOST_VARIANTS: usize = 16;

impl Case<'_> {
    /// The decision of a command rule in `rules` that matches any part of the script. `texts` has each command's text.
    pub(super) fn rule_on_script(
        self,
        rules: &RuleSet,
        line: &str,
        script: &Script,
        texts: &[String],
    ) -> Option<Decision> {
        if !rules.has_command_rules() {
            return None;
        }
        for (command, text) in script.commands.iter().zip(texts) {
            if let Some((entry, text)) = self.rule_on_command(rules, command, text, texts, |_| true) {
                return Some(Decision::by_rule(rules.effect, entry, text));
            }
        }
        if texts == [line] {
            return None;
        }
        let entry = self.rule_on_text(rules, line, |_| true)?;
        Some(Decision::by_rule(rules.effect, entry, line))
    }

    /// A rule that `counts` and matches some spelling of the command, with that spelling.
    pub(super) fn rule_on_command<'r>(
        self,
        rules: &'r RuleSet,
        command: &Command,
        text: &str,
        texts: &[String],
        counts: fn(&CommandPattern) -> bool,
    ) -> Option<(&'r RuleEntry, String)> {
        if let Some(entry) = self.rule_on_text(rules, text, counts) {
            return Some((entry, text.to_owned()));
        }
        let mut spellings = respellings(command, text);
        if rules.spans_pipes {
            spellings.extend(piped(command, text, texts));
        }
        spellings.into_iter().find_map(|text| Some((self.rule_on_text(rules, &text, counts)?, text)))
    }

    fn rule_on_text<'r>(
        self,
        rules: &'r RuleSet,
        text: &str,
        counts: fn(&CommandPattern) -> bool,
    ) -> Option<&'r RuleEntry> {
        let mut candidates = rules.for_command(self.call.tool_name, text);
        let (entry, _) = candidates.find(|(_, pattern)| counts(pattern) && pattern.matches(text))?;
        Some(entry)
    }

    /// Asks about a command whose unknown words could make it match a deny or ask rule, such as `git $verb`.
    pub(super) fn doubt_about(self, command: &Command) -> Option<Decision> {
        let position = command
            .words
            .iter()
            .position(|word| !matches!(word.kind, WordKind::Literal | WordKind::Home | WordKind::Pipe))?;
        if position == 0 {
            return None;
        }
        let word = &command.words[position];
        let known: String = command.words[..position].iter().flat_map(|word| [word.text.as_str(), " "]).collect();
        let could_become = |rest: &str| {
            let next = rest.split(' ').next().unwrap_or(rest);
            let lead = word.text.split(['$', '`']).next().unwrap_or_default();
            !next.is_empty()
                && if word.kind == WordKind::Glob { glob_matches(&word.text, next) } else { rest.starts_with(lead) }
        };
        let rules = [&self.engine.deny, &self.engine.ask];
        let mut candidates = rules.into_iter().flat_map(|rules| rules.for_start(self.call.tool_name, &known));
        let (entry, _) =
            candidates.find(|(_, pattern)| pattern.head().strip_prefix(&known).is_some_and(could_become))?;
        let reason = format!(
            "{} has arguments that are only known when it runs, and could fall under the rule {}. Write them out.",
            quoted(command.text()),
            entry.rule
        );
        Some(Decision::new(Verdict::Ask, Basis::Rule, reason).citing(&entry.rule, Some(&entry.origin)))
    }

    /// Whether this removes the root, a directory in it, the home or a working directory, or all that one of them holds.
    pub(super) fn is_critical_removal(self, command: &Command, file: &FileUse<'_>) -> bool {
        if file.access != Access::Delete || !matches!(command.program(), "rm" | "rmdir") {
            return false;
        }
        if empties_to_root(file.word) {
            return true;
        }
        let Some(mut path) = file.path.as_deref().map(normalize) else { return false };
        while file.word.kind != WordKind::Literal && ["*", "**", ".*"].iter().any(|all| path.ends_with(all)) {
            path.pop();
        }
        let mut vital = working_directories(self.policy).chain([self.policy.anchors.home.as_path()]);
        path.parent().is_none_or(|parent| parent == Path::new("/")) || vital.any(|kept| kept.starts_with(&path))
    }
}

/// Whether the word is like `"$DIR"/*`, which is the root directory's contents when the variable is empty.
fn empties_to_root(word: &Word) -> bool {
    let variable = word.text.trim_end_matches('*').strip_suffix('/').and_then(|text| text.strip_prefix('$'));
    let name = variable.map(|text| text.trim_start_matches('{').trim_end_matches('}'));
    word.kind == WordKind::Dynamic && name.is_some_and(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
}

/// A command's text after its assignments, as a rule that names them is written.
pub fn with_assignments(command: &Command, text: &str) -> String {
    let assignments = command.assignments.iter().map(|it| format!("{}={} ", it.name, it.value.text));
    (assignments.collect::<String>() + text).trim_end().to_owned()
}

/// Other ways in which a rule may describe the command: with its assignments, its redirections or its likely values.
fn respellings(command: &Command, text: &str) -> Vec<String> {
    let mut texts = Vec::new();
    if !command.assignments.is_empty() {
        texts.push(with_assignments(command, text));
    }
    for redirect in command.redirects.iter().take(MOST_VARIANTS) {
        let alone = format!("{} {}", if redirect.access == Access::Read { '<' } else { '>' }, redirect.target.text);
        texts.extend([format!("{text} {alone}"), alone]);
    }
    let guesses = command.words.iter().map(|word| word.guesses.len()).max().unwrap_or(0);
    texts.extend((0..guesses.min(MOST_VARIANTS)).map(|nth| {
        let words =
            command.words.iter().map(|word| word.guesses.get(nth).or(word.guesses.last()).unwrap_or(&word.text));
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }));
    texts
}

/// The command after each earlier stage of its pipeline, for rules such as `Bash(curl * | sh)`.
fn piped(command: &Command, text: &str, texts: &[String]) -> Vec<String> {
    let earlier = texts.get(command.upstream.clone()).unwrap_or_default().iter().rev().take(MOST_VARIANTS);
    earlier.flat_map(|source| [" | ", " |", "|"].map(|pipe| format!("{source}{pipe}{text}"))).collect()
}
