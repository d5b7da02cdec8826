//! The HTTP headers that repeat parts of a message, so that a server can route it without reading the body.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::claude::frames::{items, text};
use crate::json::weight;

/// A server that has listed more than this has its earlier lists forgotten.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Routing {
    /// The input schema of each tool that the server has listed. It marks the arguments to repeat.
    schemas: HashMap<String, Value>,
    /// The memory of all that were listed since `schemas` was last empty.
    bytes: usize,
}

impl Routing {
    /// Takes note of the tools in a result.
    pub fn learn(&mut self, result: &Value) {
        let tools = items(result, "tools");
        if !tools.is_empty() && self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes += tools.iter().map(weight).sum::<usize>();
        self.schemas.extend(tools.iter().map(|tool| (text(tool, "name").to_owned(), tool["inputSchema"].clone())));
    }

    pub fn headers(&self, message: &Value) -> Vec<(String, String)> {
        let (method, parameters) = (&message["method"], &message["params"]);
        let name = parameters.get("name").unwrap_or(&parameters["uri"]);
        let mut found = vec![("mcp-method".to_owned(), method), ("mcp-name".to_owned(), name)];
        if let Some(schema) = self.schemas.get(text(parameters, "name")).filter(|_| method == "tools/call") {
            marked_arguments(schema, &parameters["arguments"], &mut found);
        }
        found.into_iter().filter_map(|(name, value)| Some((name, encoded(value)?))).collect()
    }
}

fn marked_arguments<'a>(schema: &Value, arguments: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        found.extend(property["x-mcp-header"].as_str().map(|name| (format!("mcp-param-{name}"), &arguments[key])));
        marked_arguments(property, &arguments[key], found);
    }
}

fn encoded(value: &Value) -> Option<String> {
    let is_plain = |text: &str| !text.starts_with("=?base64?") && text.bytes().all(|byte| (32..127).contains(&byte));
    match value {
        Value::String(text) if is_plain(text) && text == text.trim() => Some(text.clone()),
        Value::String(text) => Some(format!("=?base64?{}?=", BASE64_STANDARD.encode(text))),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marked_arguments_are_repeated_and_awkward_text_is_encoded() {
        let marked = |name| json!({"x-mcp-header": name});
        let properties =
            json!({"region": marked("Region"), "absent": marked("A"), "in": {"properties": {"n": marked("N")}}});
        let mut routing = Routing::default();
        routing.learn(&json!({"tools": [{"name": "é", "inputSchema": {"properties": properties}}]}));
        let arguments = json!({"region": "a\r\nb", "in": {"n": 7}, "unmarked": "x"});
        let found = routing.headers(&json!({"method": "tools/call", "params": {"name": "é", "arguments": arguments}}));
        assert_eq!(
            found.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>(),
            [
                "mcp-method: tools/call",
                "mcp-name: =?base64?w6k=?=",
                "mcp-param-Region: =?base64?YQ0KYg==?=",
                "mcp-param-N: 7"
            ]
        );
    }
}
