//! The events that the CLI gives to hooks, and what a `PreToolUse` hook answers.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::ToolCall;
use crate::claude::frames::{replace, text};
use crate::policy::{Mode, word};

/// What the gate needs of a hook's event, apart from the call itself.
#[derive(Debug)]
pub struct HookEvent {
    pub name: String,
    pub tool_use_id: String,
    /// It has an `agent_id`, of whatever type.
    pub is_in_subagent: bool,
    pub agent_id: Option<String>,
    pub agent_type: String,
    /// The working directory, if it is absolute.
    pub cwd: Option<PathBuf>,
    pub transcript: PathBuf,
    /// For `SubagentStop`.
    pub agent_transcript: PathBuf,
    /// The CLI's own mode.
    pub mode: Mode,
    /// For `ConfigChange`: which settings have changed.
    pub source: String,
    /// For `UserPromptExpansion`: the skill or command.
    pub command_name: String,
}

impl HookEvent {
    pub fn parse(event: &Value) -> Self {
        Self {
            name: text(event, "hook_event_name").into(),
            tool_use_id: text(event, "tool_use_id").into(),
            is_in_subagent: !event["agent_id"].is_null(),
            agent_id: event["agent_id"].as_str().map(str::to_owned),
            agent_type: text(event, "agent_type").into(),
            cwd: event["cwd"].as_str().map(PathBuf::from).filter(|cwd| cwd.is_absolute()),
            transcript: text(event, "transcript_path").into(),
            agent_transcript: text(event, "agent_transcript_path").into(),
            mode: Mode::deserialize(&event["permission_mode"]).unwrap_or(Mode::Default),
            source: text(event, "source").into(),
            command_name: text(event, "command_name").into(),
        }
    }
}

/// An event as one of the user's hooks gets it.
#[derive(Debug)]
pub struct HookInput {
    pub event: HookEvent,
    pub json: Value,
}

impl HookInput {
    pub fn parse(json: Value) -> Self {
        Self { event: HookEvent::parse(&json), json }
    }

    /// The call that it is about.
    pub fn call(&self) -> ToolCall {
        ToolCall::of_event(&self.json)
    }

    /// The same, with the gate's mode in place of the CLI's.
    pub fn in_mode(&self, mode: Mode) -> Self {
        let mut json = self.json.clone();
        replace(&mut json, "permission_mode", word(&mode));
        Self::parse(json)
    }
}

/// What every hook event says about the session, as far as the CLI has told it.
#[derive(Clone, Debug, Default)]
pub struct HookBasics(pub(super) Map<String, Value>);

impl HookBasics {
    pub(super) fn of_event(event: &Value) -> Self {
        let names = ["session_id", "transcript_path", "cwd"];
        Self(names.into_iter().map(|name| (name.to_owned(), event[name].clone())).collect())
    }

    pub fn session_id(&self) -> Value {
        self.0.get("session_id").cloned().unwrap_or_default()
    }

    pub fn set_session_id(&mut self, id: Value) {
        self.0.insert("session_id".into(), id);
    }
}

/// What a `PreToolUse` hook wants. The strictest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookDecision {
    Allow,
    Ask,
    Deny,
}

impl HookDecision {
    /// The decision in a hook's output, in its present form or its older one.
    pub fn parse(output: &Value) -> Option<Self> {
        match output["hookSpecificOutput"]["permissionDecision"].as_str() {
            Some("allow") => Some(Self::Allow),
            Some("ask") => Some(Self::Ask),
            Some("deny") => Some(Self::Deny),
            Some(_) => None,
            None => match text(output, "decision") {
                "approve" => Some(Self::Allow),
                "block" => Some(Self::Deny),
                _ => None,
            },
        }
    }
}

/// The output of a `PreToolUse` hook.
pub fn hook_output(decision: HookDecision, reason: &str, updated_input: Option<Value>) -> Value {
    let decision = match decision {
        HookDecision::Allow => "allow",
        HookDecision::Ask => "ask",
        HookDecision::Deny => "deny",
    };
    let mut output = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}});
    if let Some(input) = updated_input {
        output["hookSpecificOutput"]["updatedInput"] = input;
    }
    output
}
