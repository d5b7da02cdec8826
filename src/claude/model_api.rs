//! What Corral reads of the Messages API: the model's replies, and the requests that the CLI makes for a hook.

use serde_json::Value;

use super::frames::{items, prose, text};
use super::protocol::{HookInput, ToolCall};
use super::reply_events::ReplyEvents;
use crate::wire::json::parse_json;

/// How an event starts, where the CLI has put it into a hook's prompt.
const EVENT_START: &str = r#"{"session_id":"#;
/// How the CLI turns down a call of a hook's agent.
const TURNED_DOWN: [&str; 2] = ["don't ask mode", "asked for confirmation for this tool"];

#[derive(Debug, Default)]
pub struct ModelReply {
    pub blocks: Vec<Block>,
    /// It is complete, and ends by calling a tool.
    pub stops_for_tool: bool,
}

#[derive(Debug)]
pub struct Block {
    /// The tool that it calls.
    pub tool: Option<String>,
    /// Its text, or the JSON of the tool's input.
    pub content: String,
}

impl Block {
    fn start(block: &Value) -> Self {
        Self { tool: block["name"].as_str().map(str::to_owned), content: text(block, "text").into() }
    }
}

impl ModelReply {
    pub fn of_message(message: &Value) -> Self {
        let mut blocks = Vec::new();
        for written in items(message, "content") {
            let mut block = Block::start(written);
            if let Some(input) = written.get("input") {
                block.content = input.to_string();
            }
            blocks.push(block);
        }
        Self { blocks, stops_for_tool: message["stop_reason"] == "tool_use" }
    }

    /// Reads a reply, streamed or whole.
    pub fn parse(body: &[u8]) -> Self {
        let mut reader = ReplyEvents::default();
        let events = reader.feed(body);
        if let Some(message) = reader.finish() {
            return Self::of_message(&message);
        }
        let mut reply = Self::default();
        for event in events {
            if event["type"] == "content_block_start" {
                reply.blocks.push(Block::start(&event["content_block"]));
            }
            let delta = &event["delta"];
            if let Some(block) = reply.blocks.last_mut() {
                block.content.extend([text(delta, "text"), text(delta, "partial_json")]);
            }
            reply.stops_for_tool |= delta["stop_reason"] == "tool_use";
        }
        reply
    }

    pub fn calls_a_tool(&self) -> bool {
        self.blocks.iter().any(|block| block.tool.is_some())
    }

    /// What the model says to a `prompt` or `agent` hook.
    pub fn hook_verdict(&self) -> Option<HookVerdict> {
        self.blocks.iter().find_map(|block| {
            let verdict = parse_json(block.content.as_bytes()).ok()?;
            Some(HookVerdict { is_ok: verdict["ok"].as_bool()?, reason: text(&verdict, "reason").into() })
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct HookVerdict {
    pub is_ok: bool,
    pub reason: String,
}

/// A request that asks for a [`HookVerdict`].
pub struct HookRequest {
    /// The hook's prompt, with the event in it.
    pub prompt: String,
    pub input: HookInput,
    pub body: Value,
}

impl HookRequest {
    /// `None` for any other request.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let body = parse_json(body).ok()?;
        let verdict_tool = items(&body, "tools").iter().find(|tool| tool["name"] == "StructuredOutput");
        let schema = verdict_tool.map_or(&body["output_config"]["format"]["schema"], |tool| &tool["input_schema"]);
        schema["properties"].get("ok")?;
        let prompt = items(&body, "messages").iter().rev().map(prose).find(|prompt| prompt.contains(EVENT_START))?;
        let mut values = serde_json::Deserializer::from_str(&prompt[prompt.find(EVENT_START)?..]).into_iter::<Value>();
        let input = HookInput::parse(values.next()?.ok()?);
        Some(Self { prompt, input, body })
    }

    /// The calls of a hook's agent that the CLI has turned down by itself.
    pub fn turned_down_calls(&self) -> Vec<ToolCall> {
        let blocks = || items(&self.body, "messages").iter().flat_map(|message| items(message, "content"));
        let mut calls = Vec::new();
        let is_turned_down = |block: &&Value| TURNED_DOWN.iter().any(|words| prose(block).contains(words));
        for result in blocks().filter(|block| block["is_error"] == true).filter(is_turned_down) {
            if let Some(call) =
                blocks().find(|block| block["type"] == "tool_use" && block["id"] == result["tool_use_id"])
            {
                calls.push(ToolCall {
                    name: text(call, "name").into(),
                    input: call["input"].clone(),
                    id: text(call, "id").into(),
                    ..ToolCall::default()
                });
            }
        }
        calls
    }

    /// Makes `content` the successful result of the call `id`.
    pub fn replace_result(&mut self, id: &str, content: &str) {
        for message in self.body["messages"].as_array_mut().into_iter().flatten() {
            for result in message.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
                if result["tool_use_id"] == id {
                    result["content"] = content.into();
                    result["is_error"] = false.into();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_verdict_is_read_from_a_stream_and_from_a_whole_reply() {
        let stream = [
            json!({"type": "content_block_start"}),
            json!({"delta": {"text": "{\"ok\": fa"}}),
            json!({"delta": {"text": "lse}"}}),
        ];
        let stream: String = stream.iter().map(|event| format!("event: e\r\ndata: {event}\r\n\r\n")).collect();
        let reply = ModelReply::parse(stream.as_bytes());
        assert!(reply.hook_verdict().is_some_and(|verdict| !verdict.is_ok) && !reply.calls_a_tool());
        let whole = json!({"content": [{"type": "text", "text": "x"}, {"type": "tool_use", "name": "t", "input": {"ok": true}}]});
        let reply = ModelReply::parse(whole.to_string().as_bytes());
        assert!(reply.hook_verdict().is_some_and(|verdict| verdict.is_ok) && reply.calls_a_tool());
    }
}
