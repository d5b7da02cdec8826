//! Applies deny and ask rules to the commands that an unknown program might run.

use super::decision::quoted;
use super::index::RuleSet;
use super::{Basis, Case, Decision, Verdict};
use crate::policy::RuleEntry;
use crate::rule::CommandPattern;
use crate::shell::{self, Command, Likelihood, Script};

impl Case<'_> {
    /// The strictest rule that holds for a command which `script`, the analysis of `text`, might run without showing it.
    pub(super) fn restriction_behind_runners(self, text: &str, script: &Script) -> Option<Decision> {
        let lists = [&self.engine.deny, &self.engine.ask];
        if !lists.iter().any(|rules| rules.restricts_commands()) {
            return None;
        }
        let is_restricted = |word: &str| lists.iter().any(|rules| rules.names_program(self.call.tool_name, word));
        let script = shell::analyze_runners(script, text, self.facts.cwd, &self.policy.anchors.home, &is_restricted)?;
        let texts: Vec<String> = script.commands.iter().map(Command::text).collect();

        let mut decisions = Vec::new();
        for (index, command) in script.commands.iter().enumerate() {
            for rules in lists {
                decisions.extend(self.rule_on_possible_command(rules, &script, &texts, index));
            }
            if command.likelihood <= Likelihood::Argument {
                decisions.extend(self.doubt_about(command));
            }
        }
        decisions.extend(self.rules_on_possible_files(&script));
        if let Some(limit) = script.gap.as_ref().filter(|gap| gap.is_limit()) {
            let reason = format!("What this may run cannot be checked against the rules, because {limit}.");
            decisions.push(Decision::new(Verdict::Ask, Basis::Rule, reason));
        }
        decisions.into_iter().reduce(Decision::or_stricter)
    }

    fn rule_on_possible_command(
        self,
        rules: &RuleSet,
        script: &Script,
        texts: &[String],
        index: usize,
    ) -> Option<Decision> {
        let command = &script.commands[index];
        let matching =
            |counts: fn(&CommandPattern) -> bool| self.rule_on_command(rules, command, &texts[index], texts, counts);
        // `git push` among a program's arguments is that command. A lone `rm` is as often a subcommand or a name.
        let certain = match command.likelihood {
            Likelihood::High => matching(|_| true),
            Likelihood::Argument | Likelihood::Name => matching(CommandPattern::names_subcommand),
            Likelihood::Quoted => None,
        };
        if let Some((entry, text)) = certain {
            return Some(Decision::by_rule(rules.effect, entry, text));
        }
        if !matches!(command.likelihood, Likelihood::Argument | Likelihood::Quoted) {
            return None;
        }
        let (entry, text) = matching(|_| true)?;
        // One word inside a quoted argument is too little to overrule an allow rule for the program.
        if command.likelihood == Likelihood::Quoted
            && matching(CommandPattern::names_subcommand).is_none()
            && self.approving_rule(&runner_of(script, command).text(), false).is_some()
        {
            return None;
        }
        self.question_about_runner(script, index, entry, &text)
    }

    /// Asks whether the command at `index` would run, unless an allow rule spells it out as an argument of its runner.
    fn question_about_runner(self, script: &Script, index: usize, entry: &RuleEntry, what: &str) -> Option<Decision> {
        let command = &script.commands[index];
        let runner = runner_of(script, command).text();
        for (_, pattern) in self.engine.allow.for_command(self.call.tool_name, &runner) {
            if pattern.matches(&runner) && pattern.head().split(' ').skip(1).any(|word| word == command.program()) {
                return None;
            }
        }
        let reason = format!(
            "{} may run or use {}, which falls under the rule {}. If it does not, an allow rule that spells out {} \
             among its arguments says so.",
            quoted(&runner),
            quoted(what),
            entry.rule,
            quoted(command.program()),
        );
        Some(Decision::new(Verdict::Ask, Basis::Rule, reason).citing(&entry.rule, Some(&entry.origin)))
    }

    fn rules_on_possible_files(self, script: &Script) -> Vec<Decision> {
        let uses: Vec<_> = script.commands.iter().map(Command::files).collect();
        if let Some(cause) = super::commands::too_many_files(&uses) {
            let reason = format!("What this may run cannot be checked against the rules, because {cause}.");
            return vec![Decision::new(Verdict::Ask, Basis::Rule, reason)];
        }
        let mut decisions = Vec::new();
        for (index, uses) in uses.iter().enumerate() {
            for used in uses {
                let Some(path) = &used.path else { continue };
                let target = self.target(used, path);
                let Some((effect, entry)) = self.path_rule(&target) else { continue };
                let path = path.to_string_lossy();
                match script.commands[index].likelihood {
                    Likelihood::High | Likelihood::Argument => decisions.push(Decision::by_rule(effect, entry, path)),
                    Likelihood::Quoted => decisions.extend(self.question_about_runner(script, index, entry, &path)),
                    Likelihood::Name => {}
                }
            }
        }
        decisions
    }
}

/// The command that surely runs, and among whose arguments `command` was found.
fn runner_of<'s>(script: &'s Script, command: &'s Command) -> &'s Command {
    let mut runner = command;
    while runner.likelihood != Likelihood::High
        && let Some(parent) = runner.parent
    {
        runner = &script.commands[parent];
    }
    runner
}
