//! Whom a supervisor answers to: its own user's log when embedded, or the daemon that started it.

mod messages;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use tokio::sync::mpsc;

pub use self::messages::*;
use crate::audit::{self, Subject, Writer};
use crate::channel::{Channel, exactly};

/// A daemon that takes longer than this over one report counts as gone.
const PATIENCE: Duration = Duration::from_secs(20);
/// How many reports may wait for the log to come back.
const LONGEST_BACKLOG: usize = 10_000;
/// How much memory they may hold.
const BACKLOG_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error("{0}")]
    Daemon(String),
    #[error("the daemon does not answer, so nothing can be recorded ({0}). Start corrald again")]
    Unreachable(#[from] io::Error),
}

pub struct Authority {
    holder: Holder,
    /// What has happened, and is not in the log yet.
    backlog: RefCell<VecDeque<Report>>,
    backlog_bytes: Cell<usize>,
}

enum Holder {
    Local(RefCell<Writer>),
    Remote(Remote),
}

struct Remote {
    ticket: Ticket,
    link: RefCell<Option<Channel>>,
    /// How many records the log had at the latest receipt.
    records: Cell<u64>,
    /// The daemon went away while it held the first of the backlog, which it may have written.
    in_doubt: Cell<bool>,
    orders: mpsc::UnboundedSender<Channel>,
}

impl Authority {
    pub fn local(state_dir: &Path, subject: Subject) -> Result<Self, Error> {
        let log = Writer::open(&audit::directory(state_dir), subject)?;
        Ok(Self { holder: Holder::Local(log.into()), backlog: RefCell::default(), backlog_bytes: 0.into() })
    }

    /// Each connection to the daemon brings a channel for its orders, which goes to `orders`.
    pub fn remote(ticket: Ticket, orders: mpsc::UnboundedSender<Channel>) -> Self {
        let remote = Remote { ticket, link: RefCell::default(), records: 0.into(), in_doubt: false.into(), orders };
        Self { holder: Holder::Remote(remote), backlog: RefCell::default(), backlog_bytes: 0.into() }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.holder, Holder::Remote(_))
    }

    /// Returns once the report is in the log. If that fails, it is dropped.
    pub fn report(&self, report: &Report) -> Result<Vec<OwnedFd>, Error> {
        self.catch_up()?;
        self.deliver(report)
    }

    /// Reports something that has happened whether or not it can be written now. It fails if too much is waiting.
    pub fn report_eventually(&self, report: Report) -> Result<(), Error> {
        self.backlog_bytes.set(self.backlog_bytes.get() + report.weight());
        self.backlog.borrow_mut().push_back(report);
        let has_room = || self.backlog.borrow().len() <= LONGEST_BACKLOG && self.backlog_bytes.get() <= BACKLOG_BYTES;
        self.catch_up().or_else(|error| if has_room() { Ok(()) } else { Err(error) })
    }

    /// Connects, if need be, and writes the backlog.
    pub fn catch_up(&self) -> Result<(), Error> {
        let mut backlog = self.backlog.borrow_mut();
        let forget_first = |backlog: &mut VecDeque<Report>| {
            self.backlog_bytes.set(self.backlog_bytes.get() - backlog.pop_front().as_ref().map_or(0, Report::weight));
        };
        if let Holder::Remote(remote) = &self.holder {
            let before = remote.records.get();
            remote.connect()?;
            if remote.in_doubt.take() && remote.records.get() > before {
                forget_first(&mut backlog);
            }
        }
        while let Some(report) = backlog.front() {
            let delivered = self.deliver(report);
            if let (Holder::Remote(remote), Err(Error::Unreachable(_))) = (&self.holder, &delivered) {
                remote.in_doubt.set(true);
            }
            delivered?;
            forget_first(&mut backlog);
        }
        Ok(())
    }

    /// Writes the backlog. Without one, it needs no daemon.
    pub fn flush(&self) -> Result<(), Error> {
        if self.backlog.borrow().is_empty() { Ok(()) } else { self.catch_up() }
    }

    fn deliver(&self, report: &Report) -> Result<Vec<OwnedFd>, Error> {
        match &self.holder {
            Holder::Local(log) => Ok(report.write_to(&mut log.borrow_mut()).map(|()| Vec::new())?),
            Holder::Remote(remote) => remote.call(report),
        }
    }

    /// Makes what was written survive a loss of power.
    pub fn sync(&self) -> Result<(), Error> {
        self.report(&Report::Sync).map(drop)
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

impl Remote {
    fn connect(&self) -> Result<(), Error> {
        // The daemon never speaks unasked, so anything to read is the end of the connection.
        if self.link.borrow().as_ref().is_some_and(|link| !link.has_news()) {
            return Ok(());
        }
        let link = Channel::connect(&self.ticket.socket)?;
        set_socket_timeout(&link, Timeout::Recv, Some(PATIENCE)).map_err(io::Error::from)?;
        self.link.replace(Some(link));
        let [orders] = exactly(self.call(&self.ticket).inspect_err(|_| drop(self.link.take()))?)?;
        let _ = self.orders.send(orders.into());
        Ok(())
    }

    fn call(&self, message: &impl serde::Serialize) -> Result<Vec<OwnedFd>, Error> {
        let link = self.link.take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected))?;
        let (receipt, descriptors) = link.call::<Receipt>(message, &[])?;
        self.link.replace(Some(link));
        self.records.set(receipt.map_err(Error::Daemon)?);
        Ok(descriptors)
    }
}
