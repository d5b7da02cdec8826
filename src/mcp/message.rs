//! The JSON-RPC messages of MCP. Neither side is trusted.
//!
//! A message travels as the JSON that arrived, so that fields we do not know stay intact. [`Message`] is what the
//! gateway reads from that. A part that is missing, or of the wrong type, reads as null or as empty.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::wire::json::parse_json;

const CALL_TOOL: &str = "tools/call";
const INITIALIZED: &str = "notifications/initialized";

/// A server's two ends: what it is to be sent, and where its own messages go.
pub type Ends = (mpsc::Receiver<Value>, mpsc::Sender<Value>);

/// The methods that the gateway acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Initialized,
    ListTools,
    CallTool,
    ReadResource,
    Cancel,
    /// The field is there, and null.
    Null,
    Other,
}

/// A request, a notification or an answer.
pub struct Message<'a> {
    pub id: Option<&'a Value>,
    /// `None` in an answer.
    pub method: Option<Method>,
    /// The method as it was written.
    pub method_name: &'a Value,
    pub params: Params<'a>,
    result: &'a Value,
    /// The text of the error, in an answer that reports one.
    pub error: Option<&'a str>,
}

pub struct Params<'a> {
    /// The name of the tool or prompt.
    pub name: &'a str,
    /// That name as it was written or, without one, the URI of the resource.
    pub name_or_uri: &'a Value,
    pub arguments: &'a Value,
    pub meta: &'a Value,
    /// The id of the request that is cancelled.
    pub request_id: &'a Value,
}

/// A tool in a server's list.
pub struct ListedTool<'a> {
    pub name: &'a str,
    pub input_schema: &'a Value,
}

impl<'a> Message<'a> {
    pub fn parse(json: &'a Value) -> Self {
        Self {
            id: json.get("id"),
            method: json.get("method").map(Method::parse),
            method_name: &json["method"],
            params: Params::parse(&json["params"]),
            result: &json["result"],
            error: json.get("error").map(|error| error["message"].as_str().unwrap_or_default()),
        }
    }

    /// Whether it expects an answer.
    pub fn is_request(&self) -> bool {
        self.id.is_some() && self.method.is_some()
    }

    /// The version of the protocol that a request says it uses.
    pub fn requested_version(&self) -> Option<&'a str> {
        self.params.meta["io.modelcontextprotocol/protocolVersion"].as_str()
    }

    /// The version of the protocol that an answer to `initialize` chooses.
    pub fn chosen_version(&self) -> Option<&'a str> {
        if !self.result["serverInfo"].is_object() {
            return None;
        }
        self.result["protocolVersion"].as_str()
    }

    /// The tools in an answer to `tools/list`.
    pub fn listed_tools(&self) -> impl Iterator<Item = ListedTool<'a>> {
        self.result["tools"].as_array().into_iter().flatten().map(ListedTool::parse)
    }

    /// The answer that says why this request failed.
    pub fn failure(&self, cause: &str) -> Value {
        failure(self.id.unwrap_or(&Value::Null), cause)
    }
}

impl Method {
    fn parse(name: &Value) -> Self {
        match name.as_str() {
            Some("initialize") => Self::Initialize,
            Some(INITIALIZED) => Self::Initialized,
            Some("tools/list") => Self::ListTools,
            Some(CALL_TOOL) => Self::CallTool,
            Some("resources/read") => Self::ReadResource,
            Some("notifications/cancelled") => Self::Cancel,
            None if name.is_null() => Self::Null,
            _ => Self::Other,
        }
    }
}

impl<'a> Params<'a> {
    fn parse(params: &'a Value) -> Self {
        Self {
            name: params["name"].as_str().unwrap_or_default(),
            name_or_uri: params.get("name").unwrap_or(&params["uri"]),
            arguments: &params["arguments"],
            meta: &params["_meta"],
            request_id: &params["requestId"],
        }
    }
}

impl<'a> ListedTool<'a> {
    fn parse(tool: &'a Value) -> Self {
        Self { name: tool["name"].as_str().unwrap_or_default(), input_schema: &tool["inputSchema"] }
    }
}

/// The result in an answer.
pub fn result_mut(answer: &mut Value) -> Option<&mut Value> {
    answer.get_mut("result")
}

/// Leaves only the tools that pass `keep` in a result of `tools/list`.
pub fn retain_tools(result: &mut Value, keep: impl Fn(&ListedTool<'_>) -> bool) {
    if let Some(Value::Array(tools)) = result.get_mut("tools") {
        tools.retain(|tool| keep(&ListedTool::parse(tool)));
    }
}

/// A request to call a tool. `meta` is left out if it is null.
pub fn tool_call(id: &str, tool: &str, arguments: Value, meta: Value) -> Value {
    let mut params = json!({"name": tool, "arguments": arguments});
    if !meta.is_null() {
        params["_meta"] = meta;
    }
    json!({"jsonrpc": "2.0", "id": id, "method": CALL_TOOL, "params": params})
}

/// The notification that ends the handshake.
pub fn initialized() -> Value {
    json!({"jsonrpc": "2.0", "method": INITIALIZED})
}

fn failure(id: &Value, cause: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": format!("corral: {cause}")}})
}

/// Reads a server's message. An answer that is past the bounds on JSON becomes a failure that says so.
pub fn from_server(json: &[u8]) -> Option<Value> {
    match parse_json(json) {
        Ok(message) if message.is_object() => Some(message),
        Ok(_) => None,
        Err(cause) => Some(failure(&id_of_answer(json)?, &format!("cannot read the server's answer: {cause}"))),
    }
}

/// Finds an answer's id without building the rest of it.
fn id_of_answer(json: &[u8]) -> Option<Value> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
        method: Option<IgnoredAny>,
    }
    let envelope: Envelope<'_> = serde_json::from_slice(json).ok()?;
    if envelope.method.is_some() {
        return None;
    }
    parse_json(envelope.id.get().as_bytes()).ok()
}
