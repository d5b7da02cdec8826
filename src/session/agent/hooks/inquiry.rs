//! Overhears the hooks that the CLI puts to the model: those of the types `prompt` and `agent`.
//!
//! The CLI tells nobody how one ended, so the relay reads the exchange, to record a refusal or a failure.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Request, Response};

use super::super::gate::{Ruling, ToolCall};
use super::super::{Agent, model};
use super::{command, run};
use crate::claude::hook_handler::{ModelHook, Work};
use crate::claude::hooks::Hook;
use crate::claude::model_api::{HookRequest, ModelReply};
use crate::claude::providers::Route;
use crate::engine::Verdict;
use crate::printing::abridged;
use crate::proxy::collect;
use crate::proxy::model::Refusal;
use crate::wire::lines::LONGEST_LINE;

const LONGEST_READING: usize = 100_000;
const MOST_READINGS: usize = 256;

/// What hooks' agents were told of their calls, by the calls' ids. Each request repeats the earlier ones.
#[derive(Default)]
pub struct Readings(RefCell<HashMap<String, String>>);

/// A request to the model that is a hook's.
pub struct Inquiry {
    number: usize,
    hook: Rc<Hook>,
    request: HookRequest,
}

impl Inquiry {
    pub fn of(agent: &Agent, body: &[u8]) -> Option<Self> {
        let all = agent.hooks.all.borrow();
        all.iter().find(|hook| hook.is_native())?;
        let request = HookRequest::parse(body)?;
        let is_its = |hook: &Rc<Hook>| {
            let Work::Model(ModelHook { prompt, .. }) = &hook.handler.work else { return false };
            hook.is_native()
                && request.input.event.name == hook.event
                && prompt.split("$ARGUMENTS").all(|piece| request.prompt.contains(piece.replace("\\$", "$").trim()))
        };
        let number = all.iter().position(is_its)?;
        Some(Self { number, hook: all[number].clone(), request })
    }

    pub async fn relay(
        mut self,
        agent: &Agent,
        route: &Route,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Refusal> {
        self.tell_gate(agent, false);
        let exchanged = self.exchange(agent, route, request).await;
        self.tell_gate(agent, !matches!(exchanged, Ok((_, true))));
        exchanged.map(|(response, _)| response)
    }

    /// In a terminal the gate waits for a call's hooks.
    fn tell_gate(&self, agent: &Agent, has_ended: bool) {
        if run::BEFORE_DECISION.contains(&self.hook.event.as_str()) {
            agent.gate.hooks_of(&self.request.input.event.tool_use_id, |hooks| {
                hooks.inquiries.insert(self.number, has_ended)
            });
        }
    }

    /// Returns the model's response, and whether the hook's agent goes on after it.
    async fn exchange(
        &mut self,
        agent: &Agent,
        route: &Route,
        mut request: Request<Bytes>,
    ) -> Result<(Response<Bytes>, bool), Refusal> {
        if self.make_readings(agent).await {
            *request.body_mut() = self.request.body.to_string().into();
            request.headers_mut().remove(CONTENT_LENGTH);
        }
        let response = model::forward(agent, route, request).await.inspect_err(|refusal| {
            if refusal.lasting {
                run::blocked(agent, &self.hook, &self.request.input, &refusal.message);
            }
        })?;
        let (head, body) = response.into_parts();
        let body = collect(body, "the reply to a hook", LONGEST_LINE).await.map_err(Refusal::passing)?;
        let reply = ModelReply::parse(&body);
        let verdict = reply.hook_verdict();
        let goes_on = verdict.is_none() && reply.calls_a_tool();
        match verdict {
            _ if !head.status.is_success() => {
                run::note(agent, &self.hook, &format!("failed: the API answered {}", head.status))
            }
            Some(verdict) if !verdict.is_ok => {
                run::note_refusal(agent, &self.hook, &self.request.input, &verdict.reason)
            }
            Some(_) if self.hook.handler.runs_once => {
                agent.hooks.scopes.borrow_mut().spent.insert(self.number);
            }
            None if !goes_on => run::note(agent, &self.hook, "failed: the model gave no verdict"),
            _ => {}
        }
        Ok((Response::from_parts(head, body), goes_on))
    }

    /// A hook's agent may read without a question, but the rule that sends every call to the gate makes the CLI turn
    /// those calls down. So the gate decides them here, and their results are put in. Returns whether there were any.
    async fn make_readings(&mut self, agent: &Agent) -> bool {
        let cwd = self.request.input.event.cwd.clone().unwrap_or_else(|| agent.session.places().cwd.clone());
        let mut has_any = false;
        for call in self.request.turned_down_calls() {
            if let Some(reading) = reading(agent, &call, &cwd).await {
                self.request.replace_result(&call.id, &reading);
                has_any = true;
            }
        }
        has_any
    }
}

/// The result of a call that only reads, if the policy simply allows it.
async fn reading(agent: &Agent, call: &ToolCall, cwd: &Path) -> Option<String> {
    if let Some(known) = agent.hooks.readings.0.borrow().get(&call.id) {
        return Some(known.clone());
    }
    let path = agent.gate.locate(&agent.session, call.file_path().unwrap_or_default()).display().to_string();
    let argv = match call.name.as_str() {
        "Read" => ["cat", "-n", &path],
        "Bash" => ["bash", "-c", call.command()],
        _ => return None,
    };
    if agent.only_reads(call) != Verdict::Allow || !matches!(agent.resolve_call(call.clone()).await, Ruling::Allow(_)) {
        return None;
    }
    let printed = command::look(agent, argv, cwd).await.unwrap_or_else(|error| error.to_string());
    let mut readings = agent.hooks.readings.0.borrow_mut();
    if readings.len() == MOST_READINGS {
        readings.clear();
    }
    Some(readings.entry(call.id.clone()).or_insert(abridged(&printed, LONGEST_READING)).clone())
}
