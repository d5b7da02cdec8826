//! What a policy attaches to a call besides its verdict: who must answer for it, and which grants it runs with.

use std::path::Path;
use std::sync::Arc;

use super::input::command_text;
use super::{Basis, Call, Engine, Facts, Verdict};
use crate::policy::{Mode, Policy};
use crate::rule::Specifier;
use crate::shell::{self, WordKind};

/// Finds the calls that fall under `ask_other`. A decision names one rule only, and an ordinary ask rule that
/// matches first must not hide these.
#[derive(Debug)]
pub struct SecondPerson(Option<Engine>);

impl SecondPerson {
    pub fn new(policy: &Policy) -> Self {
        if policy.permissions.ask_other.is_empty() {
            return Self(None);
        }
        let mut only_ask_other = policy.clone();
        only_ask_other.permissions.ask.clear();
        only_ask_other.permissions.deny.clear();
        Self(Some(Engine::new(Arc::new(only_ask_other))))
    }

    /// Whether the call matches such a rule, or could hide a command that does.
    pub fn is_needed(&self, call: Call<'_>, facts: Facts<'_>) -> bool {
        let Some(engine) = &self.0 else { return false };
        let decision = engine.decide(call, Facts { mode: Mode::BypassPermissions, ..facts });
        let may_hide_command = command_text(call.input).is_some_and(|text| {
            engine.ask.has_command_rules() && shell::analyze(text, facts.cwd, &engine.policy.anchors.home).gap.is_some()
        });
        decision.verdict == Verdict::Ask && (decision.basis == Basis::Rule || may_hide_command)
    }
}

/// The `[commands.NAME]` table that covers `text`, with the words to run.
///
/// Only one simple command, written out in full, qualifies: anything else could hand the grants to a second program.
pub fn extra_grants<'p>(policy: &'p Policy, text: &str, cwd: &Path) -> Option<(&'p str, Vec<String>)> {
    if policy.commands.is_empty() {
        return None;
    }
    let script = shell::analyze(text, cwd, &policy.anchors.home);
    let mut own = script.commands.iter().filter(|command| command.parent.is_none());
    let command = own.next()?;
    if own.next().is_some() || script.gap.is_some() {
        return None;
    }
    let is_plain = command.assignments.is_empty()
        && command.redirects.is_empty()
        && command.input.is_none()
        && command.words.iter().all(|word| word.kind == WordKind::Literal);
    if !is_plain {
        return None;
    }
    let written = command.text();
    let (name, _) = policy.commands.iter().find(|(_, table)| {
        table
            .rules
            .iter()
            .any(|entry| matches!(entry.rule.specifier(), Specifier::Command(pattern) if pattern.matches(&written)))
    })?;
    Some((name, command.words.iter().map(|word| word.text.clone()).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_lone_written_out_command_gets_extra_grants() {
        let policy = Policy::example("[commands.push]\nrules = ['Bash(git push *)']");
        let grants = |text| extra_grants(&policy, text, Path::new("/ws"));
        assert_eq!(
            grants("git push 'origin' 2>&1"),
            Some(("push", vec!["git".into(), "push".into(), "origin".into()]))
        );
        for text in [
            "git push; id",
            "git push $(id)",
            "A=b git push",
            "git push > f",
            "git -c a=b push",
            "./git push",
            "git push | cat",
        ] {
            assert_eq!(grants(text), None, "{text}");
        }
    }

    #[test]
    fn an_earlier_ask_rule_does_not_hide_the_need_for_a_second_person() {
        let second = SecondPerson::new(&Policy::example(
            "[permissions]\nask = ['Bash(make *)']\nask_other = ['Bash(deploy *)']",
        ));
        let facts = Facts {
            mode: Mode::Default,
            cwd: Path::new("/ws"),
            mcp_override: None,
            resolve: &Path::to_owned,
            read: &|_| None,
        };
        let needed = |text| {
            second.is_needed(Call { tool_name: "Bash", input: &json!({"command": text}), mcp_server: None }, facts)
        };
        assert!(needed("make x && deploy now") && needed("sh -c 'deploy now'") && needed("eval \"$X\""));
        assert!(!needed("make x") && !needed("touch y"));
    }
}
