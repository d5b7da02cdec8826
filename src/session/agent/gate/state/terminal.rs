//! The calls that the terminal UI has been told to go on with, and its user's answers about them.

use super::GateState;
use crate::audit::{self, Decider, Event, Outcome};
use crate::claude::protocol::ToolCall;
use crate::wire::json::weight;

impl GateState {
    pub fn hand_to_terminal(&mut self, record: &audit::Decision, call: &ToolCall) {
        self.terminal_calls.push((record.clone(), call.input.clone()), 2 * weight(&call.input));
    }

    /// The UI shows a prompt, whose event does not give the call's id. Returns that, if the gate has asked for the prompt.
    ///
    /// The UI also asks about some calls that the gate has allowed. Its user then has the last word, so that is logged.
    pub fn note_own_prompt(&mut self, call: &ToolCall) -> Option<String> {
        let is_it = |(record, input): &(audit::Decision, _)| record.tool_name == call.name && *input == call.input;
        let (mut record, _) = self.terminal_calls.take_newest(is_it)?;
        let id = (record.decision == Outcome::Ask).then(|| record.tool_use_id.clone());
        if id.is_none() {
            record.decision = Outcome::Ask;
            record.decided_by = Decider::Agent;
            record.approver = None;
            record.reason = "Claude Code asks its user about this call, although it was allowed.".into();
            record.rule = None;
            record.source = None;
            self.log(Event::Decision(record.clone().into()));
        }
        self.hand_to_terminal(&record, call);
        id
    }

    /// The id of each call that waits for the user's answer, and that of its subagent.
    pub fn open_terminal_questions(&self) -> Vec<(String, Option<String>)> {
        let asked = self.terminal_calls.iter().filter(|(record, _)| record.decision == Outcome::Ask);
        asked.map(|(record, _)| (record.tool_use_id.clone(), record.agent_id.clone())).collect()
    }

    fn take_question(&mut self, is_it: impl Fn(&audit::Decision) -> bool) -> Option<audit::Decision> {
        let (record, _) = self.terminal_calls.take(|(record, _)| record.decision == Outcome::Ask && is_it(record))?;
        Some(audit::Decision { decided_by: Decider::Terminal, ..record })
    }

    pub fn log_terminal_approval(&mut self, is_it: impl Fn(&audit::Decision) -> bool) {
        if let Some(record) = self.take_question(is_it) {
            self.log(Event::Decision(audit::Decision { decision: Outcome::Allow, ..record }.into()));
        }
    }

    pub fn log_terminal_refusal(&mut self, id: &str) {
        if let Some(record) = self.take_question(|record| record.tool_use_id == id) {
            let reason = format!("{} It was refused.", record.reason);
            self.log_denial(audit::Decision { decision: Outcome::Deny, reason, ..record });
        }
    }
}
