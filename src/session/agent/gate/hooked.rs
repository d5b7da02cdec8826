//! What the user's hooks have made of a call by the time that the gate decides it.

use std::rc::Rc;

use serde_json::Value;

use super::super::Agent;
use super::{Gate, ToolCall};
use crate::audit::{self, Decider, Outcome};
use crate::claude::hooks::Hook;
use crate::engine::{Call, Facts, Verdict};
use crate::policy::Mode;

/// The state of one call's `PreToolUse` hooks.
#[derive(Clone, Debug, Default)]
pub struct HookProgress {
    pub begun: usize,
    pub ended: usize,
    /// The version of the managed settings whose hooks the CLI has run for it.
    pub version: usize,
    /// Why one of them has refused it. That is in the log.
    pub refusal: Option<String>,
    /// The input that one of them gave in its place.
    pub rewritten: Option<Rc<Value>>,
    /// The gate has stopped waiting for them.
    pub is_decided: bool,
}

impl Gate {
    pub fn hooks_of<T>(&self, id: &str, act: impl FnOnce(&mut HookProgress) -> T) -> T {
        self.about(id, |call| act(&mut call.hooks))
    }
}

impl Agent {
    /// What the engine says of a call in `plan`, where nothing is allowed that writes.
    pub(in super::super) fn only_reads(&self, call: &ToolCall) -> Verdict {
        let cwd = self.gate.cwd.borrow();
        let facts = Facts { mode: Mode::Plan, cwd: &cwd, mcp_override: None, resolve: &crate::paths::resolve };
        let call = Call { tool_name: &call.name, input: &call.input, mcp_server: None };
        self.gate.engine(&self.session).decide(call, facts).verdict
    }

    /// Records that a hook has refused a call, or has blocked it by being unable to run.
    pub(in super::super) fn note_hook_refusal(&self, call: &ToolCall, hook: &Hook, reason: &str) {
        let announced = self.gate.about(&call.id, |call| call.clone());
        self.gate.hooks_of(&call.id, |hooks| hooks.refusal = Some(reason.to_owned()));
        self.note_denial(audit::Decision {
            decision: Outcome::Deny,
            decided_by: Decider::Agent,
            reason: reason.to_owned(),
            rule: Some(format!("hooks.{}: {}", hook.event, hook.subject())),
            source: Some(hook.origin.to_string()),
            ..self.judge(call, &announced).record
        });
    }
}
