//! The control protocol, as a state machine. It takes events and returns actions, and has no I/O and no clock.
//!
//! Neither the CLI nor the client is trusted to keep to the protocol.

mod control;
mod events;
mod from_cli;
mod from_client;
mod handshake;
mod questions;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

pub use self::events::{Action, Event};
pub use self::waiting::TaskId;
use self::waiting::{ForCli, ForClient, ForGate, OpenRequests, Unanswerable};
use super::backlog::{Backlog, Share};
use crate::claude::protocol::{
    ClientMessage, HookBasics, HookMatcher, Prompt, Request, Response, ResultMessage, ToolCall, cancellation,
};
use crate::policy::Policy;
use crate::session::Error;
use crate::session::agent::gate::{GateState, Ruling};
use crate::session::lifetime::Ending;

/// The start of the ids of our own requests and hooks. A client may not use it.
pub const OWN_ID_PREFIX: &str = "corral-";

/// What is fixed at a session's start.
#[derive(Default)]
pub struct Settings {
    /// A client sends stream-json, and can answer requests.
    pub has_client: bool,
    /// Without a client: the daemon may send further prompts.
    pub keep_open: bool,
    /// The client has a `canUseTool` callback.
    pub client_answers: bool,
    /// The client has asked for the messages about the session's state.
    pub client_reads_state: bool,
    /// The fields of the `initialize` reply that confirm the options which we took out of the request.
    pub confirmations: Vec<&'static str>,
    /// The MCP servers that the client gave at the start.
    pub first_servers: Map<String, Value>,
    pub home: PathBuf,
    /// Where the client takes the CLI's state to be.
    pub callers_state_dir: Option<PathBuf>,
}

impl Settings {
    /// An SDK knows a transcript by its path under the SDK's own configuration directory.
    fn for_client(&self, path: &Path) -> PathBuf {
        match (&self.callers_state_dir, path.strip_prefix(self.home.join(crate::planner::AGENT_STATE))) {
            (Some(directory), Ok(below)) => directory.join(below),
            _ => path.to_owned(),
        }
    }
}

/// What the inbox waits for. Its messages are handled one at a time, and only once the CLI has confirmed the gate.
enum Phase {
    Handshake(Handshake),
    /// The handshake has failed, so nothing is ever passed on.
    Failed,
    Ready,
    CheckingMentions {
        prompt: Prompt,
        share: Option<Share>,
    },
    /// The last message is being written. Otherwise the whole inbox would be held a second time, as text.
    Flushing {
        _share: Option<Share>,
    },
}

/// What has come so far of the CLI's first two responses.
#[derive(Default)]
struct Handshake {
    initialized: Option<Response>,
    has_managed_settings: Option<bool>,
}

enum Queued {
    Message(Box<ClientMessage>, Option<Share>),
    EndOfInput,
}

#[derive(Default)]
struct Progress {
    /// The main agent's replies since the last result. The CLI's own count is of tool results.
    turns: u64,
    latest_reply: Option<String>,
    /// The CLI has sent `init`.
    has_begun: bool,
    /// No further prompt will come.
    input_ended: bool,
    /// A prompt has been sent, and no result has come since.
    owes_result: bool,
    /// The CLI is not idle. Background subagents keep it so after a result.
    is_working: bool,
    /// The CLI has been asked whether it has caught up, and has not replied.
    is_probing: bool,
}

impl Progress {
    fn is_done(&self) -> bool {
        self.input_ended && !self.owes_result && !self.is_working
    }
}

pub struct Machine {
    settings: Settings,
    phase: Phase,
    inbox: VecDeque<Queued>,
    clients_backlog: Backlog,
    clis_backlog: Backlog,
    sent_to_cli: OpenRequests<ForCli>,
    sent_to_client: OpenRequests<ForClient>,
    sent_to_gate: BTreeMap<TaskId, ForGate>,
    /// The calls that the model has made and the gate has not been asked about.
    unasked: HashMap<String, (ToolCall, Share)>,
    /// The client's `PermissionRequest` matchers. The CLI would let them outrun the gate, so we call them.
    permission_hooks: Vec<HookMatcher>,
    hook_basics: HookBasics,
    progress: Progress,
    last_result: Option<ResultMessage>,
    own_ids: u64,
    tasks: u64,
}

impl Machine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            phase: Phase::Handshake(Handshake::default()),
            inbox: VecDeque::new(),
            clients_backlog: Backlog::of("the client"),
            clis_backlog: Backlog::of("Claude Code"),
            sent_to_cli: OpenRequests::new(),
            sent_to_client: OpenRequests::new(),
            sent_to_gate: BTreeMap::new(),
            unasked: HashMap::new(),
            permission_hooks: Vec::new(),
            hook_basics: HookBasics::default(),
            progress: Progress::default(),
            last_result: None,
            own_ids: 0,
            tasks: 0,
        }
    }

    /// `Err` means that the sender's backlog has no room for the event's message.
    pub fn handle(&mut self, gate: &mut GateState, policy: &Policy, event: Event) -> Result<Vec<Action>, Error> {
        let mut step = Step { state: self, gate, policy, actions: Vec::new() };
        match event {
            Event::Started { initialize, first } => step.start(initialize, first),
            Event::FromCli(message) => step.on_cli_message(message)?,
            Event::CliEnded => step.on_cli_end(),
            Event::FromClient(message, size) => step.on_client_message(message, size)?,
            Event::ClientEnded => step.on_client_end(),
            Event::DaemonRequest { task, request } => step.on_daemon_request(task, request),
            Event::QuestionOpened { task, question } => step.open_question(task, question),
            Event::QuestionWithdrawn(task) => step.withdraw_question(task),
            Event::CliFlushed => step.on_cli_flushed(),
            Event::Decided { task, ruling } => step.on_ruling(task, ruling),
            Event::MentionsChecked { may_expand } => step.on_mentions_checked(may_expand),
            Event::McpMessageChecked { request, share, refusal } => {
                step.on_mcp_message_checked(request, share, refusal)
            }
            Event::PolicyRevised { revision, outcome } => step.on_policy_revised(revision, outcome),
        }
        step.take_from_inbox();
        Ok(step.actions)
    }

    pub fn new_task(&mut self) -> TaskId {
        self.tasks += 1;
        TaskId(self.tasks)
    }

    fn new_id(&mut self) -> String {
        let id = format!("{OWN_ID_PREFIX}{}", self.own_ids);
        self.own_ids += 1;
        id
    }

    pub fn takes_prompts(&self) -> bool {
        !self.progress.is_done() && !matches!(self.phase, Phase::Failed)
    }

    /// A fast client is held back, unless its answer is needed and can only come by reading on.
    pub fn holds_client_back(&self) -> bool {
        self.clients_backlog.is_full() && self.sent_to_client.is_empty()
    }

    pub fn last_result(&self) -> Option<&ResultMessage> {
        self.last_result.as_ref()
    }

    /// Only a result says that a prompt went well.
    pub fn explain_ending(&self, Ending { status, reason }: Ending, is_confirmed: bool) -> Ending {
        if self.progress.owes_result || !is_confirmed {
            return Ending { status: status.max(1), reason: format!("{reason}, without a result") };
        }
        match &self.last_result {
            Some(result) if status <= 1 => {
                let status = match result.subtype.as_str() {
                    _ if result.is_success => status,
                    "error_max_turns" => 3,
                    "error_max_budget_usd" => 4,
                    "error_max_structured_output_retries" => 5,
                    _ => 1,
                };
                Ending { status, reason: format!("{reason}, after the result {}", result.subtype) }
            }
            _ => Ending { status, reason },
        }
    }
}

/// The handling of one event.
struct Step<'a> {
    state: &'a mut Machine,
    gate: &'a mut GateState,
    policy: &'a Policy,
    actions: Vec<Action>,
}

impl Step<'_> {
    fn request_from_cli(&mut self, request: Request, waiter: ForCli) {
        self.await_cli(&request.id, Action::SendToCli(request.frame), waiter);
    }

    /// `send` is the action that sends the request.
    fn await_cli(&mut self, id: &str, send: Action, waiter: ForCli) {
        match self.state.sent_to_cli.insert(id, waiter) {
            Ok(()) => self.actions.push(send),
            Err(Unanswerable::Ended(waiter)) => self.on_cli_response(waiter, None),
            Err(Unanswerable::Duplicate(waiters)) => {
                self.actions.extend([send, Action::SendToCli(cancellation(id))]);
                for waiter in waiters {
                    self.on_cli_response(waiter, None);
                }
            }
        }
    }

    fn request_from_client(&mut self, Request { id, frame }: Request, waiter: ForClient) {
        match self.state.sent_to_client.insert(&id, waiter) {
            Ok(()) => self.actions.push(Action::SendToClient(frame)),
            Err(Unanswerable::Ended(waiter)) => self.on_client_response(waiter, None),
            Err(Unanswerable::Duplicate(waiters)) => {
                self.actions.extend([Action::SendToClient(frame), Action::SendToClient(cancellation(&id))]);
                for waiter in waiters {
                    self.on_client_response(waiter, None);
                }
            }
        }
    }

    fn cancel_at_client(&mut self, id: &str) {
        self.state.sent_to_client.remove(id);
        self.actions.push(Action::SendToClient(cancellation(id)));
    }

    fn request_from_gate(&mut self, call: ToolCall, waiter: ForGate) {
        let task = self.state.new_task();
        self.state.sent_to_gate.insert(task, waiter);
        self.actions.push(Action::Decide { task, call: call.into() });
    }

    /// `None` means that no response will come.
    fn on_cli_response(&mut self, waiter: ForCli, response: Option<Response>) {
        match waiter {
            ForCli::Initialize => self.on_initialized(response),
            ForCli::Settings => self.on_settings(response),
            ForCli::Probe => {
                self.state.progress.is_probing = false;
                if self.state.progress.is_done() {
                    self.actions.push(Action::CloseCli);
                }
            }
            ForCli::Nothing => {}
            ForCli::Requester(requester, amendment) => self.return_clis_response(requester, amendment, response),
        }
    }

    /// `None` means that no response will come.
    fn on_client_response(&mut self, waiter: ForClient, response: Option<Response>) {
        match waiter {
            ForClient::Cli { id, server, guarded_call, share } => match response {
                Some(response) => self.return_clients_response(response, server, guarded_call, share),
                None => self.answer_for_absent_client(&id, guarded_call.is_some(), share),
            },
            ForClient::PermissionHook(open) => self.on_permission_hook_response(*open, response),
            ForClient::CanUseTool(task) => self.on_can_use_tool_response(task, response),
        }
    }

    /// A ruling on a call that has been cancelled is dropped.
    fn on_ruling(&mut self, task: TaskId, ruling: Ruling) {
        match self.state.sent_to_gate.remove(&task) {
            Some(ForGate::Cli { id, tool_name, was_in_plan, share }) => {
                self.tell_cli_of_plan_mode(&tool_name, was_in_plan);
                self.answer_can_use_tool(&id, ruling, share);
            }
            Some(ForGate::Requester { requester, input, request }) => {
                self.pass_if_allowed(requester, &input, request, ruling);
            }
            None => {}
        }
    }

    /// Closes the CLI's input when nothing is left to do. Until then it must stay open, for the gate's answers.
    fn close_if_done(&mut self) {
        if self.state.progress.is_done() && !self.state.progress.is_probing {
            self.state.progress.is_probing = true;
            // The CLI reads in order, so by its reply it has begun on any prompt that was still on the way.
            let probe = Request::get_binary_version(&self.state.new_id());
            self.request_from_cli(probe, ForCli::Probe);
        }
    }
}
