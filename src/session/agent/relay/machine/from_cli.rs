//! What the agent CLI sends: its messages, and its requests to the gate and the client.

use serde_json::{Value, json};

use super::Step;
use super::events::Action;
use super::waiting::{ForCli, ForClient, ForGate};
use crate::claude::protocol::{
    CliMessage, CliRequest, CliRequestKind, HookDecision, Message, PermissionResult, Request, RequestForClient,
    Response, ResultMessage, ToolResult, ToolUse, hook_output,
};
use crate::policy::Mode;
use crate::session::Error;
use crate::session::agent::cli::mode_for_cli;
use crate::session::agent::gate::Ruling;
use crate::session::agent::relay::backlog::Share;

impl Step<'_> {
    pub(super) fn on_cli_message(&mut self, message: CliMessage) -> Result<(), Error> {
        match message {
            CliMessage::Response(response) => {
                if let Some(waiter) = self.state.sent_to_cli.remove(&response.id) {
                    self.on_cli_response(waiter, Some(response));
                }
            }
            CliMessage::Cancel { id } => self.on_cli_cancel(&id),
            CliMessage::Request(request) => self.on_cli_request(*request)?,
            CliMessage::Assistant { tool_uses, reply, message } => {
                let progress = &mut self.state.progress;
                if reply.is_some() && reply != progress.latest_reply {
                    progress.latest_reply = reply;
                    progress.turns += 1;
                }
                self.note_tool_uses(tool_uses)?;
                self.print(message);
            }
            CliMessage::User { tool_results, message } => {
                self.check_tool_results(tool_results);
                self.print(message);
            }
            CliMessage::Result(result) => self.on_result(result),
            CliMessage::TranscriptMirror { path, mut message } => {
                message.show_transcript_path(&self.state.settings.for_client(&path));
                self.print(message);
            }
            CliMessage::System { session_id, is_working, mut message } => {
                if let Some(is_working) = is_working {
                    self.state.progress.is_working = is_working;
                    self.close_if_done();
                }
                self.state.hook_basics.set_session_id(session_id);
                message.show_mode(self.gate.mode());
                self.state.progress.has_begun |= message.is_system("init");
                // Our settings cause this one, and a program expects `init` first.
                if self.state.progress.has_begun || !message.is_system("ui_invalidate") {
                    self.print(message);
                }
            }
            CliMessage::Other(message) => self.print(message),
        }
        Ok(())
    }

    pub(super) fn on_cli_end(&mut self) {
        for waiter in self.state.sent_to_cli.end() {
            self.on_cli_response(waiter, None);
        }
    }

    fn print(&mut self, message: Message) {
        // We always ask for the session's state. A client gets it only if it asked too.
        if !message.is_host_only || self.state.settings.client_reads_state {
            self.actions.push(Action::Print(message));
        }
    }

    fn note_tool_uses(&mut self, tool_uses: Vec<ToolUse>) -> Result<(), Error> {
        for ToolUse { call, size } in tool_uses {
            // A subagent's message may be passed on after its call has been decided.
            if !self.gate.was_asked(&call.id) {
                let share = self.state.clis_backlog.admit(size)?;
                self.state.unasked.insert(call.id.clone(), (call, share));
            }
        }
        Ok(())
    }

    /// A call that never reached the gate must have failed.
    fn check_tool_results(&mut self, tool_results: Vec<ToolResult>) {
        for result in tool_results {
            let Some((call, _)) = self.state.unasked.remove(&result.tool_use_id) else { continue };
            self.actions.push(match result.error {
                Some(error) => Action::LogUnasked { call: call.into(), error },
                None => Action::FailUngated(format!("it ran {} without asking", call.name)),
            });
        }
    }

    fn on_result(&mut self, mut result: ResultMessage) {
        result.add_denials(self.gate.take_denials());
        self.actions.push(Action::LogResult(result.to_record(std::mem::take(&mut self.state.progress.turns))));
        self.state.progress.owes_result = false;
        self.close_if_done();
        self.print(result.message.clone());
        self.state.last_result = Some(result);
    }

    fn on_cli_request(&mut self, CliRequest { id, size, kind }: CliRequest) -> Result<(), Error> {
        if let CliRequestKind::CanUseTool(call) = &kind {
            self.state.unasked.remove(&call.id);
            self.gate.mark_asked(&call.id);
        }
        let share = self.state.clis_backlog.admit(size)?;
        match kind {
            CliRequestKind::CanUseTool(call) => {
                let was_in_plan = self.gate.mode() == Mode::Plan;
                let waiter = ForGate::Cli { id, tool_name: call.name.clone(), was_in_plan, share };
                self.request_from_gate(call, waiter);
            }
            CliRequestKind::OwnHook(event, basics) => {
                self.gate.note_hook_event(&event);
                self.state.hook_basics = basics;
                let output =
                    if event.name == "PreToolUse" { hook_output(HookDecision::Ask, "", None) } else { json!({}) };
                self.answer_cli(Response::new(&id, Ok(output)), share);
            }
            CliRequestKind::McpMessage(request) => self.actions.push(Action::CheckMcpMessage { request, share }),
            CliRequestKind::Other(request) => self.forward_to_client(request, share),
        }
        Ok(())
    }

    /// The CLI can cancel its own requests only.
    fn on_cli_cancel(&mut self, cancelled: &str) {
        if matches!(self.state.sent_to_client.get(cancelled), Some(ForClient::Cli { .. })) {
            self.cancel_at_client(cancelled);
        }
        self.state.sent_to_gate.retain(|task, waiter| {
            let is_cancelled = matches!(waiter, ForGate::Cli { id, .. } if id == cancelled);
            if is_cancelled {
                self.actions.push(Action::AbortDecision(*task));
            }
            !is_cancelled
        });
    }

    fn answer_cli(&mut self, response: Response, share: Share) {
        self.actions.push(Action::AnswerCli { response, server: None, share });
    }

    /// The CLI enters and leaves plan mode by itself for the two tools of that name, and must be told otherwise.
    pub(super) fn tell_cli_of_plan_mode(&mut self, tool_name: &str, was_in_plan: bool) {
        let mode = self.gate.mode();
        if was_in_plan != (mode == Mode::Plan) && !tool_name.ends_with("PlanMode") {
            let request = Request::set_permission_mode(&self.state.new_id(), mode_for_cli(mode, false));
            self.request_from_cli(request, ForCli::Nothing);
        }
    }

    pub(super) fn answer_can_use_tool(&mut self, id: &str, ruling: Ruling, share: Share) {
        let result = match ruling {
            Ruling::Allow(input) => PermissionResult::approval(input),
            Ruling::Deny { message, interrupt } => PermissionResult::denial(&message, Some(interrupt)),
            Ruling::Ask { reason, .. } => PermissionResult::denial(&reason, None),
        };
        self.answer_cli(Response::new(id, Ok(result)), share);
    }

    pub(super) fn on_mcp_message_checked(&mut self, request: RequestForClient, share: Share, refusal: Option<Value>) {
        match refusal {
            Some(refusal) => self.answer_cli(Response::for_mcp_message(&request.id, refusal), share),
            None => self.forward_to_client(request, share),
        }
    }

    fn forward_to_client(&mut self, mut request: RequestForClient, share: Share) {
        request.show_mode(self.gate.mode());
        request.show_transcripts(|path| self.state.settings.for_client(path));
        let RequestForClient { id, server, guarded_call, frame, .. } = request;
        let waiter = ForClient::Cli { id: id.clone(), server, guarded_call, share };
        self.request_from_client(Request { id, frame }, waiter);
    }

    pub(super) fn return_clients_response(
        &mut self,
        response: Response,
        server: String,
        guarded_call: Option<String>,
        share: Share,
    ) {
        if let Some(call) = guarded_call {
            self.gate.note_hook_decision(&call, HookDecision::parse(response.payload()));
        }
        self.actions.push(Action::AnswerCli { response, server: Some(server), share });
    }

    pub(super) fn answer_for_absent_client(&mut self, id: &str, guards_call: bool, share: Share) {
        const GONE: &str = "no client is there to answer";
        // After an error the call would go ahead, unchecked by the client's hook.
        let reply = if guards_call { Ok(hook_output(HookDecision::Deny, GONE, None)) } else { Err(GONE.into()) };
        self.answer_cli(Response::new(id, reply), share);
    }
}
