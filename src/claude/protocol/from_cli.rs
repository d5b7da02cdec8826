//! What the agent CLI sends.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::call::ToolCall;
use super::control::{Response, Size};
use super::hook_event::{HookBasics, HookEvent};
use super::initialize::OWN_HOOK;
use crate::audit::TurnResult;
use crate::claude::frames::{self, items, text};
use crate::policy::{Mode, word};

#[derive(Debug)]
pub enum CliMessage {
    Response(Response),
    Cancel { id: String },
    Request(Box<CliRequest>),
    // `reply` is the id of the main agent's reply that this is a part of.
    Assistant { tool_uses: Vec<ToolUse>, reply: Option<String>, message: Message },
    User { tool_results: Vec<ToolResult>, message: Message },
    Result(ResultMessage),
    TranscriptMirror { path: PathBuf, message: Message },
    // `is_working` is there if the session's state has changed.
    System { session_id: Value, is_working: Option<bool>, message: Message },
    Other(Message),
}

impl CliMessage {
    pub fn parse(frame: Value) -> Self {
        match text(&frame, "type") {
            "control_response" => Self::Response(Response::parse(frame)),
            "control_cancel_request" => Self::Cancel { id: text(&frame, "request_id").into() },
            "control_request" => Self::Request(CliRequest::parse(frame).into()),
            "assistant" => Self::Assistant {
                tool_uses: blocks(&frame, "tool_use").map(ToolUse::parse).collect(),
                reply: frame["parent_tool_use_id"].is_null().then(|| text(&frame["message"], "id").into()),
                message: Message::parse(frame),
            },
            "user" => Self::User {
                tool_results: blocks(&frame, "tool_result").map(ToolResult::parse).collect(),
                message: Message::parse(frame),
            },
            "result" => Self::Result(ResultMessage::parse(frame)),
            "transcript_mirror" => {
                Self::TranscriptMirror { path: text(&frame, "filePath").into(), message: Message::parse(frame) }
            }
            "system" => Self::System {
                session_id: frame["session_id"].clone(),
                is_working: match text(&frame, "subtype") {
                    "session_state_changed" => Some(frame["state"] != "idle"),
                    _ => None,
                },
                message: Message::parse(frame),
            },
            _ => Self::Other(Message::parse(frame)),
        }
    }
}

/// The content blocks of one type in a `user` or `assistant` message.
fn blocks<'a>(frame: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&frame["message"], "content").iter().filter(move |block| block["type"] == kind)
}

/// A message of the conversation, which is for the client.
#[derive(Clone, Debug)]
pub struct Message {
    /// It is only for a client that has asked for the session's state.
    pub is_host_only: bool,
    pub frame: Value,
}

impl Message {
    fn parse(frame: Value) -> Self {
        Self { is_host_only: frame["sdk_host_only"] == true, frame }
    }

    pub fn is_system(&self, subtype: &str) -> bool {
        self.frame["type"] == "system" && self.frame["subtype"] == subtype
    }

    /// Its text, if it warns the person, as of a model that is not the one they asked for.
    pub fn warning(&self) -> Option<&str> {
        self.frame["content"].as_str().filter(|_| self.is_system("informational") && self.frame["level"] == "warning")
    }

    /// As the CLI announces a change of its own mode.
    pub fn mode_status(mode: Mode, uuid: Option<String>, session_id: Value) -> Self {
        Self::parse(json!({
            "type": "system",
            "subtype": "status",
            "status": null,
            "permissionMode": word(&mode),
            "uuid": uuid,
            "session_id": session_id,
        }))
    }

    /// In a `system` message that names a mode.
    pub fn show_mode(&mut self, mode: Mode) {
        frames::replace(&mut self.frame, "permissionMode", word(&mode));
    }

    /// In a `transcript_mirror` message.
    pub fn show_transcript_path(&mut self, path: &Path) {
        frames::replace(&mut self.frame, "filePath", path.display().to_string());
    }
}

/// A call, as the model made it.
#[derive(Debug)]
pub struct ToolUse {
    pub call: ToolCall,
    pub size: Size,
}

impl ToolUse {
    fn parse(block: &Value) -> Self {
        let call = ToolCall {
            name: text(block, "name").into(),
            input: block["input"].clone(),
            id: text(block, "id").into(),
            ..ToolCall::default()
        };
        Self { call, size: Size::of(block) }
    }
}

#[derive(Debug)]
pub struct ToolResult {
    pub tool_use_id: String,
    /// Its text, if the call failed.
    pub error: Option<String>,
}

impl ToolResult {
    fn parse(block: &Value) -> Self {
        let error = if block["is_error"] == true { Some(frames::prose(block)) } else { None };
        Self { tool_use_id: text(block, "tool_use_id").into(), error }
    }
}

/// An entry of a result's `permission_denials`.
#[derive(Clone, Debug, PartialEq)]
pub struct Denial {
    pub tool_name: String,
    pub tool_use_id: String,
    pub tool_input: Value,
}

/// The end of a turn.
#[derive(Clone, Debug)]
pub struct ResultMessage {
    pub subtype: String,
    pub is_success: bool,
    pub message: Message,
}

impl ResultMessage {
    fn parse(frame: Value) -> Self {
        Self {
            subtype: text(&frame, "subtype").into(),
            is_success: frame["subtype"] == "success" && frame["is_error"] != true,
            message: Message::parse(frame),
        }
    }

    pub fn answer(&self) -> Option<&str> {
        self.message.frame["result"].as_str()
    }

    pub fn structured_output(&self) -> Option<&Value> {
        self.message.frame.get("structured_output")
    }

    pub fn errors(&self) -> &Value {
        &self.message.frame["errors"]
    }

    /// Adds the denials of calls that the CLI has not listed.
    pub fn add_denials(&mut self, mut denials: Vec<Denial>) {
        let mut listed = items(&self.message.frame, "permission_denials").to_vec();
        denials.retain(|denial| !listed.iter().any(|known| known["tool_use_id"] == denial.tool_use_id));
        for Denial { tool_name, tool_use_id, tool_input } in denials {
            listed.push(json!({"tool_name": tool_name, "tool_use_id": tool_use_id, "tool_input": tool_input}));
        }
        self.message.frame["permission_denials"] = listed.into();
    }

    /// What the log keeps of it.
    pub fn to_record(&self, turns: u64) -> TurnResult {
        let frame = &self.message.frame;
        TurnResult {
            subtype: self.subtype.clone(),
            is_error: !self.is_success,
            terminal_reason: frame["terminal_reason"].as_str().map(str::to_owned),
            total_cost_usd: frame["total_cost_usd"].as_f64(),
            usage: frame.get("usage").cloned(),
            turns: Some(turns),
            models: frame["modelUsage"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect(),
            agent_session: frame["session_id"].as_str().map(str::to_owned),
        }
    }
}

#[derive(Debug)]
pub struct CliRequest {
    pub id: String,
    pub size: Size,
    pub kind: CliRequestKind,
}

#[derive(Debug)]
pub enum CliRequestKind {
    CanUseTool(ToolCall),
    /// A call to the callback that we added to `initialize`.
    OwnHook(HookEvent, HookBasics),
    /// A message for a server that runs in the client.
    McpMessage(RequestForClient),
    /// One of the client's hooks, a dialog, or a request that we do not know.
    Other(RequestForClient),
}

impl CliRequest {
    fn parse(mut frame: Value) -> Self {
        let id = text(&frame, "request_id").to_owned();
        let size = Size::of(&frame);
        let request = &frame["request"];
        let kind = match text(request, "subtype") {
            "can_use_tool" => CliRequestKind::CanUseTool(ToolCall::of_permission_request(frame["request"].take())),
            "hook_callback" if request["callback_id"] == OWN_HOOK => {
                CliRequestKind::OwnHook(HookEvent::parse(&request["input"]), HookBasics::of_event(&request["input"]))
            }
            "mcp_message" => CliRequestKind::McpMessage(RequestForClient::parse(frame)),
            _ => CliRequestKind::Other(RequestForClient::parse(frame)),
        };
        Self { id, size, kind }
    }
}

/// A request of the CLI's that only the client can answer.
#[derive(Debug)]
pub struct RequestForClient {
    pub id: String,
    /// The in-process MCP server that it names.
    pub server: String,
    /// For a `PreToolUse` hook: the id of the call that waits for it.
    pub guarded_call: Option<String>,
    is_hook: bool,
    pub frame: Value,
}

impl RequestForClient {
    fn parse(frame: Value) -> Self {
        let request = &frame["request"];
        let guarded_call = match text(&request["input"], "hook_event_name") {
            "PreToolUse" => Some(text(&request["input"], "tool_use_id").to_owned()),
            _ => None,
        };
        Self {
            id: text(&frame, "request_id").into(),
            server: text(request, "server_name").into(),
            guarded_call,
            is_hook: request["subtype"] == "hook_callback",
            frame,
        }
    }

    pub fn mcp_message(&self) -> &Value {
        &self.frame["request"]["message"]
    }

    /// In a hook's event that names a mode.
    pub fn show_mode(&mut self, mode: Mode) {
        if self.is_hook
            && let Some(event) = self.frame.pointer_mut("/request/input")
        {
            frames::replace(event, "permission_mode", word(&mode));
        }
    }

    /// Has a hook's event name the transcripts as `shown` gives them.
    pub fn show_transcripts(&mut self, shown: impl Fn(&Path) -> PathBuf) {
        let Some(event) = self.frame.pointer_mut("/request/input").filter(|_| self.is_hook) else { return };
        for field in ["transcript_path", "agent_transcript_path"] {
            let path = shown(text(event, field).as_ref());
            frames::replace(event, field, path.display().to_string());
        }
    }
}
