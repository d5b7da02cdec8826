//! Judges the commands that a program may run, where the tables of wrappers do not say that it does.

use super::rows::{COMMAND_ROWS, Finding, Role};
use super::tables::{Risk, TABLES};
use super::{Judge, Judgement, Source};
use crate::shell::{self, Command, Likelihood, Script, unversioned};

/// Whether a word among a program's arguments is more likely another program than anything else.
fn names_program(word: &str) -> bool {
    let name = word.split('@').next().unwrap_or(word);
    COMMAND_ROWS.knows(unversioned(name)) && !TABLES.common_words.matches(name)
}

fn starts_with_program(script: &Script) -> bool {
    let first = script.commands.first();
    first.is_some_and(|it| !it.arguments().is_empty() && (it.program() == "rm" || names_program(it.program())))
}

impl Judge<'_> {
    pub(super) fn behind_runner(self, command: &Command, finding: &Finding) -> Judgement {
        let Some(inner) = self.deeper() else { return Judgement::Routine };
        let runs_tools = finding.roles.contains(&Role::Runner);
        let least = match (runs_tools, finding.is_known) {
            (true, _) => Likelihood::Name,
            (false, true) => Likelihood::High,
            (false, false) => Likelihood::Quoted,
        };
        let home = &self.policy.anchors.home;
        let mut gravest = Judgement::Routine;
        for (likelihood, script) in shell::possible_commands(command, least, self.facts.cwd, home, &names_program) {
            if !self.budget.afford(&script) {
                break;
            }
            if !starts_with_program(&script) {
                continue;
            }
            // A word such as `claude` or `mount` is as often a subcommand, so only lasting harm counts in a guess.
            let is_guess = !runs_tools && likelihood != Likelihood::High;
            let judge = if is_guess { Judge { source: inner.source.max(Source::Task), ..inner } } else { inner };
            let judgement = match judge.script(&script, &[]) {
                judgement if runs_tools => judgement,
                Judgement::Risky(reason) if !is_guess => Judgement::Risky(reason),
                Judgement::Risky(_) => self.judgement(Some(Risk::Unclear), command.text()),
                // Words that are no command at all are often unclear.
                _ => Judgement::Routine,
            };
            gravest = gravest.and(judgement);
        }
        gravest
    }
}
