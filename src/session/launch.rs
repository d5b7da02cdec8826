//! What a supervisor starts from, and what its caller hears at the end.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Denials, FAILED, Query};
use crate::authority::Ticket;
use crate::channel::Channel;
use crate::planner::Environment;
use crate::policy::{Installed, Places, Sources};
use crate::sandbox::Sandbox;

/// What a caller asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// A policy's name or path.
    pub policy: Option<String>,
    pub places: Places,
    /// The caller's whole environment. Sandboxes get a whitelist of it.
    pub env: Environment,
    pub job: Job,
    /// The caller may read its terminal.
    pub foreground: bool,
    pub umask: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// Any program, with its arguments.
    Program(Vec<OsString>),
    /// Claude Code, with its arguments.
    Agent {
        arguments: Vec<String>,
        /// It waits for further prompts from the daemon, until it is stopped.
        keep_open: bool,
    },
}

/// A daemon's message to a new supervisor. It carries the three standard streams unless there is an `output`, and then
/// the caller's channel if there is no `request` here. The answer is a `Result`, once the session is in the log or has
/// failed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub ticket: Ticket,
    pub request: Option<Request>,
    /// The administrator's files, from a system daemon.
    pub installed: Option<Installed>,
    /// The daemon can reach a model with a key of its own.
    pub has_model: bool,
    /// The file that a detached session writes to.
    pub output: Option<PathBuf>,
    /// Answer this, and start no session.
    pub query: Option<Query>,
}

/// What an attached caller hears at the end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub status: u8,
    pub denials: Denials,
    /// Why Corral itself failed, for the caller to say. The status cannot tell, as a job may exit with any.
    pub failure: Option<String>,
}

impl Summary {
    /// From the job's status, or Corral's failure.
    pub fn new(ending: Result<u8, impl ToString>, denials: Denials) -> Self {
        match ending {
            Ok(status) => Self { status, denials, failure: None },
            Err(error) => Self { status: FAILED, denials, failure: Some(error.to_string()) },
        }
    }

    /// For a session that a signal has called off before its start.
    pub(super) fn of_signal(number: i32) -> Self {
        Self { status: 128 | number as u8, denials: Denials::default(), failure: None }
    }
}

/// A request, with everything that comes with it.
pub(super) struct Launch {
    pub id: String,
    pub request: Request,
    pub sources: Sources,
    pub host: Option<Host>,
    /// The soft limit on open files that this process started with. Programs that use `select` fail above it.
    pub open_files: u64,
    /// An empty sandbox that was started ahead of its plan.
    pub spare: Cell<Option<Sandbox>>,
}

/// The daemon of a session that has one.
pub(super) struct Host {
    pub ticket: Ticket,
    pub has_model: bool,
    /// Until the daemon has been told whether the session started.
    pub awaiting: Rc<RefCell<Option<Channel>>>,
    /// An attached caller, who sends the numbers of signals.
    pub caller: Option<Rc<Channel>>,
}
