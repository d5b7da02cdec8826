//! Whom a supervisor answers to: its own user's log when embedded, or the daemon that started it.

mod backlog;
mod messages;
mod remote;

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use tokio::sync::mpsc;

use self::backlog::Backlog;
pub use self::messages::*;
use self::remote::Remote;
use crate::audit::{self, Subject, Writer};
use crate::channel::Channel;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error("{0}")]
    Daemon(String),
    #[error("the daemon does not answer, so nothing can be recorded ({0}). Start corrald again")]
    Unreachable(#[from] io::Error),
    #[error("the daemon does not answer, so nothing can be recorded (it is stopped or stuck). Restart corrald")]
    Hung,
}

pub struct Authority {
    holder: Holder,
    backlog: RefCell<Backlog>,
}

enum Holder {
    Local(RefCell<Writer>),
    Remote(RefCell<Remote>),
}

impl Authority {
    pub fn local(state_dir: &Path, subject: Subject) -> Result<Self, Error> {
        let log = Writer::open(&audit::directory(state_dir), subject)?;
        Ok(Self { holder: Holder::Local(log.into()), backlog: RefCell::default() })
    }

    /// Each connection to the daemon brings a channel for its orders, which goes to `orders`.
    pub fn remote(ticket: Ticket, orders: mpsc::UnboundedSender<Channel>) -> Self {
        Self { holder: Holder::Remote(Remote::new(ticket, orders).into()), backlog: RefCell::default() }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.holder, Holder::Remote(_))
    }

    /// Returns once the report is in the log. If that fails, it is dropped.
    pub fn report(&self, report: &Report) -> Result<Vec<OwnedFd>, Error> {
        match &self.holder {
            Holder::Local(log) => {
                self.catch_up()?;
                report.write_to(&mut log.borrow_mut())?;
                Ok(Vec::new())
            }
            Holder::Remote(remote) => remote.borrow_mut().report(report, &mut self.backlog.borrow_mut()),
        }
    }

    /// Reports something that has happened whether or not it can be written now. It fails if too much is waiting.
    pub fn report_eventually(&self, report: Report) -> Result<(), Error> {
        self.backlog.borrow_mut().push(report);
        match self.catch_up() {
            Err(error) if self.backlog.borrow().is_overfull() => Err(error),
            _ => Ok(()),
        }
    }

    /// Connects, if need be, and writes the backlog.
    pub fn catch_up(&self) -> Result<(), Error> {
        let mut backlog = self.backlog.borrow_mut();
        match &self.holder {
            Holder::Local(log) => {
                while let Some(report) = backlog.first() {
                    report.write_to(&mut log.borrow_mut())?;
                    backlog.remove_first();
                }
                Ok(())
            }
            Holder::Remote(remote) => remote.borrow_mut().catch_up(&mut backlog),
        }
    }

    /// Writes the backlog. Without one, it needs no daemon.
    pub fn flush(&self) -> Result<(), Error> {
        if self.backlog.borrow().first().is_none() { Ok(()) } else { self.catch_up() }
    }

    /// Makes what was written survive a loss of power. A daemon is not waited for.
    pub fn sync(&self) -> Result<(), Error> {
        match &self.holder {
            Holder::Local(_) => self.report(&Report::Sync).map(drop),
            Holder::Remote(remote) => remote.borrow_mut().start_sync(&mut self.backlog.borrow_mut()),
        }
    }

    /// Ends the log. A daemon does that itself when the supervisor exits, however it does.
    pub fn close(&self) -> Result<(), Error> {
        self.flush()?;
        match &self.holder {
            Holder::Local(log) => Ok(log.borrow_mut().close()?),
            Holder::Remote(_) => Ok(()),
        }
    }
}
