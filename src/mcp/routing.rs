//! The HTTP headers that repeat parts of a message, so that a server can route it without reading the body.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::message::{ListedTool, Message, Method};
use crate::wire::json::weight;

/// Past this, the calls to further tools go without the headers for their arguments.
const MOST_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Routing {
    /// The input schema of each tool that the server has listed. It marks the arguments to repeat.
    schemas: HashMap<String, Value>,
    /// The memory that those hold.
    bytes: usize,
}

impl Routing {
    /// Takes note of the tools in an answer.
    pub fn learn(&mut self, answer: &Message<'_>) {
        for ListedTool { name, input_schema: schema } in answer.listed_tools() {
            self.bytes -= self.schemas.remove(name).map_or(0, |earlier| name.len() + weight(&earlier));
            if self.bytes < MOST_BYTES {
                self.bytes += name.len() + weight(schema);
                self.schemas.insert(name.to_owned(), schema.clone());
            }
        }
    }

    pub fn headers(&self, message: &Message<'_>) -> Vec<(String, String)> {
        let params = &message.params;
        let mut found =
            vec![("mcp-method".to_owned(), message.method_name), ("mcp-name".to_owned(), params.name_or_uri)];
        if message.method == Some(Method::CallTool)
            && let Some(schema) = self.schemas.get(params.name)
        {
            marked_arguments(schema, params.arguments, &mut found);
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
        let listing = json!({"result": {"tools": [{"name": "é", "inputSchema": {"properties": properties}}]}});
        routing.learn(&Message::parse(&listing));
        let arguments = json!({"region": "a\r\nb", "in": {"n": 7}, "unmarked": "x"});
        let call = json!({"method": "tools/call", "params": {"name": "é", "arguments": arguments}});
        let found = routing.headers(&Message::parse(&call));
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

    #[test]
    fn only_the_schemas_that_are_kept_count_towards_the_bound() {
        let listing = |name: String| json!({"result": {"tools": [{"name": name, "inputSchema": "a".repeat(1 << 20)}]}});
        let mut routing = Routing::default();
        for _ in 0..100 {
            routing.learn(&Message::parse(&listing("0".into())));
        }
        for n in 0..100 {
            routing.learn(&Message::parse(&listing(n.to_string())));
        }
        assert_eq!(routing.schemas.len(), 32);
    }
}
