//! Decides a tool call from a policy and the facts about it. It sees the machine through those facts only.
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
mod input;
mod judge;
mod mcp;
mod places;
mod restrictions;
mod runners;
mod script_files;
mod target;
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
pub use script_files::read_script;
pub use types::*;

use crate::policy::{Mode, Policy, RuleEntry};
use crate::rule::{Access, Effect, TOOLS, Tool, current_name};
use index::RuleSet;
use input::{Action, ToolInput};
use judge::{Judgement, Subject};
use places::SandboxDenials;
use target::Target;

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
    sandbox_denials: SandboxDenials,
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
            sandbox_denials: SandboxDenials::new(&policy),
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
        let tool = Tool::named(call.tool_name);
        let input = ToolInput::parse(call.tool_name, tool, call.input);
        let resolve = cached(facts.resolve);
        let facts = Facts { resolve: &resolve, ..facts };
        let case = Case { engine: self, policy: &self.policy, call, tool, input: &input, facts };
        let decision = case.decide();
        if facts.mode == Mode::DontAsk { decision.without_asking() } else { decision }
    }

    /// Why the sandbox keeps a job from the host's file at `path`, if it does.
    pub fn obstacle(&self, path: &Path, access: Access, resolve: &dyn Fn(&Path) -> PathBuf) -> Option<Decision> {
        let facts = Facts {
            mode: Mode::Default,
            cwd: &self.policy.anchors.workspace,
            mcp_override: None,
            resolve,
            read: &|_| None,
        };
        let call = Call { tool_name: "", input: &serde_json::Value::Null, mcp_server: None };
        let input = ToolInput::parse(call.tool_name, None, call.input);
        let case = Case { engine: self, policy: &self.policy, call, tool: None, input: &input, facts };
        let target = Target::new(access, path, resolve);
        self.sandbox_denials.refusal(&target).or_else(|| case.ungranted(&target)).or_else(|| case.private_copy(&target))
    }
}

/// Asks `resolve` once about each path. That is the slowest step of a decision, and the rules and the judge both need it.
fn cached(resolve: &dyn Fn(&Path) -> PathBuf) -> impl Fn(&Path) -> PathBuf {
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
    input: &'a ToolInput<'a>,
    facts: Facts<'a>,
}

impl Case<'_> {
    fn decide(self) -> Decision {
        if let Some(denial) = self.absent_tool().or_else(|| self.restriction_on_tool(&self.engine.deny)) {
            return denial;
        }
        let decision = self.decide_action();
        match self.restriction_on_tool(&self.engine.ask) {
            Some(question) => question.or_stricter(decision),
            None => decision,
        }
    }

    fn decide_action(self) -> Decision {
        match &self.input.action {
            Action::Shell(input) => self.shell_tool(input),
            Action::File(input) => self.file_tool(input),
            Action::Fetch { url } => self.web_fetch(*url),
            Action::WebSearch | Action::Skill => self.harmless_tool(),
            Action::Agent { isolation } => self.subagent(*isolation),
            Action::McpResource { server } => self.mcp_resource(*server),
            Action::Question => {
                Decision::by_mode(Verdict::Ask, format!("{} needs a person's answer.", self.call.tool_name))
            }
            Action::Bookkeeping => Decision::by_mode(Verdict::Allow, "It touches only the session itself."),
            Action::Orchestration(input) => self.orchestration(input),
            Action::McpTool => self.mcp_tool(),
            Action::UnknownTool => self.unknown_tool(),
        }
    }

    /// What the mode does with a call that no rule decided. `what` completes "needs approval to".
    fn decide_by_mode(self, what: &str, judge: impl FnOnce() -> Judgement) -> Decision {
        match self.facts.mode {
            Mode::BypassPermissions => Decision::bypassed(),
            Mode::Auto => judge().into(),
            Mode::Default | Mode::AcceptEdits | Mode::Plan | Mode::DontAsk => Decision::needs_approval(what),
        }
    }

    fn judge(self, subject: Subject<'_>) -> Judgement {
        let read = |path: &Path| self.visible_text(path);
        judge::judge(subject, self.policy, Facts { read: &read, ..self.facts })
    }
}
