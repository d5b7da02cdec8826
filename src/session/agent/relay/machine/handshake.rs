//! The start of a session. No prompt or request is passed on until the CLI has shown that it will ask the gate.

use super::events::Action;
use super::waiting::ForCli;
use super::{Handshake, OWN_ID_PREFIX, Phase, Queued, Step};
use crate::claude::managed;
use crate::claude::protocol::{ClientMessage, Initialize, Request, Response};
use crate::printing::abridged;

impl Step<'_> {
    pub(super) fn start(&mut self, mut initialize: Initialize, first: Option<ClientMessage>) {
        if let Some(message) = first {
            self.state.inbox.push_back(Queued::Message(message.into(), None));
        }
        if !self.state.settings.has_client {
            self.state.sent_to_client.end();
            if !self.state.settings.keep_open {
                self.state.inbox.push_back(Queued::EndOfInput);
            }
        }
        initialize.ensure_hooks();
        self.send_initialize(initialize, ForCli::Initialize);
        let request = Request::get_settings(&self.state.new_id());
        self.request_from_cli(request, ForCli::Settings);
    }

    /// Leaves in the request what the CLI may have, and adds our hook.
    pub(super) fn send_initialize(&mut self, mut initialize: Initialize, waiter: ForCli) {
        let unknown: Vec<_> = initialize.remove_unknown_fields().iter().map(|name| abridged(name, 80)).collect();
        if !unknown.is_empty() {
            let message = format!("these fields of `initialize` were not passed on: {}", unknown.join(", "));
            self.actions.push(Action::Notice(message));
        }
        if let Some(permission_hooks) = initialize.add_own_hooks() {
            self.state.permission_hooks = permission_hooks;
        }
        let id = initialize.id().to_owned();
        self.await_cli(&id, Action::InitializeCli(initialize), waiter);
    }

    pub(super) fn on_initialized(&mut self, response: Option<Response>) {
        let Phase::Handshake(handshake) = &mut self.state.phase else { return };
        if response.is_none() {
            // If it has ended, its own words on standard error say why.
            return self.fail_handshake();
        }
        handshake.initialized = response;
        self.finish_handshake();
    }

    pub(super) fn on_settings(&mut self, response: Option<Response>) {
        let Phase::Handshake(handshake) = &mut self.state.phase else { return };
        let settings = response.and_then(|response| response.reply().ok());
        handshake.has_managed_settings = Some(settings.is_some_and(|settings| managed::are_loaded(&settings)));
        self.finish_handshake();
    }

    /// Does nothing until both responses are there.
    fn finish_handshake(&mut self) {
        let Phase::Handshake(Handshake { initialized, has_managed_settings: Some(has_managed_settings) }) =
            &mut self.state.phase
        else {
            return;
        };
        let Some(mut response) = initialized.take() else { return };
        if let Err(problem) = check(&response, *has_managed_settings) {
            self.actions.push(Action::FailUngated(problem));
            return self.fail_handshake();
        }
        self.actions.push(Action::Confirm { cli_version: response.cli_version().map(str::to_owned) });
        if !response.id.starts_with(OWN_ID_PREFIX) {
            response.complete_initialize(self.gate.mode(), &self.state.settings.confirmations);
            self.actions.push(Action::AnswerClient { response, share: None });
        }
        // The gate's effects come before these actions, so the inbox must wait until the confirmation is in the log.
        self.flush(None);
    }

    fn fail_handshake(&mut self) {
        self.state.phase = Phase::Failed;
        self.state.inbox.clear();
    }
}

fn check(initialized: &Response, has_managed_settings: bool) -> Result<(), String> {
    if let Err(error) = initialized.reply() {
        return Err(format!("it refused to start: {error}"));
    }
    if initialized.refuses_hooks() {
        return Err("it did not take the gate's hook".into());
    }
    if !has_managed_settings {
        return Err("it has not loaded the managed settings".into());
    }
    Ok(())
}
