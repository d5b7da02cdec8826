//! What the CLI and the client have said about calls, before the gate is asked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value;

use super::GateState;
use crate::claude::protocol::{HookDecision, HookEvent};
use crate::policy::Mode;
use crate::printing::abridged;
use crate::rule::agent_paths::as_agent_reads;
use crate::wire::json::weight;

/// The state of one call's `PreToolUse` hooks.
#[derive(Clone, Debug, Default)]
pub struct HookProgress {
    pub begun: usize,
    pub ended: usize,
    /// The hooks that the CLI has put to the model, by number, and whether each has ended.
    pub inquiries: BTreeMap<usize, bool>,
    /// The version of the managed settings whose hooks the CLI has run for it.
    pub version: usize,
    /// Why one of them has refused it. That is in the log.
    pub refusal: Option<String>,
    /// The input that one of them gave in its place.
    pub rewritten: Option<Rc<Value>>,
    /// The gate has stopped waiting for them.
    pub is_decided: bool,
}

/// What the CLI's hooks have said about a call.
#[derive(Clone, Debug, Default)]
pub struct AnnouncedCall {
    pub(super) cwd: Option<PathBuf>,
    pub(super) agent_type: String,
    /// The mode in which the CLI runs the subagent that makes the call.
    pub(super) subagents_mode: Option<Mode>,
    /// The strictest answer of the client's own `PreToolUse` hooks.
    pub hook_decision: Option<HookDecision>,
    /// The CLI has asked the gate.
    was_asked: bool,
    pub hooks: HookProgress,
}

impl GateState {
    pub fn update_call<T>(&mut self, id: &str, act: impl FnOnce(&mut AnnouncedCall) -> T) -> T {
        let mut call = self.announced.take(|(known, _)| known == id).map(|(_, call)| call).unwrap_or_default();
        let outcome = act(&mut call);
        let bytes = id.len()
            + call.agent_type.len()
            + call.cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len())
            + call.hooks.rewritten.as_deref().map_or(0, weight);
        self.announced.push((id.to_owned(), call), bytes);
        outcome
    }

    pub fn announced(&mut self, id: &str) -> AnnouncedCall {
        self.update_call(id, |call| call.clone())
    }

    /// Takes note of a hook's event about a call, which has facts that the permission request lacks.
    pub fn note_hook_event(&mut self, event: &HookEvent) {
        if !event.is_in_subagent
            && let Some(cwd) = &event.cwd
        {
            self.cwd.clone_from(cwd);
            self.transcript.clone_from(&event.transcript);
        }
        self.update_call(&event.tool_use_id, |call| {
            call.cwd.clone_from(&event.cwd);
            call.agent_type.clone_from(&event.agent_type);
            call.subagents_mode = event.is_in_subagent.then_some(event.mode);
        });
    }

    /// Takes note of what a client's `PreToolUse` hook answered. Of several answers, the strictest counts.
    pub fn note_hook_decision(&mut self, id: &str, decision: Option<HookDecision>) {
        self.update_call(id, |call| call.hook_decision = call.hook_decision.max(decision));
    }

    pub fn mark_asked(&mut self, id: &str) {
        self.update_call(id, |call| call.was_asked = true);
    }

    pub fn was_asked(&mut self, id: &str) -> bool {
        self.update_call(id, |call| call.was_asked)
    }

    /// The type of the agent that made a call, and the directory that it was made in.
    pub fn origin_of(&mut self, id: &str) -> (String, PathBuf) {
        let call = self.announced(id);
        (call.agent_type, call.cwd.unwrap_or_else(|| self.cwd.clone()))
    }

    /// The conversation's transcript, below the CLI's state.
    pub fn transcript(&self) -> Option<PathBuf> {
        self.transcript.strip_prefix(&self.state_dir).ok().map(Into::into)
    }

    /// The file that the CLI would take `name` for.
    pub fn locate(&self, name: &str, home: &Path) -> PathBuf {
        as_agent_reads(name, &self.cwd, home)
    }

    pub fn note_prompt(&mut self, prompt: &str) {
        self.prompts.push(abridged(prompt, 4000), 0);
    }

    pub fn prompts(&self) -> Vec<String> {
        self.prompts.iter().cloned().collect()
    }
}
