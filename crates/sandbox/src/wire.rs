//! The messages between a supervisor and the two processes that hold a sandbox open.

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::plan::{Graft, Guard, Program};
use crate::channel::Channel;
use crate::os_text::any_path;

pub(super) const NEEDS_USER_NAMESPACES: &str =
    "Corral needs unprivileged user namespaces; `corral doctor` says how to allow them here";

/// Why a sandbox could not be made, or could not do what was asked.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {step}: {cause}{}", remedy.as_ref().map(|remedy| format!(". {remedy}")).unwrap_or_default())]
pub struct Error {
    step: String,
    cause: String,
    remedy: Option<String>,
}

impl Error {
    pub(super) fn new(step: impl Display, cause: impl Display) -> Self {
        Self { step: step.to_string(), cause: cause.to_string(), remedy: None }
    }

    pub(super) fn remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.to_owned()), ..self }
    }

    pub fn is_about_user_namespaces(&self) -> bool {
        self.remedy.as_deref() == Some(NEEDS_USER_NAMESPACES)
    }

    /// What went wrong, and the remedy.
    pub fn into_parts(mut self) -> (String, Option<String>) {
        let remedy = self.remedy.take();
        (self.to_string(), remedy)
    }
}

/// Names the step that a failure belongs to.
pub(super) trait Step<T> {
    fn step(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::new(step, cause))
    }
}

/// Work that needs capabilities in the sandbox's namespaces. The reply is a `Result<(), Error>`.
#[derive(Serialize, Deserialize)]
pub(super) enum KeeperRequest {
    Socket(SocketKind, SocketAddr),
    AddAddress(Ipv4Addr),
    /// The files are in place, so these guards can be watched. There is no reply.
    Watch(Vec<Guard>),
    LendTree(#[serde(with = "any_path")] PathBuf),
    /// Carries the tree, if there is one.
    Graft(Graft),
    /// For `/proc/net/tcp` and, if the kernel has it, `tcp6`.
    SocketTables,
}

/// A socket in the sandbox's network namespace.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum SocketKind {
    /// Bound to the address, and listening.
    Listener,
    /// Bound to the address.
    Datagram,
    /// A TCP socket of the address's family, not yet connected.
    Client,
}

/// Work that is done with the job's own rights.
#[derive(Serialize, Deserialize)]
pub(super) enum InitRequest {
    /// Carries the process's channel and its three streams. Init sends `None` there whenever the program stops,
    /// and one [`Outcome`] in the end. It reads signal numbers from it.
    Spawn(Program),
    /// The reply is the path as an `OsText`, and whether it exists.
    Resolve(#[serde(with = "any_path")] PathBuf),
    /// The reply is a `Result<(), Error>` with the master and the slave.
    OpenTerminal,
    /// Stops or continues every process in the sandbox. There is no reply.
    Pause(bool),
}

/// How a program ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(i32),
    Signalled(i32),
    NotStarted { missing: bool, cause: String },
}

impl Outcome {
    /// The status as a shell would report it.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Exited(code) => code as u8,
            Self::Signalled(signal) => 128 + signal as u8,
            Self::NotStarted { missing: true, .. } => 127,
            Self::NotStarted { missing: false, .. } => 126,
        }
    }
}

/// Sends a result, with its descriptors.
pub(super) fn reply(channel: &Channel, result: Result<Vec<OwnedFd>, Error>) -> io::Result<()> {
    let descriptors: Vec<_> = result.iter().flatten().map(AsFd::as_fd).collect();
    channel.send(&result.as_ref().map(|_| ()), &descriptors)
}
