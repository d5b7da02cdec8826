//! Puts the policy's questions to the client: to its `PermissionRequest` callbacks, and then to its `canUseTool`.

use std::collections::VecDeque;

use serde_json::Value;

use super::Step;
use super::events::Action;
use super::waiting::{ForClient, OpenQuestion, TaskId};
use crate::audit::Decider;
use crate::authority::Choice;
use crate::claude::hooks;
use crate::claude::protocol::{PermissionQuestion, PermissionResult, Response};
use crate::session::approvals::{Answer, Question};

impl Step<'_> {
    pub(super) fn open_question(&mut self, task: TaskId, question: Question) {
        let Question { tool_name, input, reason, request, .. } = question;
        let question = PermissionQuestion::new(tool_name, input, reason, request, || self.state.new_id());
        let mut callbacks = VecDeque::new();
        for hook in &self.state.permission_hooks {
            if hooks::matches(&hook.matcher, &question.tool_name) == Some(true) {
                callbacks.extend(hook.callback_ids.iter().cloned());
            }
        }
        self.call_next_callback(OpenQuestion { task, question, callbacks });
    }

    pub(super) fn withdraw_question(&mut self, withdrawn: TaskId) {
        let id = self.state.sent_to_client.find_id(|waiter| match waiter {
            ForClient::PermissionHook(open) => open.task == withdrawn,
            ForClient::CanUseTool(task) => *task == withdrawn,
            ForClient::Cli { .. } => false,
        });
        if let Some(id) = id {
            self.cancel_at_client(&id);
        }
    }

    fn call_next_callback(&mut self, mut open: OpenQuestion) {
        if let Some(callback) = open.callbacks.pop_front() {
            let id = self.state.new_id();
            let request = open.question.to_hook_callback(&id, &callback, &self.state.hook_basics, self.gate.mode());
            self.request_from_client(request, ForClient::PermissionHook(open.into()));
        } else if self.state.settings.client_answers {
            let request = open.question.into_can_use_tool(&self.state.new_id());
            self.request_from_client(request, ForClient::CanUseTool(open.task));
        } else {
            self.leave_to_next_approver(open.task);
        }
    }

    pub(super) fn on_permission_hook_response(&mut self, open: OpenQuestion, response: Option<Response>) {
        let Some(response) = response else { return self.leave_to_next_approver(open.task) };
        match PermissionResult::in_hook_response(&response) {
            Some(result) => self.answer_question(open.task, result),
            None => self.call_next_callback(open),
        }
    }

    pub(super) fn on_can_use_tool_response(&mut self, task: TaskId, response: Option<Response>) {
        let Some(response) = response else { return self.leave_to_next_approver(task) };
        let result = match response.reply() {
            Ok(result) => result,
            Err(error) => PermissionResult::denial(&format!("The permission request failed: {error}"), None),
        };
        self.answer_question(task, result);
    }

    fn answer_question(&mut self, task: TaskId, details: Value) {
        let choice = if PermissionResult::is_approval(&details) { Choice::Allow } else { Choice::Deny };
        let answer = Answer { details, ..Answer::new(choice, Decider::Client) };
        self.actions.push(Action::AnswerQuestion { task, answer: Some(answer) });
    }

    fn leave_to_next_approver(&mut self, task: TaskId) {
        self.actions.push(Action::AnswerQuestion { task, answer: None });
    }
}
