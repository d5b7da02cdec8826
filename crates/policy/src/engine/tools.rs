//! Rules about a tool as a whole, and the tools that name no command, file or host.

use super::decision::quoted;
use super::index::RuleSet;
use super::input::{InvokedName, OrchestrationInput};
use super::judge::Judgement;
use super::{Basis, Case, Decision, Verdict};
use crate::policy::{Mode, RuleEntry};
use crate::rule::{Effect, Specifier, Tool, ToolKind, current_name};

impl<'a> Case<'a> {
    /// Denies a tool that `tools` leaves out or `disallowed_tools` removes.
    pub(super) fn absent_tool(self) -> Option<Decision> {
        let name = self.call.tool_name;
        // Without this, removing Bash would leave Monitor to run the same commands.
        let runs_commands = self.tool.is_some_and(|tool| tool.kind == ToolKind::Shell);
        let removes =
            |entry: &&RuleEntry| entry.rule.names_in_any_case(name) || (runs_commands && entry.rule.tool() == "Bash");
        if let Some(entry) = self.engine.removed_tools.iter().find(removes) {
            return Some(Decision::by_rule(Effect::Deny, entry, name));
        }
        let tools = self.policy.permissions.tools.as_ref()?;
        let exempt = name.starts_with("mcp__") || name == "StructuredOutput";
        if exempt || tools.value.iter().any(|listed| current_name(listed) == name) {
            return None;
        }
        let reason = format!("{} is not among this policy's tools.", quoted(name));
        Some(Decision::new(Verdict::Deny, Basis::Rule, reason).citing("permissions.tools", Some(&tools.origin)))
    }

    /// The decision of a deny or ask rule that names the tool, one of its parameters, or the subagent or skill.
    pub(super) fn restriction_on_tool(self, rules: &'a RuleSet) -> Option<Decision> {
        let entry = self.rules_on_tool(rules).next()?;
        Some(Decision::by_rule(rules.effect, entry, self.call.tool_name))
    }

    /// The decision of an allow rule of the same forms.
    pub(super) fn approval_of_tool(self) -> Option<Decision> {
        self.restriction_on_tool(&self.engine.allow)
    }

    pub(super) fn rules_on_tool(self, rules: &'a RuleSet) -> impl Iterator<Item = &'a RuleEntry> {
        let candidates = rules.for_tool(self.call.tool_name, self.tool.and_then(Tool::family));
        candidates.filter(move |entry| match entry.rule.specifier() {
            Specifier::Any => true,
            Specifier::Parameter { field, value } => {
                self.input.parameter(field).is_some_and(|text| value.matches(&text))
            }
            Specifier::Name(pattern) => self.input.name.as_ref().is_some_and(|InvokedName { name, arguments }| {
                pattern.matches(name)
                    || arguments.is_some_and(|arguments| pattern.matches(&format!("{name} {arguments}").to_lowercase()))
            }),
            _ => false,
        })
    }

    /// A tool that changes nothing, but that Claude Code asks about.
    pub(super) fn harmless_tool(self) -> Decision {
        self.approval_of_tool().unwrap_or_else(|| self.decide_by_mode(&self.use_of_tool(), || Judgement::Routine))
    }

    pub(super) fn subagent(self, isolation: Option<&str>) -> Decision {
        match isolation {
            Some("worktree") if self.facts.mode == Mode::Plan => Decision::not_in_plan("make a worktree"),
            None | Some("worktree") => Decision::by_mode(Verdict::Allow, "Each of a subagent's calls is decided too."),
            Some(other) => Decision::by_sandbox(format!(
                "With isolation {} the subagent would run outside this sandbox. Leave `isolation` out.",
                quoted(other)
            )),
        }
    }

    pub(super) fn orchestration(self, input: &OrchestrationInput<'_>) -> Decision {
        if self.facts.mode == Mode::Plan {
            return Decision::not_in_plan(self.use_of_tool());
        }
        let decision = self.approval_of_tool().unwrap_or_else(|| {
            self.decide_by_mode(&self.use_of_tool(), || {
                if input.discards_changes {
                    Judgement::Risky("This would lose uncommitted work. Commit it, or keep the worktree.".to_owned())
                } else if input.is_durable {
                    Judgement::Risky("This job would outlive the session. Schedule it without `durable`.".to_owned())
                } else {
                    Judgement::Routine
                }
            })
        });
        match input.script_path.and_then(|script| self.restriction_on_reading(script)) {
            Some(restriction) => restriction.or_stricter(decision),
            None => decision,
        }
    }

    /// Nothing is known of what such a tool does, so no mode approves it: only a rule that names it.
    pub(super) fn unknown_tool(self) -> Decision {
        if self.facts.mode == Mode::Plan {
            return Decision::not_in_plan(self.use_of_tool());
        }
        self.approval_of_tool()
            .unwrap_or_else(|| Decision::needs_approval(&format!("{}, which Corral does not know", self.use_of_tool())))
    }

    pub(super) fn use_of_tool(self) -> String {
        format!("use {}", quoted(self.call.tool_name))
    }
}
