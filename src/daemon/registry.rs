//! The sessions that a daemon hosts. Each has a file, from which the next daemon takes it over.

use std::fs;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::hosted::{Entry, Hosted, Log};
use super::object::Object;
use super::signal::Signal;
use super::status::{State, Status};
use super::{Daemon, aside, cannot_use, lock, say, session_path};
use crate::audit::{Body, Event, Record, Redactor, Subject, Writer};
use crate::session::FAILED;
use crate::wire::waiting;

/// How many of each user's ended sessions stay listed.
const ENDED_KEPT: usize = 50;
/// How long a supervisor is heard after its last record, in case it has missed the receipt.
const LAST_CALL: Duration = Duration::from_secs(5);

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
        write().map_err(cannot_use(&path))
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
        let daemon = self.clone();
        let process = session.entry.process().map(waiting::watch).transpose()?;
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
        let daemon = self.clone();
        let ending = session.clone();
        aside(move || daemon.close_log(&ending)).await.unwrap_or_else(say);
        if session.state() == State::Starting {
            self.announce(Signal::Ended(session.entry.id.clone()));
        }
        let theirs = self.all().into_iter().rev().filter(|other| other.entry.uid == session.entry.uid);
        let mut dropped: Vec<_> = theirs.filter(|other| other.state() == State::Ended).skip(ENDED_KEPT).collect();
        if lock(&session.status).records == 0 {
            dropped.push(session.clone());
        }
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
            let end = Redactor::default().prepare(&Event::SessionEnd { status: FAILED, reason: reason.into() });
            let appended = log.append(&end);
            self.update_status(session, &end);
            appended.map_err(|error| error.to_string())?;
        }
        log.close().map_err(|error| error.to_string())?;
        let ended = Some(lock(&session.status).clone());
        self.save(&Entry { ended, ..session.entry.clone() })
    }

    /// Takes in a record that is in the log, and tells the bus.
    pub(super) fn update_status(&self, session: &Hosted, record: &Record) {
        let body = Body::of(record);
        let id = || session.entry.id.clone();
        let mut status = lock(&session.status);
        let before = status.state;
        let seq = status.records;
        if status.update(&body, &format!("{:.6}", jiff::Timestamp::now())) {
            self.announce(Signal::Changed(id()));
        }
        match (before, status.state) {
            (State::Starting, State::Running) => self.announce(Signal::Started(id())),
            (before, State::Ended) if before != State::Ended => {
                session.ended.notify_one();
                self.announce(Signal::Ended(id()));
            }
            _ if body.fields().is_denial() => self.announce(Signal::Denied(id(), seq)),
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
        let mut status = Status::default();
        let subject = Subject { session: entry.id.clone(), uid: entry.uid };
        let log = Writer::reopen(&self.audit_dir(entry.uid), subject, |stamp, body| {
            status.update(body, &stamp.time);
        })?;
        // If it is full, the next record ends the session.
        let _ = self.check_room_in_trail(entry.uid);
        Ok(Hosted::new(entry, 0, status, log.map_or(Log::Unopened, |log| Log::Open(log.into()))))
    }
}
