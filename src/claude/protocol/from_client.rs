//! What a client sends.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::control::{Request, Response, Size};
use super::initialize::Initialize;
use crate::claude::frames::{self, text};
use crate::claude::managed::without_policy_keys;
use crate::claude::requests::{PASSED, is_among};
use crate::policy::{McpMode, Mode};

#[derive(Debug)]
pub enum ClientMessage {
    Response(Response),
    Prompt(Prompt),
    Request(ClientRequest),
    Cancel {
        id: String,
        frame: Value,
    },
    /// It starts nothing: a sign of life, or a piece of the conversation so far.
    Inert(Value),
    Unknown {
        kind: String,
    },
}

impl ClientMessage {
    pub fn parse(mut frame: Value) -> Self {
        let id = text(&frame, "request_id").to_owned();
        match text(&frame, "type") {
            "control_response" => Self::Response(Response::parse(frame)),
            "user" => Self::Prompt(Prompt(frame)),
            "control_request" => Self::Request(ClientRequest::parse(id, frame["request"].take())),
            "control_cancel_request" => Self::Cancel { id, frame },
            "keep_alive" | "assistant" | "system" => Self::Inert(frame),
            other => Self::Unknown { kind: other.into() },
        }
    }
}

/// A `user` message.
#[derive(Debug)]
pub struct Prompt(Value);

impl Prompt {
    pub fn new(text: &str) -> Self {
        let message = json!({"role": "user", "content": text});
        Self(json!({"type": "user", "message": message, "parent_tool_use_id": null, "session_id": ""}))
    }

    pub fn size(&self) -> Size {
        Size::of(&self.0)
    }

    pub fn text(&self) -> String {
        frames::prose(&self.0["message"])
    }

    /// Whether the CLI would put in the files that it names with `@`.
    pub fn expands_mentions(&self) -> bool {
        self.0["client_composed"] != true
    }

    pub fn keep_mentions_unexpanded(&mut self) {
        self.0["client_composed"] = true.into();
    }

    /// Whether it starts a turn, and does not only add to the conversation.
    pub fn starts_turn(&self) -> bool {
        self.0["shouldQuery"] != false
    }

    pub fn into_frame(self) -> Value {
        self.0
    }
}

/// A control request, from the client or the daemon.
#[derive(Debug)]
pub struct ClientRequest {
    pub id: String,
    pub subtype: String,
    /// `Err` says why it cannot be passed on.
    pub kind: Result<ClientRequestKind, String>,
}

/// A `request` here is what the CLI is to get, if the policy agrees.
#[derive(Debug)]
pub enum ClientRequestKind {
    /// It changes nothing about what may run.
    Harmless(Request),
    Initialize(Initialize),
    SetPermissionMode(Mode),
    SetMcpMode {
        server: String,
        mode: Option<McpMode>,
        request: Request,
    },
    SetModel {
        model: Option<String>,
        request: Request,
    },
    ApplyFlagSettings(FlagSettings),
    SetServers(SetServers),
    McpStatus(Request),
    McpCall {
        tool: String,
        input: Value,
        request: Request,
    },
    ReadFile(ReadFile),
}

impl ClientRequest {
    pub fn parse(id: String, body: Value) -> Self {
        let subtype = text(&body, "subtype").to_owned();
        let kind = ClientRequestKind::parse(&id, &subtype, body);
        Self { id, subtype, kind }
    }
}

impl ClientRequestKind {
    fn parse(id: &str, subtype: &str, mut body: Value) -> Result<Self, String> {
        const UNKNOWN: &str = "Corral does not pass this request on; docs/sdk.md lists those that it does";
        Ok(match subtype {
            _ if is_among(PASSED, subtype) => Self::Harmless(Request::new(id, body)),
            "initialize" => Self::Initialize(Initialize::parse(Request::new(id, body).frame).or(Err(UNKNOWN))?),
            "set_permission_mode" => {
                Self::SetPermissionMode(serde_json::from_value(body["mode"].take()).map_err(|error| error.to_string())?)
            }
            "set_mcp_permission_mode_override" => {
                // The CLI gets null. That changes nothing there, and brings its warning about an unknown server.
                let mode = serde_json::from_value(body["mode"].take())
                    .map_err(|_| "the mode must be `default`, `auto` or null")?;
                Self::SetMcpMode { server: text(&body, "serverName").into(), mode, request: Request::new(id, body) }
            }
            "set_model" => {
                Self::SetModel { model: body["model"].as_str().map(str::to_owned), request: Request::new(id, body) }
            }
            "apply_flag_settings" => match body["settings"].take() {
                Value::Object(settings) => Self::ApplyFlagSettings(FlagSettings { settings, body }),
                _ => return Err("`settings` must be an object".into()),
            },
            "mcp_set_servers" => match body["servers"].take() {
                Value::Object(servers) => Self::SetServers(SetServers { servers, body }),
                _ => return Err("`servers` must be an object".into()),
            },
            "mcp_status" => Self::McpStatus(Request::new(id, body)),
            "mcp_call" => {
                let known = json!({"subtype": "mcp_call", "tool": body["tool"], "arguments": body["arguments"]});
                Self::McpCall {
                    tool: text(&body, "tool").into(),
                    input: body.get_mut("arguments").map_or_else(|| json!({}), Value::take),
                    request: Request::new(id, without_nulls(known)),
                }
            }
            "read_file" => Self::ReadFile(ReadFile { path: text(&body, "path").into(), body }),
            _ => return Err(UNKNOWN.into()),
        })
    }
}

fn without_nulls(mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    body
}

/// `apply_flag_settings`
#[derive(Debug)]
pub struct FlagSettings {
    pub settings: Map<String, Value>,
    body: Value,
}

impl FlagSettings {
    pub fn model(&self) -> Option<&str> {
        self.settings.get("model")?.as_str()
    }

    /// The request for the CLI, without the settings that the policy has taken over.
    pub fn into_request(mut self, id: &str) -> Request {
        self.body["settings"] = without_policy_keys(self.settings.into());
        Request::new(id, self.body)
    }
}

/// `mcp_set_servers`
#[derive(Debug)]
pub struct SetServers {
    pub servers: Map<String, Value>,
    body: Value,
}

impl SetServers {
    /// The request for the CLI, in which each server outside the client is what `stand_in` gives for its name. Those
    /// for which that gives nothing are left out, and their names are returned.
    pub fn into_request(mut self, id: &str, stand_in: impl Fn(&str) -> Option<Value>) -> (Request, Vec<String>) {
        let mut permitted = Map::new();
        let mut refused = Vec::new();
        for (name, config) in self.servers {
            if config["type"] == "sdk" {
                permitted.insert(name.clone(), json!({"type": "sdk", "name": name}));
            } else if let Some(mut stand_in) = stand_in(&name) {
                // The CLI restarts a server whose definition has changed.
                let digest = <sha2::Sha256 as sha2::Digest>::digest(config.to_string());
                stand_in["env"]["CORRAL_MCP_DIGEST"] = hex::encode(&digest[..4]).into();
                crate::claude::sdk_options::keep_clis_keys(&mut stand_in, &config);
                permitted.insert(name, stand_in);
            } else {
                refused.push(name);
            }
        }
        self.body["servers"] = permitted.into();
        (Request::new(id, self.body), refused)
    }
}

/// `read_file`
#[derive(Debug)]
pub struct ReadFile {
    pub path: String,
    body: Value,
}

impl ReadFile {
    /// The request for the CLI, which names the very file that is decided.
    pub fn into_request(mut self, id: &str, path: &Path) -> Request {
        self.body["path"] = path.display().to_string().into();
        Request::new(id, without_nulls(self.body))
    }
}
