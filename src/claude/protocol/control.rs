//! The envelopes of control requests and their responses, which are the same in both directions.

use serde_json::{Map, Value, json};

use crate::claude::frames::{self, text};
use crate::claude::managed::merge;
use crate::policy::{Mode, word};
use crate::wire::json::weight;

/// What a control request comes to: its payload, or an error's text.
pub type Reply = Result<Value, String>;

/// What a message costs to keep.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub bytes: usize,
    pub is_request: bool,
    /// It asks for a decision on a tool call.
    pub is_call: bool,
}

impl Size {
    pub fn of(message: &Value) -> Self {
        Self {
            bytes: weight(message),
            is_request: message["type"] == "control_request",
            is_call: matches!(text(&message["request"], "subtype"), "can_use_tool" | "mcp_call"),
        }
    }
}

/// A `control_request` that is ready to be sent.
#[derive(Debug)]
pub struct Request {
    pub id: String,
    pub frame: Value,
}

impl Request {
    pub fn new(id: &str, body: Value) -> Self {
        let mut frame = json!({"type": "control_request", "request_id": id});
        frame["request"] = body;
        Self { id: id.to_owned(), frame }
    }

    pub fn get_settings(id: &str) -> Self {
        Self::new(id, json!({"subtype": "get_settings"}))
    }

    pub fn get_binary_version(id: &str) -> Self {
        Self::new(id, json!({"subtype": "get_binary_version"}))
    }

    pub fn set_permission_mode(id: &str, mode: Mode) -> Self {
        Self::new(id, json!({"subtype": "set_permission_mode", "mode": mode}))
    }
}

pub fn cancellation(id: &str) -> Value {
    json!({"type": "control_cancel_request", "request_id": id})
}

/// A `control_response`.
#[derive(Debug)]
pub struct Response {
    pub id: String,
    pub frame: Value,
}

impl Response {
    pub(super) fn parse(frame: Value) -> Self {
        Self { id: text(&frame["response"], "request_id").to_owned(), frame }
    }

    pub fn new(id: &str, reply: Reply) -> Self {
        let response = match reply {
            Ok(payload) => json!({"subtype": "success", "request_id": id, "response": payload}),
            Err(error) => json!({"subtype": "error", "request_id": id, "error": error}),
        };
        Self { id: id.to_owned(), frame: json!({"type": "control_response", "response": response}) }
    }

    /// Answers an `mcp_message` request in its server's place.
    pub fn for_mcp_message(id: &str, message: Value) -> Self {
        Self::new(id, Ok(json!({"mcp_response": message})))
    }

    pub fn reply(&self) -> Reply {
        let response = &self.frame["response"];
        if response["subtype"] == "success" {
            Ok(self.payload().clone())
        } else {
            Err(text(response, "error").to_owned())
        }
    }

    /// The payload, even if the response calls itself an error.
    pub fn payload(&self) -> &Value {
        &self.frame["response"]["response"]
    }

    fn payload_mut(&mut self) -> Option<&mut Value> {
        self.frame.pointer_mut("/response/response").filter(|payload| payload.is_object())
    }

    /// In a response to `mcp_message`: the server's result.
    pub fn mcp_result_mut(&mut self) -> Option<&mut Value> {
        self.payload_mut()?.pointer_mut("/mcp_response/result")
    }

    /// In a response to `initialize`: whether the CLI says that it left the hooks out.
    pub fn refuses_hooks(&self) -> bool {
        self.payload()["hooks_applied"] == false
    }

    /// In a response to `initialize`.
    pub fn cli_version(&self) -> Option<&str> {
        self.payload()["claude_code_version"].as_str()
    }

    /// In a response to `initialize`: shows the gate's mode, and confirms the options that the CLI never saw.
    pub fn complete_initialize(&mut self, mode: Mode, confirmations: &[&str]) {
        let Some(payload) = self.payload_mut() else { return };
        frames::replace(payload, "current_permission_mode", word(&mode));
        for name in confirmations {
            payload[*name] = true.into();
        }
    }

    /// In a response to `set_permission_mode`.
    pub fn show_mode(&mut self, mode: Mode) {
        if let Some(payload) = self.payload_mut() {
            frames::replace(payload, "mode", word(&mode));
        }
    }

    /// In a response to `mcp_status`: replaces the definition of each server that `definition` knows by name.
    pub fn show_server_definitions(&mut self, definition: impl Fn(&str) -> Option<Value>) {
        let servers = self.payload_mut().and_then(|payload| payload.get_mut("mcpServers")?.as_array_mut());
        for server in servers.into_iter().flatten() {
            if let Some(config) = definition(text(server, "name")) {
                frames::replace(server, "config", config);
            }
        }
    }

    /// In a response to `mcp_set_servers`.
    pub fn add_server_errors(&mut self, errors: Map<String, Value>) {
        if let Some(payload) = self.payload_mut() {
            merge(payload, json!({"errors": errors}));
        }
    }
}
