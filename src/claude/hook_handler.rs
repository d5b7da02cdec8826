//! The object that says what one hook does. A field that is missing, or of the wrong type, reads as empty.

use std::time::Duration;

use serde_json::{Map, Value};

use super::frames::{items, text};

/// In seconds.
const LONGEST_TIMEOUT: f64 = 86_400.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handler {
    pub work: Work,
    /// Its `if`: a permission rule that a call must match.
    pub condition: Option<String>,
    pub timeout: Option<Duration>,
    pub runs_in_background: bool,
    pub runs_once: bool,
    pub on_failure: OnFailure,
    /// The object as it was written, with the fields that we do not know.
    pub written: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Command(CommandHook),
    Http(HttpHook),
    McpTool(McpToolHook),
    /// A `prompt` or `agent` hook, which the CLI puts to the model.
    Model(ModelHook),
    /// With the name of its type.
    Unknown(String),
}

impl Default for Work {
    fn default() -> Self {
        Self::Unknown(String::new())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandHook {
    pub command: String,
    /// Without them, `command` is a line for the shell.
    pub arguments: Option<Vec<String>>,
    pub shell: Shell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    Posix,
    Bash,
    Pwsh,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpHook {
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The variables that its headers may hold.
    pub allowed_variables: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct McpToolHook {
    pub server: String,
    pub tool: String,
    /// Its strings may name parts of the event.
    pub input: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelHook {
    pub prompt: String,
    pub model: Option<String>,
    /// It may use tools before its verdict.
    pub is_agent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Unsaid,
    Block,
    Continue,
}

impl Handler {
    /// `None` unless it is an object with a `type`.
    pub fn parse(handler: &Value) -> Option<Self> {
        let seconds = handler["timeout"].as_f64().filter(|seconds| *seconds > 0.0);
        Some(Self {
            work: Work::parse(handler["type"].as_str()?, handler),
            condition: handler["if"].as_str().map(str::to_owned),
            timeout: seconds.map(|seconds| Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT))),
            runs_in_background: handler["async"] == true || handler["asyncRewake"] == true,
            runs_once: handler["once"] == true,
            on_failure: match text(handler, "onFailure") {
                "block" => OnFailure::Block,
                "continue" => OnFailure::Continue,
                _ => OnFailure::Unsaid,
            },
            written: handler.as_object()?.clone(),
        })
    }

    /// Its line for the shell, if that is all that it runs.
    pub fn shell_line(&self) -> Option<&str> {
        match &self.work {
            Work::Command(CommandHook { command, arguments: None, .. }) => Some(command),
            _ => None,
        }
    }
}

impl Work {
    fn parse(kind: &str, handler: &Value) -> Self {
        let strings = |field| items(handler, field).iter().filter_map(Value::as_str).map(str::to_owned).collect();
        match kind {
            "command" => Self::Command(CommandHook {
                command: text(handler, "command").into(),
                arguments: if handler["args"].is_null() { None } else { Some(strings("args")) },
                shell: match text(handler, "shell") {
                    "bash" => Shell::Bash,
                    "powershell" => Shell::Pwsh,
                    _ => Shell::Posix,
                },
            }),
            "http" => {
                let mut headers = Vec::new();
                for (name, value) in handler["headers"].as_object().into_iter().flatten() {
                    headers.push((name.clone(), value.as_str().unwrap_or_default().to_owned()));
                }
                Self::Http(HttpHook {
                    url: text(handler, "url").into(),
                    headers,
                    allowed_variables: strings("allowedEnvVars"),
                })
            }
            "mcp_tool" => Self::McpTool(McpToolHook {
                server: text(handler, "server").into(),
                tool: text(handler, "tool").into(),
                input: handler.get("input").cloned().unwrap_or_else(|| Map::new().into()),
            }),
            "prompt" | "agent" => Self::Model(ModelHook {
                prompt: text(handler, "prompt").into(),
                model: handler["model"].as_str().map(str::to_owned),
                is_agent: kind == "agent",
            }),
            _ => Self::Unknown(kind.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_of_the_wrong_type_weakens_no_guard_and_an_unknown_one_is_kept() {
        let odd = json!({"type": "command", "command": "x", "async": "true", "onFailure": 1, "timeout": -1, "new": 1});
        let handler = Handler::parse(&odd).unwrap();
        assert!(!handler.runs_in_background && handler.on_failure == OnFailure::Unsaid && handler.timeout.is_none());
        assert_eq!(handler.shell_line(), Some("x"));
        assert_eq!(Value::from(handler.written), odd);
        assert_eq!(Handler::parse(&json!({"command": "x"})), None);
    }
}
