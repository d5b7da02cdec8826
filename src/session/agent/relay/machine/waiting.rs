//! The requests that one side has yet to answer, and what waits for each.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Map, Value};

use crate::claude::protocol::{FlagSettings, PermissionQuestion, Request, SetServers};
use crate::policy::Mode;
use crate::session::agent::relay::backlog::Share;

/// Names a piece of work that goes on outside the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub(super) u64);

/// Who has made a control request, and gets its response.
pub struct Requester {
    pub id: String,
    pub subtype: String,
    pub origin: Origin,
}

pub enum Origin {
    Client(Option<Share>),
    Daemon(TaskId),
}

/// How the CLI's response is changed before its requester gets it.
pub enum Amendment {
    None,
    Initialize,
    Mode(Mode),
    ServerDefinitions,
    ServerErrors(Map<String, Value>),
}

/// What waits for a response from the CLI.
pub enum ForCli {
    Initialize,
    Settings,
    /// The request that shows whether the CLI has caught up.
    Probe,
    Nothing,
    Requester(Requester, Amendment),
}

/// What waits for a response from the client.
pub enum ForClient {
    /// A request of the CLI's.
    Cli {
        id: String,
        server: String,
        guarded_call: Option<String>,
        share: Share,
    },
    PermissionHook(Box<OpenQuestion>),
    CanUseTool(TaskId),
}

pub struct OpenQuestion {
    pub task: TaskId,
    pub question: PermissionQuestion,
    /// The ids of the `PermissionRequest` callbacks that have yet to be called.
    pub callbacks: VecDeque<Value>,
}

/// What waits for the gate's ruling on a call.
pub enum ForGate {
    /// A `can_use_tool` request.
    Cli { id: String, tool_name: String, was_in_plan: bool, share: Share },
    /// A request that makes a call, and is passed on if `input` is allowed.
    Requester { requester: Requester, input: Value, request: Request },
}

/// A request that waits for the policy to take in its change.
pub struct Revision {
    pub(super) requester: Requester,
    pub(super) request: RevisingRequest,
}

pub enum RevisingRequest {
    FlagSettings(FlagSettings),
    Servers(SetServers),
}

/// Why a request will get no response.
pub enum Unanswerable<W> {
    Ended(W),
    /// An open request has the same id. Their responses could not be told apart, so neither is awaited any more.
    Duplicate([W; 2]),
}

/// One side's open requests, by id.
pub struct OpenRequests<W> {
    waiters: BTreeMap<String, W>,
    has_ended: bool,
}

impl<W> OpenRequests<W> {
    pub fn new() -> Self {
        Self { waiters: BTreeMap::new(), has_ended: false }
    }

    pub fn insert(&mut self, id: &str, waiter: W) -> Result<(), Unanswerable<W>> {
        if self.has_ended {
            return Err(Unanswerable::Ended(waiter));
        }
        if let Some(earlier) = self.waiters.remove(id) {
            return Err(Unanswerable::Duplicate([earlier, waiter]));
        }
        self.waiters.insert(id.to_owned(), waiter);
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<&W> {
        self.waiters.get(id)
    }

    pub fn remove(&mut self, id: &str) -> Option<W> {
        self.waiters.remove(id)
    }

    pub fn find_id(&self, fits: impl Fn(&W) -> bool) -> Option<String> {
        self.waiters.iter().find(|(_, waiter)| fits(waiter)).map(|(id, _)| id.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// No response will come any more. Returns what was waiting.
    pub fn end(&mut self) -> Vec<W> {
        self.has_ended = true;
        std::mem::take(&mut self.waiters).into_values().collect()
    }
}
