//! Stands in for the model in a trial of the gate: it makes one call a turn, and notes what it is told of them.

use std::cell::RefCell;
use std::collections::BTreeMap;

use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use serde_json::{Map, Value, json};

use crate::claude::frames::{items, text};
use crate::proxy::model::Refusal;
use crate::proxy::{AnyBody, answer, collect};
use crate::wire::json::parse_json;
use crate::wire::lines::LONGEST_LINE;

/// A call's id, its tool and its input.
pub type Call = (String, String, Value);
/// Gives the calls for a conversation, from its first message as JSON and the tools that it offers.
pub type Script = Box<dyn Fn(&str, &[Value]) -> Vec<Call>>;

#[derive(Clone)]
pub struct Told {
    pub is_error: bool,
    pub text: String,
}

pub struct ScriptedModel {
    script: Script,
    /// By the id of each call that it has made or is to make.
    pub results: RefCell<BTreeMap<String, Option<Told>>>,
}

impl ScriptedModel {
    pub fn new(script: Script) -> Self {
        Self { script, results: RefCell::default() }
    }

    pub async fn reply(&self, request: Request<Incoming>) -> Result<Response<AnyBody>, Refusal> {
        let body = collect(request.into_body(), "the request", LONGEST_LINE).await.map_err(Refusal::lasting)?;
        let request = parse_json(&body).map_err(Refusal::lasting)?;
        let (messages, tools) = (items(&request, "messages"), items(&request, "tools"));
        let mut results = self.results.borrow_mut();
        for block in messages.iter().flat_map(|message| items(message, "content")) {
            if let Some(result) = results.get_mut(text(block, "tool_use_id")) {
                *result = Some(Told { is_error: block["is_error"] == true, text: block["content"].to_string() });
            }
        }
        let calls =
            if tools.is_empty() { Vec::new() } else { (self.script)(&request["messages"][0].to_string(), tools) };
        for (id, ..) in &calls {
            results.entry(id.clone()).or_default();
        }
        let next = calls.into_iter().find(|(id, ..)| results[id].is_none());
        Ok(answer(StatusCode::OK, "text/event-stream", events(&request["model"], next)))
    }
}

fn events(model: &Value, call: Option<Call>) -> String {
    let (stop_reason, start, delta) = match call {
        Some((id, name, input)) => (
            "tool_use",
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
        ),
        None => ("end_turn", json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": "Done."})),
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let id = format!("msg_{}", jiff::Timestamp::now().as_nanosecond());
    let message =
        json!({"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage});
    let events = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": start}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", text(event, "type"))).collect()
}

/// A small value that fits a JSON schema. `word` gives the text for a field of some name.
pub fn example(name: &str, schema: &Value, word: &dyn Fn(&str) -> String) -> Value {
    if let Some(value) = items(schema, "enum").first().or(schema.get("const")) {
        return value.clone();
    }
    if let Some(first) = items(schema, "anyOf").first().or(items(schema, "oneOf").first()) {
        return example(name, first, word);
    }
    match text(schema, "type") {
        "object" => {
            let required = items(schema, "required").iter().filter_map(Value::as_str);
            let field = |name: &str| (name.to_owned(), example(name, &schema["properties"][name], word));
            required.map(field).collect::<Map<_, _>>().into()
        }
        "array" => {
            let count = schema["minItems"].as_u64().unwrap_or(1).min(8);
            (0..count).map(|place| example(name, &schema["items"], &|name| format!("{}{place}", word(name)))).collect()
        }
        "number" | "integer" => schema["minimum"].as_u64().unwrap_or(1).max(1).into(),
        "boolean" => false.into(),
        _ => word(name).into(),
    }
}
