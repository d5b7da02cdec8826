//! What the client sends: prompts, requests and responses.

use super::events::Action;
use super::waiting::Origin;
use super::{OWN_ID_PREFIX, Phase, Queued, Step};
use crate::claude::protocol::{ClientMessage, Prompt, Size};
use crate::printing::abridged;
use crate::session::Error;
use crate::session::agent::relay::backlog::Share;

impl Step<'_> {
    pub(super) fn on_client_message(&mut self, message: ClientMessage, size: Size) -> Result<(), Error> {
        // The CLI may need an answer to finish its handshake, so these do not queue.
        if let ClientMessage::Response(response) = message {
            if let Some(waiter) = self.state.sent_to_client.remove(&response.id) {
                self.on_client_response(waiter, Some(response));
            }
            return Ok(());
        }
        let share = self.state.clients_backlog.admit(size)?;
        self.enqueue(Queued::Message(message.into(), Some(share)));
        Ok(())
    }

    pub(super) fn on_client_end(&mut self) {
        for waiter in self.state.sent_to_client.end() {
            self.on_client_response(waiter, None);
        }
        self.enqueue(Queued::EndOfInput);
    }

    fn enqueue(&mut self, queued: Queued) {
        if !matches!(self.state.phase, Phase::Failed) {
            self.state.inbox.push_back(queued);
        }
    }

    /// Handles the next message, if it is time for one.
    pub(super) fn take_from_inbox(&mut self) {
        if !matches!(self.state.phase, Phase::Ready) {
            return;
        }
        match self.state.inbox.pop_front() {
            Some(Queued::Message(message, share)) => self.pass_on(*message, share),
            Some(Queued::EndOfInput) => {
                self.state.progress.input_ended = true;
                self.close_if_done();
                self.flush(None);
            }
            None => {}
        }
    }

    fn pass_on(&mut self, message: ClientMessage, mut share: Option<Share>) {
        match message {
            ClientMessage::Prompt(prompt) => return self.on_prompt(prompt, share),
            ClientMessage::Request(request) => self.on_control_request(request, Origin::Client(share.take())),
            ClientMessage::Cancel { id, .. } if id.starts_with(OWN_ID_PREFIX) => {}
            ClientMessage::Cancel { frame, .. } | ClientMessage::Inert(frame) => {
                self.actions.push(Action::SendToCli(frame));
            }
            // Only as the first message of all, when nothing has been asked.
            ClientMessage::Response(_) => self.refuse_message("control_response"),
            ClientMessage::Unknown { kind } => self.refuse_message(&kind),
        }
        self.flush(share);
    }

    fn refuse_message(&mut self, kind: &str) {
        self.actions.push(Action::Notice(format!("a message of type `{}` was not passed on", abridged(kind, 80))));
    }

    fn on_prompt(&mut self, prompt: Prompt, share: Option<Share>) {
        let text = prompt.text();
        self.gate.note_prompt(&text);
        if prompt.expands_mentions() {
            self.state.phase = Phase::CheckingMentions { prompt, share };
            self.actions.push(Action::CheckMentions(text));
        } else {
            self.send_prompt(prompt, share);
        }
    }

    pub(super) fn on_mentions_checked(&mut self, may_expand: bool) {
        match std::mem::replace(&mut self.state.phase, Phase::Failed) {
            Phase::CheckingMentions { mut prompt, share } => {
                if !may_expand {
                    prompt.keep_mentions_unexpanded();
                }
                self.send_prompt(prompt, share);
            }
            other => self.state.phase = other,
        }
    }

    fn send_prompt(&mut self, prompt: Prompt, share: Option<Share>) {
        if prompt.starts_turn() {
            self.state.progress.owes_result = true;
        }
        self.actions.push(Action::SendToCli(prompt.into_frame()));
        self.flush(share);
    }

    pub(super) fn flush(&mut self, share: Option<Share>) {
        self.state.phase = Phase::Flushing { _share: share };
        self.actions.push(Action::FlushCli);
    }

    pub(super) fn on_cli_flushed(&mut self) {
        if matches!(self.state.phase, Phase::Flushing { .. }) {
            self.state.phase = Phase::Ready;
        }
    }
}
