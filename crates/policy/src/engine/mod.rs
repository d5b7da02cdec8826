//! Decides a tool call from a policy and the facts about it. Nothing here touches the machine.
//!
//! Each kind of tool goes through the same steps: deny rules, what the sandbox would refuse, what `plan` forbids, ask
//! rules, allow rules, and last the mode. The call comes from an agent and is not trusted.

#[cfg(feature = "testing")]
pub mod bench;
mod commands;
mod conditions;
mod decision;
mod files;
mod index;
mod judge;
mod mcp;
mod places;
mod restrictions;
mod runners;
#[cfg(test)]
mod tests;
mod tools;
mod types;
mod web;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use conditions::{SecondPerson, extra_grants};
pub use types::*;

use crate::policy::{Mode, Policy, RuleEntry};
use crate::rule::{Access, Effect, TOOLS, Tool, ToolKind, current_name};
use index::RuleSet;
use judge::{Judgement, Subject};

/// The longest tool name that is looked at. The API's own limit is 128 characters.
const LONGEST_TOOL_NAME: usize = 512;

/// A policy, indexed for deciding calls.
#[derive(Debug)]
pub struct Engine {
    policy: Arc<Policy>,
    allow: RuleSet,
    ask: RuleSet,
    deny: RuleSet,
    /// The entries of `disallowed_tools` that name whole tools.
    removed_tools: Vec<RuleEntry>,
    barriers: places::Barriers,
}

impl Engine {
    pub fn new(policy: Arc<Policy>) -> Self {
        let permissions = &policy.permissions;
        let removed_tools = readings(Effect::Deny, &permissions.disallowed_tools);
        let (removed_tools, scoped): (Vec<_>, Vec<_>) =
            removed_tools.into_iter().partition(|entry| entry.rule.is_whole_tool());
        Self {
            allow: RuleSet::new(Effect::Allow, permissions.allow.iter().cloned()),
            ask: RuleSet::new(Effect::Ask, readings(Effect::Ask, permissions.ask_other.iter().chain(&permissions.ask))),
            deny: RuleSet::new(Effect::Deny, readings(Effect::Deny, &permissions.deny).into_iter().chain(scoped)),
            removed_tools,
            barriers: places::Barriers::new(&policy.filesystem),
            policy,
        }
    }

    /// Decides one call. The verdict is never `Ask` in `dontAsk`.
    pub fn decide(&self, call: Call<'_>, facts: Facts<'_>) -> Decision {
        if call.tool_name.len() > LONGEST_TOOL_NAME {
            return Decision::malformed(format_args!("a tool's name is at most {LONGEST_TOOL_NAME} bytes"));
        }
        if !call.input.is_object() {
            return Decision::malformed("a call has a tool's name and an object as its input");
        }
        let call = Call { tool_name: current_name(call.tool_name), ..call };
        let resolve = remembering(facts.resolve);
        let facts = Facts { resolve: &resolve, ..facts };
        let case = Case { engine: self, policy: &self.policy, call, tool: Tool::named(call.tool_name), facts };
        let decision = case.decide();
        if facts.mode == Mode::DontAsk { decision.without_asking() } else { decision }
    }
}

impl Engine {
    /// Why the sandbox keeps a job from the host's file at `path`, if it does.
    pub fn obstacle(&self, path: &Path, access: Access, resolve: &dyn Fn(&Path) -> PathBuf) -> Option<Decision> {
        let facts = Facts { mode: Mode::Default, cwd: &self.policy.anchors.workspace, mcp_override: None, resolve };
        let call = Call { tool_name: "", input: &serde_json::Value::Null, mcp_server: None };
        let (case, target) = (
            Case { engine: self, policy: &self.policy, call, tool: None, facts },
            files::Target::new(access, path, resolve),
        );
        self.barriers.refusal(&target).or_else(|| case.ungranted(&target)).or_else(|| case.private_copy(&target))
    }
}

/// Asks `resolve` once about each path. That is the dearest step of a decision, and the rules and the judge both need it.
fn remembering(resolve: &dyn Fn(&Path) -> PathBuf) -> impl Fn(&Path) -> PathBuf {
    let known = RefCell::new(foldhash::HashMap::<OsString, PathBuf>::default());
    move |path| known.borrow_mut().entry(path.into()).or_insert_with(|| resolve(path)).clone()
}

/// An entry for each way in which the rules are read, in the list for `effect`.
fn readings<'a>(effect: Effect, entries: impl IntoIterator<Item = &'a RuleEntry>) -> Vec<RuleEntry> {
    let mut readings = Vec::new();
    for RuleEntry { rule, reason, origin } in entries {
        for rule in rule.readings(effect) {
            readings.push(RuleEntry { rule: rule.clone(), reason: reason.clone(), origin: origin.clone() });
        }
    }
    readings
}

/// The tools to remove from the model's context, as names or patterns over names: no call to them could be allowed.
pub fn hidden_tools(policy: &Policy) -> Vec<String> {
    let permissions = &policy.permissions;
    let whole = |entry: &&RuleEntry| entry.rule.is_whole_tool();
    let removed = readings(Effect::Deny, &permissions.disallowed_tools);
    let denied = readings(Effect::Deny, &permissions.deny);
    let mut hidden: Vec<&str> = Vec::new();
    hidden.extend(removed.iter().filter(whole).map(|entry| entry.rule.tool()));
    for rule in denied.iter().filter(whole).map(|entry| &entry.rule) {
        hidden.push(rule.tool());
        hidden.extend(TOOLS.iter().filter(|tool| tool.family() == Some(rule.tool())).map(|tool| tool.name));
    }
    hidden.sort_unstable();
    hidden.dedup();
    hidden.into_iter().map(str::to_owned).collect()
}

/// One call being decided.
#[derive(Clone, Copy)]
struct Case<'a> {
    engine: &'a Engine,
    policy: &'a Policy,
    call: Call<'a>,
    /// `None` for an MCP tool or one that we do not know.
    tool: Option<&'static Tool>,
    facts: Facts<'a>,
}

impl<'a> Case<'a> {
    fn decide(self) -> Decision {
        if let Some(denial) = self.absent_tool().or_else(|| self.restriction_on_tool(&self.engine.deny)) {
            return denial;
        }
        let decision = match self.tool {
            Some(tool) => self.built_in(tool),
            None if self.call.tool_name.starts_with("mcp__") => self.mcp_tool(),
            None => self.unknown_tool(),
        };
        match self.restriction_on_tool(&self.engine.ask) {
            Some(question) => question.or_stricter(decision),
            None => decision,
        }
    }

    fn built_in(self, tool: &Tool) -> Decision {
        match tool.kind {
            ToolKind::Shell => self.shell_tool(),
            ToolKind::Read | ToolKind::Search | ToolKind::Edit => self.file_tool(tool),
            ToolKind::Fetch => self.web_fetch(),
            ToolKind::WebSearch | ToolKind::Skill => self.harmless_tool(),
            ToolKind::Agent => self.subagent(),
            ToolKind::McpResource => self.mcp_resource(),
            ToolKind::Question => Decision::by_mode(Verdict::Ask, format!("{} needs a person's answer.", tool.name)),
            ToolKind::Bookkeeping => Decision::by_mode(Verdict::Allow, "It touches only the session itself."),
            ToolKind::Orchestration => self.orchestration(),
        }
    }

    /// A text field of the call's input.
    fn field(&self, name: &str) -> Option<&'a str> {
        self.call.input.get(name)?.as_str()
    }

    /// What the mode does with a call that no rule decided. `what` completes "needs approval to".
    fn unruled(self, what: &str, judge: impl FnOnce() -> Judgement) -> Decision {
        match self.facts.mode {
            Mode::BypassPermissions => Decision::bypassed(),
            Mode::Auto => judge().into(),
            Mode::Default | Mode::AcceptEdits | Mode::Plan | Mode::DontAsk => Decision::needs_approval(what),
        }
    }

    fn judge(self, subject: Subject<'_>) -> Judgement {
        judge::judge(subject, self.policy, self.facts)
    }
}
