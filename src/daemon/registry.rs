//! The sessions that a daemon hosts. Each has a file, from which the next daemon takes it over.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::object::Object;
use super::status::{State, Status};
use super::wire::{self, Signal};
use super::{Daemon, Error, LARGEST_MESSAGE, aside, lock, naming, say, session_path};
use crate::audit::{self, Record, Subject, Writer};
use crate::authority::Order;
use crate::channel::Channel;
use crate::policy::word;
use crate::processes;
use crate::session::FAILED;
use crate::wire::waiting::{self, Receive};

/// How many of each user's ended sessions stay listed.
const ENDED_KEPT: usize = 50;
/// Below the 25 seconds for which most D-Bus clients wait.
const ORDER_PATIENCE: Duration = Duration::from_secs(20);
/// How long a supervisor is heard after its last record, in case it has missed the receipt.
const LAST_CALL: Duration = Duration::from_secs(5);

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
    ended: Notify,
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
    fn process(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        (birth(self.pid).ok()? == self.birth).then_some(process)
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

    /// A row of `ListSessions`.
    pub fn describe(&self) -> Value {
        let (entry, status) = (&self.entry, lock(&self.status));
        json!({
            "id": entry.id, "path": session_path(&entry.id).as_str(), "uid": entry.uid, "user": entry.user,
            "started": entry.started, "pid": entry.pid, "output": entry.output, "state": status.state,
            "kind": status.kind, "policy": status.policy, "workspace": status.workspace, "command": status.command,
            "mode": status.mode, "cost_usd": status.cost_usd, "denied": status.denied, "result": status.result,
            "terminal_reason": status.terminal_reason, "usage": status.usage,
            "exit_status": status.exit_status, "end_reason": status.end_reason,
        })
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

impl Daemon {
    /// Every session that is listed, oldest first.
    pub(super) fn all(&self) -> Vec<Arc<Hosted>> {
        let mut all: Vec<_> = lock(&self.sessions).values().cloned().collect();
        all.sort_by(|a, b| a.entry.started.cmp(&b.entry.started));
        all
    }

    pub(super) fn running(&self) -> Vec<Arc<Hosted>> {
        self.all().into_iter().filter(|session| !session.is_over()).collect()
    }

    fn entry_path(&self, id: &str) -> PathBuf {
        self.state_dir.join(format!("sessions/{id}.json"))
    }

    pub(super) fn save(&self, entry: &Entry) -> Result<(), String> {
        let path = self.entry_path(&entry.id);
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(self.state_dir.join("sessions"))?;
            file.write_all(&serde_json::to_vec(entry)?)?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(naming(&path))
    }

    /// Lists a session, and closes its log when its supervisor exits or has said that it is over.
    pub(super) async fn enrol(self: &Arc<Self>, session: Arc<Hosted>) -> zbus::Result<()> {
        let id = session.entry.id.clone();
        lock(&self.sessions).insert(id.clone(), session.clone());
        self.bus
            .object_server()
            .at(session_path(&id), Object { daemon: self.clone(), session: session.clone() })
            .await?;
        if session.entry.ended.is_some() {
            session.hang_up(true);
            return Ok(());
        }
        let (daemon, process) = (self.clone(), session.entry.process().map(waiting::watch).transpose()?);
        tokio::spawn(async move {
            let Some(process) = process else { return daemon.retire(session).await };
            let lingers = async {
                if session.state() != State::Ended {
                    session.ended.notified().await;
                }
                tokio::time::sleep(LAST_CALL).await;
            };
            tokio::select! {
                _ = process.readable() => {}
                () = lingers => {}
            }
            // Only a user's daemon is the parent.
            if daemon.own.is_some() {
                tokio::spawn(async move {
                    let _ = process.readable().await;
                    let _ = waitid(WaitId::PidFd(process.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
                });
            }
            daemon.retire(session).await;
        });
        Ok(())
    }

    async fn retire(self: Arc<Self>, session: Arc<Hosted>) {
        session.hang_up(true);
        // A record that is being written comes before the last one.
        drop(session.line.lock().await);
        let (daemon, ending) = (self.clone(), session.clone());
        aside(move || daemon.close_log(&ending)).await.unwrap_or_else(say);
        if session.state() == State::Starting {
            self.announce(Signal::Ended(session.entry.id.clone()));
        }
        let theirs = self.all().into_iter().rev().filter(|other| other.entry.uid == session.entry.uid);
        let mut dropped: Vec<_> = theirs.filter(|other| other.state() == State::Ended).skip(ENDED_KEPT).collect();
        dropped.extend((lock(&session.status).records == 0).then(|| session.clone()));
        for id in dropped.iter().map(|session| &session.entry.id) {
            lock(&self.sessions).remove(id);
            let _ = fs::remove_file(self.entry_path(id));
            let _ = self.bus.object_server().remove::<Object, _>(session_path(id)).await;
        }
    }

    fn close_log(&self, session: &Hosted) -> Result<(), String> {
        let Log::Open(mut log) = std::mem::replace(&mut *lock(&session.log), Log::Closed) else { return Ok(()) };
        if session.state() != State::Ended {
            let reason = "the supervisor ended without a last record; it was killed, or the machine went down";
            let end = [("event", json!("session_end")), ("status", FAILED.into()), ("reason", reason.into())];
            let end: Record = end.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            let appended = log.append(&end);
            self.absorb(session, &end);
            appended.map_err(|error| error.to_string())?;
        }
        log.close().map_err(|error| error.to_string())?;
        let ended = Some(lock(&session.status).clone());
        self.save(&Entry { ended, ..session.entry.clone() })
    }

    /// Takes in a record that is in the log, and tells the bus.
    pub(super) fn absorb(&self, session: &Hosted, record: &Record) {
        let (mut status, id) = (lock(&session.status), || session.entry.id.clone());
        let (before, seq) = (status.state, status.records);
        if status.absorb(record) {
            self.announce(Signal::Changed(id()));
        }
        match (before, status.state) {
            (State::Starting, State::Running) => self.announce(Signal::Started(id())),
            (before, State::Ended) if before != State::Ended => {
                session.ended.notify_one();
                self.announce(Signal::Ended(id()));
            }
            _ if audit::is_denial(record) => self.announce(Signal::Denied(id(), seq)),
            _ => {}
        }
    }

    /// Lists the sessions of an earlier daemon. One that cannot be taken over goes on denying every call.
    pub(super) async fn take_over(self: &Arc<Self>) -> Result<(), Box<dyn std::error::Error>> {
        for file in fs::read_dir(self.state_dir.join("sessions"))? {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                match self.recall(&path) {
                    Ok(session) => self.enrol(session).await?,
                    Err(cause) => say(format!("cannot take over {}: {cause}", path.display())),
                }
            }
        }
        Ok(())
    }

    fn recall(&self, path: &std::path::Path) -> Result<Arc<Hosted>, Box<dyn std::error::Error>> {
        let entry: Entry = serde_json::from_slice(&fs::read(path)?)?;
        if entry.v != 1 || hex::decode(&entry.id).is_err() {
            return Err("this version of Corral did not write it".into());
        }
        if let Some(status) = entry.ended.clone() {
            return Ok(Hosted::new(entry, 0, status, Log::Closed));
        }
        let (mut status, subject) = (Status::default(), Subject { session: entry.id.clone(), uid: entry.uid });
        let log = Writer::reopen(&self.audit_dir(entry.uid), subject, |record| _ = status.absorb(record))?;
        self.measure_audit(entry.uid);
        Ok(Hosted::new(entry, 0, status, log.map_or(Log::Unopened, |log| Log::Open(log.into()))))
    }
}
