//! Reads a call's JSON input into what the engine decides on. The input comes from an agent and is not trusted.
//!
//! A field of the wrong type reads as a missing one, unless its description says otherwise. Whether a call can do
//! without a field is for the code that decides its kind of tool.

use std::borrow::Cow;

use serde_json::Value;

use crate::rule::{Access, Tool, ToolKind};

/// The subagent that the CLI starts when a call names none.
const DEFAULT_SUBAGENT: &str = "general-purpose";

/// A call's input.
#[derive(Debug)]
pub struct ToolInput<'a> {
    pub action: Action<'a>,
    /// What a rule such as `Skill(review)` is matched against.
    pub name: Option<InvokedName<'a>>,
    /// Every field, known or not. A rule about a parameter may name any of them.
    raw: &'a Value,
}

/// What a call asks for, by the kind of its tool.
#[derive(Debug)]
pub enum Action<'a> {
    Shell(ShellInput<'a>),
    File(FileInput<'a>),
    Fetch {
        url: Option<&'a str>,
    },
    WebSearch,
    Skill,
    Agent {
        isolation: Option<&'a str>,
    },
    McpResource {
        server: Option<&'a str>,
    },
    Question,
    Bookkeeping,
    Orchestration(OrchestrationInput<'a>),
    /// Its fields are whatever the server declares.
    McpTool,
    UnknownTool,
}

#[derive(Debug)]
pub struct ShellInput<'a> {
    pub command: Option<&'a str>,
    /// Present if a `Monitor` call's `ws` is anything but null.
    pub web_socket: Option<WebSocketInput<'a>>,
}

#[derive(Debug)]
pub struct WebSocketInput<'a> {
    pub url: Option<&'a str>,
}

#[derive(Debug)]
pub struct FileInput<'a> {
    pub access: Access,
    /// The file, or the directory of a search. A search whose path is missing, null or empty has `.` here.
    pub path: PathField<'a>,
    /// A search's pattern for the files below `path`.
    pub glob: Option<PathField<'a>>,
}

/// A field that should hold a path, with its name for an error.
#[derive(Clone, Copy, Debug)]
pub struct PathField<'a> {
    pub name: &'static str,
    pub text: Option<&'a str>,
}

/// Each flag is set by any value but null and `false`.
#[derive(Debug)]
pub struct OrchestrationInput<'a> {
    pub discards_changes: bool,
    pub is_durable: bool,
    pub script_path: Option<PathField<'a>>,
}

/// The subagent type, skill or workflow that a call starts.
#[derive(Debug)]
pub struct InvokedName<'a> {
    /// Spelt as rules are: in lower case, without a leading `/`.
    pub name: String,
    pub arguments: Option<&'a str>,
}

impl<'a> ToolInput<'a> {
    /// `tool` is the built-in tool called `tool_name`, if there is one.
    pub fn parse(tool_name: &str, tool: Option<&Tool>, raw: &'a Value) -> Self {
        let Some(tool) = tool else {
            let action = if tool_name.starts_with("mcp__") { Action::McpTool } else { Action::UnknownTool };
            return Self { action, name: None, raw };
        };
        let action = match tool.kind {
            ToolKind::Shell => Action::Shell(ShellInput::parse(tool, raw)),
            ToolKind::Read => Action::File(FileInput::of_one_file(Access::Read, tool, raw)),
            ToolKind::Edit => Action::File(FileInput::of_one_file(Access::Write, tool, raw)),
            ToolKind::Search => Action::File(FileInput::of_search(tool, raw)),
            ToolKind::Fetch => Action::Fetch { url: text(raw, "url") },
            ToolKind::WebSearch => Action::WebSearch,
            ToolKind::Skill => Action::Skill,
            ToolKind::Agent => Action::Agent { isolation: text(raw, "isolation") },
            ToolKind::McpResource => Action::McpResource { server: text(raw, "server") },
            ToolKind::Question => Action::Question,
            ToolKind::Bookkeeping => Action::Bookkeeping,
            ToolKind::Orchestration => Action::Orchestration(OrchestrationInput::parse(raw)),
        };
        let name = match action {
            // Their rules are about a command, a path or a host.
            Action::Shell(_) | Action::File(_) | Action::Fetch { .. } => None,
            _ => InvokedName::parse(tool, raw),
        };
        Self { action, name, raw }
    }

    /// The text, number or boolean in a field, as a rule about a parameter spells it.
    pub fn parameter(&self, field: &str) -> Option<Cow<'a, str>> {
        match self.raw.get(field)? {
            Value::String(text) => Some(Cow::Borrowed(text)),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Some(Cow::Owned(scalar.to_string())),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        }
    }
}

impl<'a> ShellInput<'a> {
    fn parse(tool: &Tool, raw: &'a Value) -> Self {
        let web_socket = match raw.get("ws") {
            Some(socket) if tool.name == "Monitor" && !socket.is_null() => {
                Some(WebSocketInput { url: text(socket, "url") })
            }
            _ => None,
        };
        Self { command: command_text(raw), web_socket }
    }
}

impl<'a> FileInput<'a> {
    fn of_one_file(access: Access, tool: &Tool, raw: &'a Value) -> Self {
        Self { access, path: PathField::parse(raw, tool.subject), glob: None }
    }

    fn of_search(tool: &Tool, raw: &'a Value) -> Self {
        let mut path = PathField::parse(raw, tool.subject);
        if raw.get(tool.subject).is_none_or(|path| path.is_null() || path == "") {
            path.text = Some(".");
        }
        let glob = PathField::parse(raw, if tool.name == "Glob" { "pattern" } else { "glob" });
        let glob = match glob.text {
            None | Some("") => None,
            Some(_) => Some(glob),
        };
        Self { access: Access::Read, path, glob }
    }
}

impl<'a> PathField<'a> {
    fn parse(raw: &'a Value, name: &'static str) -> Self {
        Self { name, text: text(raw, name) }
    }
}

impl<'a> OrchestrationInput<'a> {
    fn parse(raw: &'a Value) -> Self {
        let is_set = |field| !matches!(raw.get(field), None | Some(Value::Null | Value::Bool(false)));
        let script_path = PathField::parse(raw, "scriptPath");
        Self {
            discards_changes: is_set("discard_changes"),
            is_durable: is_set("durable"),
            script_path: script_path.text.is_some().then_some(script_path),
        }
    }
}

impl<'a> InvokedName<'a> {
    fn parse(tool: &Tool, raw: &'a Value) -> Option<Self> {
        let name = match text(raw, tool.subject).map(str::trim) {
            Some(name) if !name.is_empty() => name,
            _ if tool.kind == ToolKind::Agent => DEFAULT_SUBAGENT,
            _ => return None,
        };
        Some(Self { name: name.trim_start_matches('/').to_lowercase(), arguments: text(raw, "args") })
    }
}

/// The `command` of any tool's input.
pub fn command_text(raw: &Value) -> Option<&str> {
    text(raw, "command")
}

fn text<'a>(object: &'a Value, field: &str) -> Option<&'a str> {
    object.get(field)?.as_str()
}
