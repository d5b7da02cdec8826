//! Replays conversations through the relay. Each event gives the lines of a transcript.

mod ending;
mod handshake;
mod questions;
mod requests;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::claude::protocol::{CliMessage, HookDecision, Initialize, Size};
use crate::policy::scratch::Scratch;
use crate::policy::{Mode, word};
use crate::session::agent::gate::tests::{effect_lines, policy_of};
use crate::session::approvals::Question;

const NOTHING: [&str; 0] = [];

/// Stands in for the driver. Writes are flushed at once, and what is reported at once is given by the fields.
struct Replay {
    scratch: Scratch,
    policy: Arc<Policy>,
    gate: GateState,
    machine: Machine,
    /// The latest frame that went to either side.
    sent: Value,
    /// The latest call that went to the gate.
    deciding: Option<(TaskId, ToolCall)>,
    mcp_refusal: Option<Value>,
    revision: Result<(), String>,
}

fn request(id: &str, body: Value) -> Value {
    Request::new(id, body).frame
}

fn success(id: &str, payload: Value) -> Value {
    Response::new(id, Ok(payload)).frame
}

fn can_use_tool(id: &str) -> Value {
    request(
        id,
        json!({"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": "ls"}, "tool_use_id": "t1"}),
    )
}

fn hook_callback(id: &str, event: &str) -> Value {
    let input = json!({"hook_event_name": event, "tool_use_id": "t1", "permission_mode": "default"});
    request(id, json!({"subtype": "hook_callback", "callback_id": "theirs", "input": input}))
}

fn prompt() -> Value {
    json!({"type": "user", "message": {"content": "hello"}, "client_composed": true})
}

fn state(state: &str) -> Value {
    json!({"type": "system", "subtype": "session_state_changed", "state": state, "sdk_host_only": true})
}

fn block(message_type: &str, block: Value) -> Value {
    json!({"type": message_type, "message": {"content": [block]}})
}

fn managed_settings() -> Value {
    let settings = json!({"permissions": {"ask": ["mcp__*"]}, "allowManagedHooksOnly": true, "allowManagedPermissionRulesOnly": true});
    json!({"sources": [{"source": "policySettings", "settings": settings}]})
}

fn summary(frame: &Value) -> String {
    let word = |pointer: &str| frame.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    match word("/type") {
        "control_request" => format!("{} {}", word("/request/subtype"), word("/request_id")),
        "control_response" => format!("{} {}", word("/response/subtype"), word("/response/request_id")),
        "control_cancel_request" => format!("cancel {}", word("/request_id")),
        other => other.into(),
    }
}

impl Replay {
    /// The client has sent `initialize` with `hooks`, and the CLI has answered nothing.
    fn starting(policy: &str, hooks: Value) -> Self {
        let scratch = Scratch::new();
        let policy = policy_of(&scratch, policy);
        let settings = Settings { has_client: true, client_answers: true, ..Settings::default() };
        let mut replay = Self {
            gate: GateState::new(policy.clone(), Vec::new(), false),
            machine: Machine::new(settings),
            scratch,
            policy,
            sent: Value::Null,
            deciding: None,
            mcp_refusal: None,
            revision: Ok(()),
        };
        let initialize = Initialize::parse(request("init", json!({"subtype": "initialize", "hooks": hooks}))).unwrap();
        let lines = replay.report(Event::Started { initialize, first: None });
        assert_eq!(lines, ["to cli: initialize init", "to cli: get_settings corral-0"]);
        replay
    }

    fn with_hooks(policy: &str, hooks: Value) -> Self {
        let mut replay = Self::starting(policy, hooks);
        replay.cli(success("init", json!({})));
        assert_eq!(replay.cli(success("corral-0", managed_settings())), ["confirm", "to client: success init"]);
        replay
    }

    fn ready(policy: &str) -> Self {
        Self::with_hooks(policy, Value::Null)
    }

    fn cli(&mut self, frame: Value) -> Vec<String> {
        self.report(Event::FromCli(CliMessage::parse(frame)))
    }

    fn client(&mut self, frame: Value) -> Vec<String> {
        let size = Size::of(&frame);
        self.report(Event::FromClient(ClientMessage::parse(frame), size))
    }

    fn rule(&mut self, ruling: Ruling) -> Vec<String> {
        let task = self.deciding.as_ref().unwrap().0;
        self.report(Event::Decided { task, ruling })
    }

    fn ask(&mut self) -> (TaskId, Vec<String>) {
        let task = self.machine.new_task();
        let request = json!({"tool_use_id": "t1", "matched_ask_rule": "*", "of_tomorrow": 1});
        let question = Question { tool_name: "Bash".into(), input: json!({}), request, ..Question::default() };
        (task, self.report(Event::QuestionOpened { task, question }))
    }

    fn payload(&self) -> &Value {
        &self.sent["response"]["response"]
    }

    fn send(&mut self, side: &str, frame: Value) -> String {
        self.sent = frame;
        format!("{side}: {}", summary(&self.sent))
    }

    fn report(&mut self, event: Event) -> Vec<String> {
        let actions = self.machine.handle(&mut self.gate, &self.policy, event).unwrap();
        let mut lines = effect_lines(&mut self.gate);
        for action in actions {
            lines.extend(self.perform(action));
        }
        lines
    }

    fn perform(&mut self, action: Action) -> Vec<String> {
        vec![match action {
            Action::FlushCli => return self.report(Event::CliFlushed),
            Action::CheckMcpMessage { request, share } => {
                return self.report(Event::McpMessageChecked { request, share, refusal: self.mcp_refusal.clone() });
            }
            Action::RevisePolicy { revision, .. } => {
                let later = self.report(Event::PolicyRevised { revision, outcome: self.revision.clone() });
                return [vec!["revise policy".into()], later].concat();
            }
            Action::SendToCli(frame) => self.send("to cli", frame),
            Action::InitializeCli(initialize) => self.send("to cli", initialize.into_frame()),
            Action::AnswerCli { response, .. } => self.send("to cli", response.frame),
            Action::SendToClient(frame) => self.send("to client", frame),
            Action::AnswerClient { response, .. } => self.send("to client", response.frame),
            Action::Print(message) => self.send("print", message.frame),
            Action::PrintMode { mode, .. } => format!("print mode {}", word(&mode)),
            Action::CloseCli => "close cli".into(),
            Action::AnswerDaemon { reply, .. } => format!("to daemon: {}", reply.unwrap_or_else(Value::from)),
            Action::AnswerQuestion { answer: Some(answer), .. } => format!("answer {}", word(&answer.choice)),
            Action::AnswerQuestion { answer: None, .. } => "next approver".into(),
            Action::Decide { task, call } => format!("decide {}", self.deciding.insert((task, *call)).1.name),
            Action::AbortDecision(_) => "abort decision".into(),
            Action::CheckMentions(text) => format!("check {text}"),
            Action::Confirm { .. } => "confirm".into(),
            Action::LogResult(result) => format!("log result {}", result.subtype),
            Action::LogUnasked { error, .. } => format!("log unasked: {error}"),
            Action::Notice(_) => "notice".into(),
            Action::FailUngated(problem) => format!("fail: {problem}"),
        }]
    }
}
