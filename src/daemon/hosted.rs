//! One session that a daemon hosts: its file, its log, and the orders for its supervisor.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};

use super::rows::SessionRow;
use super::status::{State, Status};
use super::{Error, LARGEST_MESSAGE, lock, session_path, wire};
use crate::audit::{Subject, Writer};
use crate::authority::Order;
use crate::channel::Channel;
use crate::policy::word;
use crate::processes;
use crate::wire::waiting::Receive;

/// Below the 25 seconds for which most D-Bus clients wait.
const ORDER_PATIENCE: Duration = Duration::from_secs(20);

/// `sessions/ID.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub v: u32,
    pub id: String,
    pub uid: u32,
    pub user: String,
    pub started: String,
    pub token: String,
    pub pid: u32,
    /// Tells the supervisor from a later process with its pid.
    pub birth: String,
    pub may_use_model: bool,
    /// Where a detached session writes.
    pub output: Option<PathBuf>,
    /// Once the log is closed.
    pub ended: Option<Status>,
}

pub struct Hosted {
    pub entry: Entry,
    /// The load of the administrator's files that it was started under, or 0 under an earlier daemon.
    pub generation: u64,
    pub status: Mutex<Status>,
    /// Held only off the main thread.
    pub log: Mutex<Log>,
    pub orders: Mutex<Option<Channel>>,
    /// A change closes the supervisor's connection. It is true once no further one is taken.
    pub retired: watch::Sender<bool>,
    /// Held by the connection that is being served.
    pub line: tokio::sync::Mutex<()>,
    /// Its last record is in the log.
    pub ended: Notify,
    /// Its latest question waited in vain, so the next does not wait unless somebody watches.
    pub unheeded: AtomicBool,
}

pub enum Log {
    /// The supervisor has recorded nothing yet. If it fails before that, there was no session.
    Unopened,
    Open(Box<Writer>),
    Closed,
}

/// The boot, and the tick in it, at which a process started.
pub fn birth(pid: u32) -> io::Result<String> {
    let tick = processes::start_time(pid)?;
    Ok(format!("{} {tick}", fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim()))
}

impl Entry {
    /// `None` if the supervisor has gone.
    pub fn process(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        if birth(self.pid).ok()? == self.birth { Some(process) } else { None }
    }
}

impl Hosted {
    pub fn new(entry: Entry, generation: u64, status: Status, log: Log) -> Arc<Self> {
        Arc::new(Self {
            entry,
            generation,
            status: status.into(),
            log: log.into(),
            orders: Mutex::default(),
            retired: watch::Sender::new(false),
            line: tokio::sync::Mutex::default(),
            ended: Notify::new(),
            unheeded: false.into(),
        })
    }

    pub fn state(&self) -> State {
        lock(&self.status).state
    }

    pub fn is_over(&self) -> bool {
        self.state() == State::Ended || *self.retired.borrow()
    }

    /// Closes the supervisor's connection, with the relays that it has opened.
    pub fn hang_up(&self, for_good: bool) {
        lock(&self.orders).take();
        self.retired.send_modify(|retired| *retired |= for_good);
    }

    pub fn not_running(&self) -> Error {
        let state = if self.is_over() { State::Ended } else { self.state() };
        Error::NotRunning(format!("session {} is not running; its state is {}", self.entry.id, word(&state)))
    }

    pub fn subject(&self) -> Subject {
        Subject { session: self.entry.id.clone(), uid: self.entry.uid }
    }

    pub fn describe(&self) -> SessionRow {
        let entry = &self.entry;
        let status = lock(&self.status);
        SessionRow {
            id: entry.id.clone(),
            path: session_path(&entry.id).to_string(),
            uid: Some(entry.uid),
            user: entry.user.clone(),
            started: entry.started.clone(),
            pid: entry.pid,
            output: entry.output.as_ref().map(|path| path.display().to_string()),
            state: word(&status.state),
            kind: status.kind.clone(),
            policy: status.policy.clone(),
            workspace: status.workspace.clone(),
            command: status.command.clone(),
            mode: status.mode.clone(),
            cost_usd: status.cost_usd,
            denied: status.denied,
            result: status.result.clone(),
            terminal_reason: status.terminal_reason.clone(),
            usage: status.usage.clone(),
            exit_status: status.exit_status,
            end_reason: status.end_reason.clone(),
        }
    }

    /// Sends an order, and returns where its outcome will arrive.
    pub fn post(&self, order: &Order) -> Result<Channel, Error> {
        if self.is_over() {
            return Err(self.not_running());
        }
        let (ours, theirs) = Channel::pair().map_err(Error::failed)?;
        let sent = lock(&self.orders).as_ref().map(|orders| orders.send(order, &[theirs.as_fd()]));
        if matches!((&sent, order), (Some(Err(_)), Order::Reload(_))) {
            // It must connect again before it records another call, and is given the new files then.
            self.hang_up(false);
        }
        let deaf = || Error::Failed(format!("session {} does not take orders now. Try again", self.entry.id));
        sent.and_then(Result::ok).map(|()| ours).ok_or_else(deaf)
    }

    /// Returns the outcome as JSON text, because the supervisor chooses how many values that holds.
    pub async fn order(&self, order: &Order) -> Result<Box<RawValue>, Error> {
        let exchange = async {
            loop {
                // A supervisor takes a moment to find the daemon, at its own start and after the daemon's.
                if self.is_over() || lock(&self.orders).is_some() {
                    // One that starts may change its connection, and leave an order unread.
                    let may_be_lost = self.state() == State::Starting && !self.is_over();
                    let outcome = match self.post(order) {
                        Err(_) if may_be_lost => None,
                        reply => {
                            reply?.next_within::<Result<_, String>>(LARGEST_MESSAGE).await.map_err(Error::failed)?
                        }
                    };
                    match outcome {
                        Some((outcome, _)) => return outcome.map_err(|cause| Error::Refused(wire::string(&cause))),
                        None if may_be_lost => {}
                        None => return Err(Error::NotRunning(format!("session {} has ended", self.entry.id))),
                    }
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let silent = |_| Error::Failed(format!("the supervisor of session {} does not answer", self.entry.id));
        tokio::time::timeout(ORDER_PATIENCE, exchange).await.map_err(silent)?
    }
}
