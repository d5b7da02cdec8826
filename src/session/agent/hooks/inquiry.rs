//! Overhears the hooks that the CLI puts to the model: those of the types `prompt` and `agent`.
//!
//! The CLI tells nobody how one ended, so the relay reads the exchange, to record a refusal or a failure.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH};
use hyper::{Request, Response};
use serde_json::{Value, json};

use super::super::gate::{Ruling, ToolCall};
use super::super::{Agent, model};
use super::{command, run};
use crate::claude::frames::{items, prose, text};
use crate::claude::hooks::Hook;
use crate::engine::Verdict;
use crate::printing::abridged;
use crate::proxy::collect;
use crate::proxy::model::Refusal;
use crate::wire::json::parse_json;
use crate::wire::lines::LONGEST_LINE;

/// How an event starts, where the CLI has put it into a hook's prompt.
const EVENT_START: &str = r#"{"session_id":"#;
/// How the CLI turns down a call of a hook's agent.
const TURNED_DOWN: &str = "don't ask mode";
const LONGEST_READING: usize = 100_000;
const MOST_READINGS: usize = 256;

/// What hooks' agents were told of their calls, by the calls' ids. Each request repeats the earlier ones.
#[derive(Default)]
pub struct Readings(RefCell<HashMap<String, String>>);

/// A request to the model that is a hook's.
pub struct Inquiry {
    number: usize,
    hook: Rc<Hook>,
    event: Value,
    body: Value,
}

impl Inquiry {
    pub fn of(agent: &Agent, body: &[u8]) -> Option<Self> {
        let all = agent.hooks.all.borrow();
        all.iter().find(|hook| hook.is_native())?;
        let body = parse_json(body).ok()?;
        let verdict_tool = items(&body, "tools").iter().find(|tool| tool["name"] == "StructuredOutput");
        let schema = verdict_tool.map_or(&body["output_config"]["format"]["schema"], |tool| &tool["input_schema"]);
        schema["properties"].get("ok")?;
        let prompt = items(&body, "messages").iter().rev().map(prose).find(|prompt| prompt.contains(EVENT_START))?;
        let mut values = serde_json::Deserializer::from_str(&prompt[prompt.find(EVENT_START)?..]).into_iter::<Value>();
        let event = values.next()?.ok()?;
        let is_its = |hook: &Rc<Hook>| {
            let mut pieces = text(&hook.handler, "prompt").split("$ARGUMENTS");
            hook.is_native()
                && event["hook_event_name"] == *hook.event
                && pieces.all(|piece| prompt.contains(piece.replace("\\$", "$").trim()))
        };
        let number = all.iter().position(is_its)?;
        Some(Self { number, hook: all[number].clone(), event, body })
    }

    pub async fn relay(mut self, agent: &Agent, mut request: Request<Bytes>) -> Result<Response<Bytes>, Refusal> {
        if self.make_readings(agent).await {
            *request.body_mut() = self.body.to_string().into();
            request.headers_mut().remove(CONTENT_LENGTH);
        }
        request.headers_mut().remove(ACCEPT_ENCODING);
        let response = model::forward(agent, request).await.inspect_err(|refusal| {
            if refusal.lasting {
                run::blocked(agent, &self.hook, &self.event, &refusal.message);
            }
        })?;
        let (head, body) = response.into_parts();
        let body = collect(body, "the reply to a hook", LONGEST_LINE).await.map_err(Refusal::passing)?;
        let (verdict, goes_on) = verdict(&body);
        match verdict {
            _ if !head.status.is_success() => {
                run::note(agent, &self.hook, &format!("failed: the API answered {}", head.status))
            }
            Some(verdict) if verdict["ok"] == false => {
                run::note_refusal(agent, &self.hook, &self.event, text(&verdict, "reason"))
            }
            Some(_) if self.hook.handler["once"] == true => {
                agent.hooks.scopes.borrow_mut().spent.insert(self.number);
            }
            None if !goes_on => run::note(agent, &self.hook, "failed: the model gave no verdict"),
            _ => {}
        }
        Ok(Response::from_parts(head, body))
    }

    /// A hook's agent may read without a question, but the rule that sends every call to the gate makes the CLI turn
    /// those calls down. So the gate decides them here, and their results are put in. Returns whether there were any.
    async fn make_readings(&mut self, agent: &Agent) -> bool {
        let blocks = items(&self.body, "messages").iter().flat_map(|message| items(message, "content"));
        let calls: Vec<_> = blocks.filter(|block| block["type"] == "tool_use").cloned().collect();
        let cwd = Path::new(text(&self.event, "cwd")).to_owned();
        let mut has_any = false;
        for message in self.body["messages"].as_array_mut().into_iter().flatten() {
            for result in message.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
                if result["is_error"] == true
                    && prose(result).contains(TURNED_DOWN)
                    && let Some(call) = calls.iter().find(|call| call["id"] == result["tool_use_id"])
                    && let Some(reading) = reading(agent, call, &cwd).await
                {
                    result["content"] = reading.into();
                    result["is_error"] = false.into();
                    has_any = true;
                }
            }
        }
        has_any
    }
}

/// The result of a call that only reads, if the policy simply allows it.
async fn reading(agent: &Agent, call: &Value, cwd: &Path) -> Option<String> {
    let id = text(call, "id");
    let name = text(call, "name");
    let input = &call["input"];
    if let Some(known) = agent.hooks.readings.0.borrow().get(id) {
        return Some(known.clone());
    }
    let path = agent.gate.locate(&agent.session, text(input, "file_path")).display().to_string();
    let argv = match name {
        "Read" => ["cat", "-n", &path],
        "Bash" => ["bash", "-c", text(input, "command")],
        _ => return None,
    };
    let call = ToolCall { name: name.into(), input: input.clone(), id: id.into(), ..ToolCall::default() };
    if agent.only_reads(&call) != Verdict::Allow || !matches!(agent.resolve_call(call).await, Ruling::Allow(_)) {
        return None;
    }
    let printed = command::look(agent, argv, cwd).await.unwrap_or_else(|error| error.to_string());
    let mut readings = agent.hooks.readings.0.borrow_mut();
    if readings.len() == MOST_READINGS {
        readings.clear();
    }
    Some(readings.entry(id.to_owned()).or_insert(abridged(&printed, LONGEST_READING)).clone())
}

/// The verdict in a reply, streamed or whole, and whether the reply calls a tool.
fn verdict(reply: &[u8]) -> (Option<Value>, bool) {
    let reply = String::from_utf8_lossy(reply);
    let whole = parse_json(reply.as_bytes()).unwrap_or_default();
    let mut blocks: Vec<String> = items(&whole, "content")
        .iter()
        .map(|block| block["text"].as_str().map_or_else(|| block["input"].to_string(), str::to_owned))
        .collect();
    for event in reply.lines().filter_map(|line| parse_json(line.strip_prefix("data:")?.as_bytes()).ok()) {
        if event["type"] == "content_block_start" {
            blocks.push(String::new());
        }
        if let Some(block) = blocks.last_mut() {
            block.extend(["text", "partial_json"].map(|field| text(&event["delta"], field)));
        }
    }
    let verdict = blocks.iter().filter_map(|block| parse_json(block.as_bytes()).ok()).find(|it| it["ok"].is_boolean());
    (verdict, reply.contains(&json!("tool_use").to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_read_from_a_stream_and_from_a_whole_reply() {
        let stream = [
            json!({"type": "content_block_start"}),
            json!({"delta": {"text": "{\"ok\": fa"}}),
            json!({"delta": {"text": "lse}"}}),
        ];
        let stream: String = stream.iter().map(|event| format!("event: e\r\ndata: {event}\r\n\r\n")).collect();
        assert_eq!(verdict(stream.as_bytes()), (Some(json!({"ok": false})), false));
        let whole = json!({"content": [{"type": "text", "text": "x"}, {"type": "tool_use", "input": {"ok": true}}]});
        assert_eq!(verdict(whole.to_string().as_bytes()), (Some(json!({"ok": true})), true));
    }
}
