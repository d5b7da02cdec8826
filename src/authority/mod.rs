//! Whom a supervisor answers to: its own user's log when embedded, or the daemon that started it.

use std::cell::RefCell;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::audit::{self, Subject, Writer};
use crate::channel::Channel;

/// What a supervisor tells its authority. A daemon answers each with a `Result<(), String>`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// The text of the effective policy, from now on.
    Policy(String),
    /// A redacted event.
    Event(Map<String, Value>),
    Sync,
}

impl Report {
    pub fn write_to(&self, log: &mut Writer) -> Result<(), audit::Error> {
        match self {
            Self::Policy(text) => log.set_policy(text),
            Self::Event(event) => log.append(event),
            Self::Sync => log.sync(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error("{0}")]
    Daemon(String),
    #[error("the daemon no longer answers, so nothing can be recorded: {0}. Start corrald, then this session, again")]
    Unreachable(#[from] io::Error),
}

#[derive(Debug)]
pub enum Authority {
    Local(RefCell<Writer>),
    Remote(Channel),
}

impl Authority {
    pub fn local(state_dir: &Path, subject: Subject) -> Result<Self, Error> {
        Ok(Self::Local(Writer::open(&audit::directory(state_dir), subject)?.into()))
    }

    /// Returns once the report is in the log.
    pub fn report(&self, report: &Report) -> Result<(), Error> {
        match self {
            Self::Local(log) => Ok(report.write_to(&mut log.borrow_mut())?),
            Self::Remote(daemon) => daemon.call::<Result<(), String>>(report, &[])?.0.map_err(Error::Daemon),
        }
    }

    /// Ends the log. A daemon does that itself when the supervisor exits, however it does.
    pub fn close(&self) -> Result<(), Error> {
        match self {
            Self::Local(log) => Ok(log.borrow_mut().close()?),
            Self::Remote(_) => Ok(()),
        }
    }
}
