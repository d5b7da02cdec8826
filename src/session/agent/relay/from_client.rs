//! What the client sends: the handshake, prompts and replies.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{BufReader, Stdin};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::super::super::Error;
use super::super::gate::{Ruling, ToolCall};
use super::backlog::Share;
use super::{OURS, Relay, next_frame};
use crate::audit::NoticeKind;
use crate::claude::frames::{self, text};
use crate::claude::managed;
use crate::engine::Verdict;
use crate::printing::abridged;
use crate::rule::agent_paths::{is_js_space, screenshot_twin};

/// A prompt with more mentions than this has none expanded.
const MOST_MENTIONS: usize = 256;
const PATH_MAX: usize = libc::PATH_MAX as usize;

impl Relay {
    pub(super) async fn read_client(self: Rc<Self>, mut stream: BufReader<Stdin>) {
        loop {
            match next_frame(&mut stream, "the client").await {
                // The CLI may need an answer to finish its handshake, so these do not queue.
                Ok(Some(frame)) if frame["type"] == "control_response" => self.to_client.deliver(frame),
                Ok(Some(frame)) => match self.clients_backlog.admit(&frame) {
                    Ok(share) => drop(self.inbox.send((frame, Some(share)))),
                    Err(error) => return self.agent.session.failure.set(error),
                },
                Ok(None) => break,
                Err(error) => return self.agent.session.failure.set(error),
            }
            self.to_cli.flushed().await;
            // A fast client is held back, unless its answer is needed and can only come by reading on.
            while self.clients_backlog.is_full() && !self.to_client.awaits_reply() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        self.to_client.give_up();
        let _ = self.inbox.send((Value::Null, None));
    }

    /// Shakes hands, and then handles the inbox. A null there is the end of the input.
    pub(super) async fn work_through(
        self: Rc<Self>,
        initialize: Value,
        mut inbox: mpsc::UnboundedReceiver<(Value, Option<Share>)>,
    ) {
        if !self.shake_hands(initialize).await {
            return;
        }
        while let Some((frame, share)) = inbox.recv().await {
            match text(&frame, "type") {
                "user" => self.prompt(frame).await,
                "control_request" => {
                    let (relay, id) = (self.clone(), text(&frame, "request_id").to_owned());
                    let reply = self.handle(&id, frame["request"].clone());
                    spawn_local(async move {
                        relay.to_client.send_line(reply.await);
                        relay.to_client.keep_until_written(share);
                    });
                }
                "control_cancel_request" if text(&frame, "request_id").starts_with(OURS) => {}
                "control_cancel_request" | "keep_alive" => self.to_cli.send_line(frame),
                _ if frame.is_null() => {
                    self.progress.input_ended.set(true);
                    self.close_if_done();
                }
                other => self.agent.session.log.notice(
                    NoticeKind::Protocol,
                    format!("a message of type `{}` was not passed on", abridged(other, 80)),
                ),
            }
            // Otherwise the whole inbox would be held a second time, as text.
            self.to_cli.flushed().await;
        }
    }

    async fn shake_hands(self: &Rc<Self>, mut initialize: Value) -> bool {
        let (session, id) = (&self.agent.session, text(&initialize, "request_id").to_owned());
        if !initialize["request"]["hooks"].is_object() {
            initialize["request"]["hooks"] = json!({});
        }
        self.prepare_initialize(&mut initialize["request"]);
        let (response, settings) =
            (self.to_cli.request(&initialize), self.ask_cli(&json!({"subtype": "get_settings"})));
        // If it has ended, its own words on standard error say why.
        let Some(mut response) = response.await else { return false };
        let problem = match (frames::reply(&response), settings.await) {
            (Err(error), _) => Some(format!("it refused to start: {error}")),
            (Ok(reply), _) if reply["hooks_applied"] == false => Some("it did not take the gate's hook".into()),
            (_, Ok(settings)) if managed::are_loaded(&settings) => None,
            _ => Some("it has not loaded the managed settings".into()),
        };
        if let Some(problem) = problem {
            session.failure.set(Error::Ungated(problem));
            return false;
        }
        self.agent.confirm(&response["response"]["response"]["claude_code_version"]);
        if !id.starts_with(OURS) {
            self.finish_initialize(&mut response["response"]["response"]);
            self.to_client.send_line(response);
        }
        true
    }

    async fn prompt(&self, mut frame: Value) {
        let prompt = frames::prose(&frame["message"]);
        self.agent.gate.hear_prompt(&prompt);
        if frame["client_composed"] != true && !self.may_expand(&prompt).await {
            frame["client_composed"] = true.into();
        }
        self.progress.owes_result.set(self.progress.owes_result.get() || frame["shouldQuery"] != false);
        self.to_cli.send_line(frame);
    }

    /// The CLI would send the model any file that a prompt names with `@`, so each is decided as a `Read`.
    async fn may_expand(&self, prompt: &str) -> bool {
        let (agent, mentions) = (&self.agent, frames::mentions(prompt, MOST_MENTIONS));
        let refuse = |cause: &str| {
            let message = format!("the `@` mentions in a prompt were not expanded, because {cause}");
            agent.session.log.notice(NoticeKind::Policy, message);
            false
        };
        let Some(mentions) = mentions else {
            return refuse(&format!("there are more than {MOST_MENTIONS}. Name fewer files"));
        };
        let exists =
            |path: &Path| path.as_os_str().len() < PATH_MAX && (agent.cli.sandbox.exists(path) || path.exists());
        let mut may = true;
        for path in mentions.into_iter().map(|name| agent.gate.locate(&agent.session, name)) {
            // The CLI may or may not trim it once more, so there is no telling which file it means.
            may &= !path.to_string_lossy().ends_with(is_js_space);
            let call = ToolCall {
                name: "Read".into(),
                input: json!({"file_path": path}),
                id: "prompt".into(),
                ..ToolCall::default()
            };
            if exists(&path) || screenshot_twin(&path).is_some_and(|twin| exists(&twin)) {
                let needs_person = agent.preview(&call.name, &call.input).verdict == Verdict::Ask;
                may &= !needs_person && matches!(agent.resolve_call(call).await, Ruling::Allow(_));
            }
        }
        may || refuse("the policy does not simply allow reading each file")
    }
}
