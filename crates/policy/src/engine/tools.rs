//! Rules about a tool as a whole, and the tools that name no command, file or host.

use serde_json::Value;

use super::decision::quoted;
use super::index::RuleSet;
use super::judge::Judgement;
use super::{Basis, Case, Decision, Verdict};
use crate::policy::{Mode, RuleEntry};
use crate::rule::{Effect, Specifier, Tool, ToolKind, current_name};

/// The subagent that the CLI starts when a call names none.
const DEFAULT_SUBAGENT: &str = "general-purpose";

impl<'a> Case<'a> {
    /// Denies a tool that `tools` leaves out or `disallowed_tools` removes.
    pub(super) fn absent_tool(self) -> Option<Decision> {
        let (permissions, name) = (&self.policy.permissions, self.call.tool_name);
        // Without this, removing Bash would leave Monitor to run the same commands.
        let runs_commands = self.tool.is_some_and(|tool| tool.kind == ToolKind::Shell);
        let removes =
            |entry: &&RuleEntry| entry.rule.names_in_any_case(name) || (runs_commands && entry.rule.tool() == "Bash");
        if let Some(entry) = self.engine.removed_tools.iter().find(removes) {
            return Some(Decision::by_rule(Effect::Deny, entry, name));
        }
        let tools = permissions.tools.as_ref()?;
        let exempt = name.starts_with("mcp__") || name == "StructuredOutput";
        (!exempt && !tools.value.iter().any(|listed| current_name(listed) == name)).then(|| {
            Decision::new(Verdict::Deny, Basis::Rule, format!("{} is not among this policy's tools.", quoted(name)))
                .citing("permissions.tools", Some(&tools.origin))
        })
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
            Specifier::Parameter { field, value } => match self.call.input.get(field) {
                Some(Value::String(text)) => value.matches(text),
                Some(scalar @ (Value::Bool(_) | Value::Number(_))) => value.matches(&scalar.to_string()),
                _ => false,
            },
            Specifier::Name(pattern) => self.named_subject().is_some_and(|name| {
                pattern.matches(&name)
                    || self.field("args").is_some_and(|args| pattern.matches(&format!("{name} {args}").to_lowercase()))
            }),
            _ => false,
        })
    }

    /// The subagent type, skill or workflow of the call, spelt as rules are.
    fn named_subject(self) -> Option<String> {
        let tool = self.tool?;
        let name = self.field(tool.subject).map(str::trim).filter(|name| !name.is_empty());
        let name = name.or((tool.kind == ToolKind::Agent).then_some(DEFAULT_SUBAGENT))?;
        Some(name.trim_start_matches('/').to_lowercase())
    }

    /// A tool that changes nothing, but that Claude Code asks about.
    pub(super) fn harmless_tool(self) -> Decision {
        self.approval_of_tool().unwrap_or_else(|| self.unruled(&self.use_of_tool(), || Judgement::Routine))
    }

    pub(super) fn subagent(self) -> Decision {
        match self.field("isolation") {
            Some("worktree") if self.facts.mode == Mode::Plan => Decision::not_in_plan("make a worktree"),
            None | Some("worktree") => Decision::by_mode(Verdict::Allow, "Each of a subagent's calls is decided too."),
            Some(other) => Decision::by_sandbox(format!(
                "With isolation {} the subagent would run outside this sandbox. Leave `isolation` out.",
                quoted(other)
            )),
        }
    }

    pub(super) fn orchestration(self) -> Decision {
        let is_set =
            |name| self.call.input.get(name).is_some_and(|value| !matches!(value, Value::Null | Value::Bool(false)));
        if self.facts.mode == Mode::Plan {
            return Decision::not_in_plan(self.use_of_tool());
        }
        let decision = self.approval_of_tool().unwrap_or_else(|| {
            self.unruled(&self.use_of_tool(), || {
                if is_set("discard_changes") {
                    Judgement::Risky("This would lose uncommitted work. Commit it, or keep the worktree.".to_owned())
                } else if is_set("durable") {
                    Judgement::Risky("This job would outlive the session. Schedule it without `durable`.".to_owned())
                } else {
                    Judgement::Routine
                }
            })
        });
        match self.field("scriptPath").and_then(|script| self.restriction_on_reading(script)) {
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
