//! Approvals that count later: for the session, at an MCP gateway, or when a command with extra grants starts.

use serde_json::Value;

use super::GateState;
use crate::claude::protocol::ToolCall;
use crate::rule::Tool;
use crate::session::approvals::Answer;
use crate::wire::json::weight;

/// Marks a command that has extra grants. It follows the command as a comment, with a number that works once.
const GRANT_MARK: &str = "corral-grant-";

/// An approved command that runs in a sandbox of its own.
#[derive(Clone, Debug)]
pub struct Granted {
    pub table: String,
    pub words: Vec<String>,
}

/// An approved MCP call that has not reached its gateway.
pub(super) struct ApprovedMcpCall {
    /// Empty if the CLI did not name it.
    server: String,
    tool: String,
    input: Value,
}

impl GateState {
    pub fn approve_for_session(&mut self, call: &ToolCall) {
        self.session_approvals.push(tool_and_subject(call));
    }

    pub fn is_approved_for_session(&self, call: &ToolCall) -> bool {
        self.session_approvals.contains(&tool_and_subject(call))
    }

    pub fn note_judged_risky(&mut self, call: &ToolCall) {
        self.judged_risky.push(ToolCall { request: Value::Null, ..call.clone() }, weight(&call.input));
    }

    /// The call with this id, or else the latest, that the judge has denied.
    pub fn take_judged_risky(&mut self, id: Option<&str>) -> Option<ToolCall> {
        self.judged_risky.take_newest(|call| id.is_none_or(|id| call.id == id))
    }

    /// `answer` counts once, for a call with the same tool and the same input but for its description.
    pub fn approve_ahead(&mut self, call: &ToolCall, answer: Answer) {
        self.approved_ahead.push((tool_and_input(call), answer), weight(&call.input));
    }

    pub fn take_approval(&mut self, call: &ToolCall) -> Option<Answer> {
        self.approved_ahead.iter().next()?;
        let wanted = tool_and_input(call);
        self.approved_ahead.take(|(approved, _)| *approved == wanted).map(|(_, answer)| answer)
    }

    pub fn approve_mcp_call(&mut self, call: &ToolCall) {
        let server = call.mcp_server.clone().unwrap_or_default();
        let bytes = server.len() + weight(&call.input);
        self.mcp_calls.push(ApprovedMcpCall { server, tool: call.name.clone(), input: call.input.clone() }, bytes);
    }

    /// Uses up the approval of an MCP call. Returns whether there was one.
    pub fn redeem_call(&mut self, server: &str, id: Option<&Value>, tool: &str, input: &Value) -> bool {
        let fits = |call: &ApprovedMcpCall| {
            (call.server.is_empty() || call.server == server) && call.tool == tool && call.input == *input
        };
        let Some(call) = self.mcp_calls.take(fits) else { return false };
        if let Some(id) = id {
            let bytes = weight(id) + weight(&call.input);
            self.sent_mcp_calls.push((id.clone(), ApprovedMcpCall { server: server.into(), ..call }), bytes);
        }
        true
    }

    /// Approves once more the call that went to `server` with this id.
    pub fn renew_call(&mut self, server: &str, id: &Value) {
        if let Some((_, call)) = self.sent_mcp_calls.take_newest(|(sent, call)| sent == id && call.server == server) {
            let bytes = weight(&call.input);
            self.mcp_calls.push(call, bytes);
        }
    }

    /// Returns the command's text, marked so that [`Self::redeem_command`] knows it again.
    pub fn grant_command(&mut self, text: &str, granted: Granted, random_id: &str) -> String {
        let mark = format!("{GRANT_MARK}{random_id}");
        let marked = format!("{text} # {mark}");
        self.commands.push((mark, granted), text.len());
        marked
    }

    /// The grants of the command that the CLI's `script` runs. The CLI puts that last, so a mark anywhere else in the
    /// script came from somewhere else.
    pub fn redeem_command(&mut self, script: &str) -> Option<Granted> {
        let (before, _) = script.rsplit_once(" && pwd -P")?;
        let command = before.trim_end_matches(" < /dev/null").trim_end_matches(['\'', '"']);
        self.commands.take(|(mark, _)| command.ends_with(mark)).map(|(_, granted)| granted)
    }

    /// A mark is good only for the call that it was made for. That call may have been declined in the terminal, where
    /// the gate does not hear of it, so a new call that shows a mark ends it.
    pub fn revoke_marks_in(&mut self, command: &str) {
        if self.commands.iter().next().is_none() {
            return;
        }
        // A shell may drop quotes and line breaks from the middle of a word.
        let digits = |text: &str| text.chars().filter(char::is_ascii_hexdigit).collect::<String>();
        let shown = digits(command);
        while self.commands.take(|(mark, _)| shown.contains(&digits(mark.trim_start_matches(GRANT_MARK)))).is_some() {}
    }
}

/// What makes a later call the same as one that was allowed for the session: its tool, and its command, path or URL.
fn tool_and_subject(call: &ToolCall) -> (String, Value) {
    let subject = Tool::named(&call.name).map(|tool| call.input.get(tool.subject).unwrap_or(&call.input));
    (call.name.clone(), subject.cloned().unwrap_or_default())
}

fn tool_and_input(call: &ToolCall) -> (String, Value) {
    let mut input = call.input.clone();
    if call.name == "Bash" {
        crate::claude::frames::remove(&mut input, "description");
    }
    (call.name.clone(), input)
}
