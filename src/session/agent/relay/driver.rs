//! Feeds the relay's state machine with events, and performs its actions.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::io::{AsyncBufRead, BufReader, Stdin};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, spawn_local};

use super::input::next_frame;
use super::machine::{Action, Event, Machine, TaskId};
use super::mentions;
use super::printer::Printer;
use super::wire::Wire;
use crate::audit::{self, NoticeKind};
use crate::claude::protocol::{CliMessage, ClientMessage, Message, Prompt, Reply, Size};
use crate::mcp;
use crate::policy::Approver;
use crate::session::Error;
use crate::session::agent::Agent;
use crate::session::agent::servers::ServerGate;
use crate::session::approvals::{Answer, Question};
use crate::session::ids::random_uuid;
use crate::session::lifetime::Ending;

const POLL_EVERY: Duration = Duration::from_millis(10);
/// How many times a request from the daemon looks whether the CLI has started.
const MOST_POLLS: usize = 3000;

pub struct Relay {
    agent: Rc<Agent>,
    machine: RefCell<Machine>,
    printer: RefCell<Printer>,
    to_cli: Wire,
    to_client: Wire,
    /// The calls that are with the gate.
    decisions: RefCell<HashMap<TaskId, AbortHandle>>,
    /// Who waits for each open question, and for each of the daemon's requests.
    questions: RefCell<HashMap<TaskId, oneshot::Sender<Answer>>>,
    daemons_requests: RefCell<HashMap<TaskId, oneshot::Sender<Reply>>>,
}

impl Relay {
    pub(super) fn new(agent: Rc<Agent>, machine: Machine, printer: Printer, to_cli: Wire, to_client: Wire) -> Self {
        Self {
            agent,
            machine: machine.into(),
            printer: printer.into(),
            to_cli,
            to_client,
            decisions: RefCell::default(),
            questions: RefCell::default(),
            daemons_requests: RefCell::default(),
        }
    }

    /// Takes a prompt from the daemon.
    pub fn submit(self: &Rc<Self>, prompt: &str) -> Result<(), String> {
        if !self.machine.borrow().takes_prompts() {
            return Err("the agent has finished".into());
        }
        let prompt = Prompt::new(prompt);
        let size = prompt.size();
        self.try_report(Event::FromClient(ClientMessage::Prompt(prompt), size)).map_err(|error| error.to_string())
    }

    /// Carries out a request from the daemon.
    pub async fn control(self: Rc<Self>, request: Value) -> Reply {
        for _ in 0..MOST_POLLS {
            if self.agent.confirmed.get() {
                let task = self.machine.borrow_mut().new_task();
                let (sender, reply) = oneshot::channel();
                self.daemons_requests.borrow_mut().insert(task, sender);
                self.report(Event::DaemonRequest { task, request });
                return reply.await.unwrap_or_else(|_| Err("Claude Code has ended".into()));
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
        Err("the agent has not started yet".into())
    }

    pub(super) async fn read_cli(self: Rc<Self>, stream: impl AsyncBufRead + Unpin) {
        if let Err(error) = self.report_clis_messages(stream).await {
            self.agent.session.failure.set(error);
        }
        self.report(Event::CliEnded);
    }

    async fn report_clis_messages(self: &Rc<Self>, mut stream: impl AsyncBufRead + Unpin) -> Result<(), Error> {
        let mut client_reads = true;
        while let Some(frame) = next_frame(&mut stream, "Claude Code").await? {
            let message = CliMessage::parse(frame);
            if let CliMessage::User { tool_results, .. } = &message {
                for result in tool_results {
                    let session = &self.agent.session;
                    session.effects.end_call(&session.log, &result.tool_use_id, result.error.as_deref(), None);
                    session.end_grants_of_call(&result.tool_use_id);
                }
            }
            self.try_report(Event::FromCli(message))?;
            if client_reads && !self.to_client.flushed().await {
                client_reads = false;
                self.agent.session.signals.send(Signal::SIGTERM).await;
            }
        }
        Ok(())
    }

    pub(super) async fn read_client(self: Rc<Self>, stream: BufReader<Stdin>) {
        match self.report_clients_messages(stream).await {
            Ok(()) => self.report(Event::ClientEnded),
            Err(error) => self.agent.session.failure.set(error),
        }
    }

    async fn report_clients_messages(self: &Rc<Self>, mut stream: BufReader<Stdin>) -> Result<(), Error> {
        while let Some(frame) = next_frame(&mut stream, "the client").await? {
            let size = Size::of(&frame);
            self.try_report(Event::FromClient(ClientMessage::parse(frame), size))?;
            self.to_cli.flushed().await;
            while self.machine.borrow().holds_client_back() {
                tokio::time::sleep(POLL_EVERY).await;
            }
        }
        Ok(())
    }

    pub(super) async fn put_questions_to_client(self: Rc<Self>) {
        let mut approvals = self.agent.session.approvals.open(Approver::Client);
        while let Some((question, reply)) = approvals.recv().await {
            spawn_local(self.clone().put_question(question, reply));
        }
    }

    /// Dropping `reply` passes the question on to the next approver.
    async fn put_question(self: Rc<Self>, question: Question, mut reply: oneshot::Sender<Answer>) {
        let task = self.machine.borrow_mut().new_task();
        let (sender, answer) = oneshot::channel();
        self.questions.borrow_mut().insert(task, sender);
        self.report(Event::QuestionOpened { task, question });
        tokio::select! {
            answer = answer => {
                if let Ok(answer) = answer {
                    let _ = reply.send(answer);
                }
            }
            () = reply.closed() => {
                self.questions.borrow_mut().remove(&task);
                self.report(Event::QuestionWithdrawn(task));
            }
        }
    }

    /// Prints what the format keeps for the end, and waits until everything has been written.
    pub(super) async fn print_outcome(&self) {
        if let Some(result) = self.machine.borrow().last_result() {
            match self.printer.borrow_mut().outcome(result) {
                Ok(Some(line)) => self.to_client.send_line(line),
                Ok(None) => {}
                Err(message) => self.agent.session.log.tell(&message),
            }
        }
        self.to_client.flushed().await;
    }

    pub(super) fn explain_ending(&self, ending: Ending) -> Ending {
        self.machine.borrow().explain_ending(ending, self.agent.confirmed.get())
    }

    pub(super) fn report(self: &Rc<Self>, event: Event) {
        if let Err(error) = self.try_report(event) {
            self.agent.session.failure.set(error);
        }
    }

    /// `Err` means that there is no room for the event's message.
    fn try_report(self: &Rc<Self>, event: Event) -> Result<(), Error> {
        let session = &self.agent.session;
        let policy = session.policy();
        // The gate's effects come first, so a change of mode is logged before anybody hears of it.
        let actions = self.agent.gate.update(session, |gate| self.machine.borrow_mut().handle(gate, &policy, event))?;
        for action in actions {
            self.perform(action);
        }
        Ok(())
    }

    fn perform(self: &Rc<Self>, action: Action) {
        let agent = &self.agent;
        match action {
            Action::SendToCli(frame) => self.to_cli.send_line(frame),
            Action::InitializeCli(mut initialize) => {
                for (server, tools) in initialize.tool_lists_mut() {
                    mcp::hide_tools(&ServerGate { agent, server }, tools);
                }
                self.to_cli.send_line(initialize.into_frame());
            }
            Action::AnswerCli { mut response, server, share } => {
                if let Some(server) = &server {
                    mcp::note_answer(&ServerGate { agent, server }, &response.payload()["mcp_response"]);
                    mcp::hide_tools(&ServerGate { agent, server }, response.mcp_result_mut());
                }
                self.to_cli.send_line(response.frame);
                self.to_cli.keep_until_written(share);
            }
            Action::FlushCli => {
                let relay = self.clone();
                spawn_local(async move {
                    relay.to_cli.flushed().await;
                    relay.report(Event::CliFlushed);
                });
            }
            Action::CloseCli => self.to_cli.close(),
            Action::SendToClient(frame) => self.to_client.send_line(frame),
            Action::AnswerClient { response, share } => {
                self.to_client.send_line(response.frame);
                if let Some(share) = share {
                    self.to_client.keep_until_written(share);
                }
            }
            Action::Print(message) => self.print(&message),
            Action::PrintMode { mode, session_id } => {
                self.print(&Message::mode_status(mode, random_uuid(), session_id))
            }
            Action::AnswerDaemon { task, reply } => {
                if let Some(sender) = self.daemons_requests.borrow_mut().remove(&task) {
                    let _ = sender.send(reply);
                }
            }
            Action::AnswerQuestion { task, answer } => {
                if let Some(sender) = self.questions.borrow_mut().remove(&task)
                    && let Some(answer) = answer
                {
                    let _ = sender.send(answer);
                }
            }
            Action::Decide { task, call } => {
                let relay = self.clone();
                let decision = spawn_local(async move {
                    let ruling = relay.agent.resolve_call(*call).await;
                    relay.decisions.borrow_mut().remove(&task);
                    relay.report(Event::Decided { task, ruling });
                });
                self.decisions.borrow_mut().insert(task, decision.abort_handle());
            }
            Action::AbortDecision(task) => {
                if let Some(decision) = self.decisions.borrow_mut().remove(&task) {
                    decision.abort();
                }
            }
            Action::CheckMentions(prompt) => {
                let relay = self.clone();
                spawn_local(async move {
                    let may_expand = mentions::may_expand(&relay.agent, &prompt).await;
                    relay.report(Event::MentionsChecked { may_expand });
                });
            }
            Action::CheckMcpMessage { request, share } => {
                let refusal = mcp::refusal(&ServerGate { agent, server: &request.server }, request.mcp_message());
                self.report(Event::McpMessageChecked { request, share, refusal });
            }
            Action::RevisePolicy { change, revision } => {
                let outcome = agent.revise_policy(change);
                self.report(Event::PolicyRevised { revision, outcome });
            }
            Action::Confirm { cli_version } => agent.confirm(cli_version.as_deref()),
            Action::LogResult(result) => agent.session.log.note(&audit::Event::Result(result)),
            Action::LogUnasked { call, error } => agent.note_unasked(&call, &error),
            Action::Notice(message) => agent.session.log.notice(NoticeKind::Protocol, message),
            Action::FailUngated(problem) => agent.session.failure.set(Error::Ungated(problem)),
        }
    }

    fn print(&self, message: &Message) {
        if let Some(warning) = self.printer.borrow().warning(message) {
            self.agent.session.log.tell(&format!("Claude Code says: {warning}"));
        }
        if let Some(text) = self.printer.borrow_mut().message(message) {
            self.to_client.send(text);
        }
    }
}
