//! What the agent CLI sends: its messages, and its requests to the gate and the client.

use std::path::Path;
use std::rc::Rc;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncBufRead;
use tokio::task::spawn_local;

use super::super::super::Error;
use super::super::cli::mode_for_cli;
use super::super::gate::{Ruling, ToolCall};
use super::super::servers::ServerGate;
use super::control::OWN_HOOK;
use super::{Relay, next_frame};
use crate::audit::{Event, TurnResult};
use crate::claude::frames::{self, text};
use crate::mcp;
use crate::planner::AGENT_STATE;
use crate::policy::{Mode, word};

impl Relay {
    pub(super) async fn read_agent(self: Rc<Self>, mut stream: impl AsyncBufRead + Unpin) {
        let mut is_read = true;
        loop {
            let next = next_frame(&mut stream, "Claude Code").await;
            match next.and_then(|frame| frame.map(|frame| self.take(frame)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => break self.agent.session.failure.set(error),
            }
            if is_read && !self.to_client.flushed().await {
                is_read = false;
                self.agent.session.signals.send(Signal::SIGTERM).await;
            }
        }
        self.to_cli.give_up();
    }

    fn take(self: &Rc<Self>, mut frame: Value) -> Result<(), Error> {
        let id = text(&frame, "request_id").to_owned();
        match text(&frame, "type") {
            "control_response" => {
                self.to_cli.deliver(frame);
                return Ok(());
            }
            "control_cancel_request" => {
                self.tasks.borrow_mut().remove(&id).into_iter().for_each(|task| task.abort());
                return Ok(());
            }
            "control_request" => return self.take_request(id, frame),
            "assistant" => self.note_calls(&frame)?,
            "user" => self.check_results(&frame),
            "result" => self.note_result(&mut frame),
            "transcript_mirror" => self.move_to_callers_directory(&mut frame),
            "system" => {
                if frame["subtype"] == "session_state_changed" {
                    self.progress.working.set(frame["state"] != "idle");
                    self.close_if_done();
                }
                self.event_basics.borrow_mut()["session_id"] = frame["session_id"].clone();
                self.show_our_mode(&mut frame, "permissionMode");
            }
            _ => {}
        }
        // We always ask for the session's state. A client gets it only if it asked too.
        if frame["sdk_host_only"] != true
            || self.agent.session.launch.request.env.get("CLAUDE_CODE_SDK_READS_SESSION_STATE").is_some()
        {
            self.emit(frame);
        }
        Ok(())
    }

    fn take_request(self: &Rc<Self>, id: String, frame: Value) -> Result<(), Error> {
        if frame["request"]["subtype"] == "can_use_tool" {
            self.unasked.borrow_mut().remove(text(&frame["request"], "tool_use_id"));
            self.agent.gate.mark_asked(text(&frame["request"], "tool_use_id"));
        }
        let (relay, key, share) = (self.clone(), id.clone(), self.agents_backlog.admit(&frame)?);
        let task = spawn_local(async move {
            let response = relay.serve(&id, frame).await;
            relay.to_cli.send_line(response);
            relay.to_cli.keep_until_written(Some(share));
            relay.tasks.borrow_mut().remove(&id);
        });
        self.tasks.borrow_mut().insert(key, task.abort_handle());
        Ok(())
    }

    fn show_our_mode(&self, holder: &mut Value, field: &str) {
        frames::replace(holder, field, word(&self.agent.gate.mode()));
    }

    fn note_calls(&self, message: &Value) -> Result<(), Error> {
        for block in frames::blocks(message, "tool_use") {
            let call = ToolCall {
                name: text(block, "name").into(),
                input: block["input"].clone(),
                id: text(block, "id").into(),
                ..ToolCall::default()
            };
            // A subagent's message may be passed on after its call has been decided.
            if !self.agent.gate.was_asked(&call.id) {
                self.unasked.borrow_mut().insert(call.id.clone(), (call, self.agents_backlog.admit(block)?));
            }
        }
        Ok(())
    }

    /// A call that never reached the gate must have failed.
    fn check_results(&self, message: &Value) {
        for block in frames::blocks(message, "tool_result") {
            let Some((call, _)) = self.unasked.borrow_mut().remove(text(block, "tool_use_id")) else { continue };
            if block["is_error"] == true {
                self.agent.note_unasked(&call, &frames::prose(block));
            } else {
                self.agent.session.failure.set(Error::Ungated(format!("it ran {} without asking", call.name)));
            }
        }
    }

    fn note_result(self: &Rc<Self>, result: &mut Value) {
        self.agent.gate.complete_denials(result);
        let owned = |field| result[field].as_str().map(str::to_owned);
        self.agent.session.log.note(&Event::Result(TurnResult {
            subtype: text(result, "subtype").into(),
            is_error: result["is_error"] == true || result["subtype"] != "success",
            terminal_reason: owned("terminal_reason"),
            total_cost_usd: result["total_cost_usd"].as_f64(),
            usage: result.get("usage").cloned(),
            agent_session: owned("session_id"),
        }));
        self.progress.result.replace(Some(result.clone()));
        self.progress.owes_result.set(false);
        self.close_if_done();
    }

    /// An SDK knows a transcript by its path under the SDK's own configuration directory.
    fn move_to_callers_directory(&self, frame: &mut Value) {
        let request = &self.agent.session.launch.request;
        let usual = request.env.get("HOME").map(|home| Path::new(home).join(AGENT_STATE));
        let callers = request.env.get("CLAUDE_CONFIG_DIR").map(Into::into).or(usual);
        let below = Path::new(text(frame, "filePath")).strip_prefix(request.places.home.join(AGENT_STATE)).ok();
        if let Some(moved) = callers.zip(below).map(|(directory, below)| directory.join(below)) {
            frame["filePath"] = moved.display().to_string().into();
        }
    }

    /// The response to one of the CLI's requests.
    async fn serve(&self, id: &str, mut frame: Value) -> Value {
        if let (true, Some(input)) =
            (frame["request"]["subtype"] == "hook_callback", frame.pointer_mut("/request/input"))
        {
            self.show_our_mode(input, "permission_mode");
        }
        let (request, gate) = (&frame["request"], &self.agent.gate);
        let server_policy = ServerGate { agent: &self.agent, server: text(request, "server_name") };
        match text(request, "subtype") {
            "can_use_tool" => return frames::response(id, Ok(self.can_use_tool(frame["request"].take()).await)),
            "hook_callback" if request["callback_id"] == OWN_HOOK => {
                gate.overhear(&request["input"]);
                let basics =
                    ["session_id", "transcript_path", "cwd"].map(|name| (name, request["input"][name].clone()));
                self.event_basics.replace(Value::from_iter(basics));
                return frames::response(id, Ok(json!({})));
            }
            "mcp_message" => {
                if let Some(refusal) = mcp::refusal(&server_policy, &request["message"]) {
                    return frames::response(id, Ok(json!({"mcp_response": refusal})));
                }
            }
            _ => {}
        }
        let Some(mut response) = self.to_client.request(&frame).await else {
            const GONE: &str = "no client is there to answer";
            // After an error the call would go ahead, unchecked by the client's hook.
            let refusal = json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": GONE}});
            return frames::response(
                id,
                (request["input"]["hook_event_name"] == "PreToolUse").then_some(refusal).ok_or(GONE.into()),
            );
        };
        if request["input"]["hook_event_name"] == "PreToolUse" {
            gate.overhear_client(text(&request["input"], "tool_use_id"), &response["response"]["response"]);
        }
        mcp::hide_tools(&server_policy, response.pointer_mut("/response/response/mcp_response/result"));
        response
    }

    async fn can_use_tool(&self, request: Value) -> Value {
        let (name, gate) = (text(&request, "tool_name").to_owned(), &self.agent.gate);
        let before = gate.mode();
        let call = ToolCall {
            name: name.clone(),
            input: request["input"].clone(),
            id: text(&request, "tool_use_id").into(),
            request,
            ..ToolCall::default()
        };
        let ruling = self.agent.resolve_call(call).await;
        // The CLI enters and leaves plan mode by itself for these two tools, and must be told otherwise.
        if (before == Mode::Plan) != (gate.mode() == Mode::Plan) && !name.ends_with("PlanMode") {
            spawn_local(
                self.ask_cli(&json!({"subtype": "set_permission_mode", "mode": mode_for_cli(gate.mode(), false)})),
            );
        }
        match ruling {
            Ruling::Allow(input) => json!({"behavior": "allow", "updatedInput": input}),
            Ruling::Deny { message, interrupt } => {
                json!({"behavior": "deny", "message": message, "interrupt": interrupt})
            }
            Ruling::Ask { reason, .. } => json!({"behavior": "deny", "message": reason}),
        }
    }
}
