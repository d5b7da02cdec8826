//! Puts the policy's questions to the client: to its `PermissionRequest` callbacks, and then to its `canUseTool`.

use std::rc::Rc;

use serde_json::{Value, json};
use tokio::task::spawn_local;

use super::super::super::approvals::{Answer, Question};
use super::Relay;
use crate::audit::Decider;
use crate::authority::Choice;
use crate::claude::frames::{self, items, text};
use crate::claude::managed::merge;
use crate::claude::{hooks, requests};
use crate::policy::{Approver, word};

impl Relay {
    pub(super) async fn answer_questions(self: Rc<Self>) {
        let mut approvals = self.agent.session.approvals.open(Approver::Client);
        while let Some((question, mut reply)) = approvals.recv().await {
            let relay = self.clone();
            spawn_local(async move {
                let details = tokio::select! { details = relay.ask_client(&question) => details?, () = reply.closed() => return None };
                let choice = if details["behavior"] == "allow" { Choice::Allow } else { Choice::Deny };
                reply.send(Answer { details, ..Answer::new(choice, Decider::Client) }).ok()
            });
        }
    }

    /// The client's `PermissionResult`, or `None` if it cannot answer.
    async fn ask_client(&self, question: &Question) -> Option<Value> {
        let tool_use_id = question
            .request
            .get("tool_use_id")
            .cloned()
            .unwrap_or_else(|| self.own_request(&Value::Null)["request_id"].take());
        let matchers = self.permission_hooks.borrow().clone();
        for callback in matchers
            .iter()
            .filter(|matcher| hooks::matches(text(matcher, "matcher"), &question.tool_name) == Some(true))
            .flat_map(|matcher| items(matcher, "hookCallbackIds"))
        {
            let mut input = self.event_basics.borrow().clone();
            merge(
                &mut input,
                json!({"hook_event_name": "PermissionRequest", "tool_name": question.tool_name, "tool_input": question.input, "permission_mode": word(&self.agent.gate.mode())}),
            );
            let request = json!({"subtype": "hook_callback", "callback_id": callback, "tool_use_id": tool_use_id, "input": input});
            let output = frames::reply(&self.to_client.request(&self.own_request(&request)).await?).unwrap_or_default();
            if let Some(decision) =
                output["hookSpecificOutput"].get("decision").filter(|decision| decision["behavior"].is_string())
            {
                return Some(decision.clone());
            }
        }
        self.client_options.invocation.client_answers.then_some(())?;
        let mut request = question.request.clone();
        // What the CLI says of why it asks is about our catch-all rule.
        ["decision_reason_type", "matched_ask_rule", "suppress_always_allow_rule"]
            .into_iter()
            .for_each(|field| drop(frames::remove(&mut request, field)));
        frames::remove(&mut request, "input");
        merge(
            &mut request,
            json!({"subtype": "can_use_tool", "tool_name": question.tool_name, "input": question.input, "tool_use_id": tool_use_id, "decision_reason": question.reason}),
        );
        request["permission_suggestions"] = requests::suggestions(&question.tool_name, &question.input);
        let reply = frames::reply(&self.to_client.request(&self.own_request(&request)).await?);
        Some(reply.unwrap_or_else(
            |error| json!({"behavior": "deny", "message": format!("The permission request failed: {error}")}),
        ))
    }
}
