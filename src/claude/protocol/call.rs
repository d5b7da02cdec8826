//! A call to a tool, from whichever message told of it.

use std::path::Path;

use serde_json::{Value, json};

use crate::claude::frames::text;
use crate::engine::Decision;

#[derive(Clone, Debug, Default)]
pub struct ToolCall {
    pub name: String,
    pub input: Value,
    pub id: String,
    /// The subagent that makes the call.
    pub agent_id: Option<String>,
    /// The unmangled name of the tool's MCP server, where the CLI gave one.
    pub mcp_server: Option<String>,
    /// The CLI's permission request or hook event, whole.
    pub request: Value,
    /// The terminal UI can ask its user.
    pub has_own_prompt: bool,
    /// The client itself makes the call, which answers any question that it may answer.
    pub by_client: bool,
    /// Why it cannot reach the host's file that it names.
    pub obstacle: Option<Decision>,
}

impl ToolCall {
    /// The call that a hook's event is about.
    pub(super) fn of_event(event: &Value) -> Self {
        Self::described_by(event.clone(), "tool_input")
    }

    /// The call that a `can_use_tool` request is about.
    pub(super) fn of_permission_request(request: Value) -> Self {
        Self::described_by(request, "input")
    }

    fn described_by(request: Value, input_field: &str) -> Self {
        Self {
            name: text(&request, "tool_name").into(),
            input: request[input_field].clone(),
            id: text(&request, "tool_use_id").into(),
            agent_id: request["agent_id"].as_str().map(str::to_owned),
            mcp_server: request["mcp_server"]["name"].as_str().map(str::to_owned),
            request,
            ..Self::default()
        }
    }

    /// A `Read` of one file.
    pub fn read(id: &str, path: &Path) -> Self {
        let input = json!({"file_path": path.display().to_string()});
        Self { name: "Read".into(), input, id: id.into(), ..Self::default() }
    }

    /// Whether the input has a `command`, of whatever type.
    pub fn has_command(&self) -> bool {
        self.input.get("command").is_some()
    }

    pub fn command(&self) -> &str {
        text(&self.input, "command")
    }

    /// Replaces the `command` that the input has.
    pub fn replace_command(&mut self, command: String) {
        crate::claude::frames::replace(&mut self.input, "command", command);
    }

    pub fn file_path(&self) -> Option<&str> {
        self.input["file_path"].as_str()
    }

    /// Whether its MCP server wants a person to approve each call.
    pub fn needs_user(&self) -> bool {
        self.name.starts_with("mcp__") && self.request["requires_user_interaction"] == true
    }

    /// The name of the skill that it invokes.
    pub fn skill(&self) -> Option<&str> {
        if self.name == "Skill" { Some(text(&self.input, "skill")) } else { None }
    }

    pub fn url(&self) -> Option<url::Url> {
        url::Url::parse(text(&self.input, "url")).ok()
    }
}
