//! Waits on the channels of `corral-sandbox`, which has no async runtime.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::net::SocketFlags;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::channel::{Channel, MAX_BYTES, Received};
use crate::sandbox::{Outcome, Process};

/// Lets the runtime say when `descriptor` has something to read.
#[expect(
    deprecated,
    reason = "its successor is unsafe, for want of the promise that `AsFd` makes: the descriptor stays open"
)]
pub fn watch<T: AsFd + AsRawFd>(descriptor: T) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(descriptor, Interest::READABLE)
}

/// Both methods are cancel safe, and take one reader at a time.
pub trait Receive {
    /// The next message. `None` means that the peer has gone.
    async fn next<T: DeserializeOwned>(&self) -> io::Result<Option<Received<T>>> {
        self.next_within(MAX_BYTES).await
    }

    /// A message of more than `most` bytes is dropped unread, with `ErrorKind::FileTooLarge`.
    async fn next_within<T: DeserializeOwned>(&self, most: u64) -> io::Result<Option<Received<T>>>;
}

impl Receive for Channel {
    async fn next_within<T: DeserializeOwned>(&self, most: u64) -> io::Result<Option<Received<T>>> {
        watch(self.as_fd())?.async_io(Interest::READABLE, |_| self.try_receive(most)).await
    }
}

pub trait Wait {
    /// Waits for the end. A program that stops itself is continued, since it has no shell above it to do that.
    async fn wait(&self) -> Outcome;

    /// `None` when the program has stopped.
    async fn stop_or_end(&self) -> Option<Outcome>;
}

impl Wait for Process {
    async fn wait(&self) -> Outcome {
        loop {
            match self.stop_or_end().await {
                Some(outcome) => return outcome,
                None => self.signal(Signal::SIGCONT),
            }
        }
    }

    async fn stop_or_end(&self) -> Option<Outcome> {
        self.interpret(self.reports().next().await)
    }
}

/// A socket on which channels arrive.
pub struct Listener(AsyncFd<OwnedFd>);

impl Listener {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        watch(socket).map(Self)
    }

    /// Waits for the next peer. A shortage of descriptors is waited out.
    pub async fn accept(&self) -> Channel {
        let accept = |socket: &OwnedFd| Ok(rustix::net::accept_with(socket, SocketFlags::CLOEXEC)?);
        loop {
            match self.0.async_io(Interest::READABLE, accept).await {
                Ok(socket) => return socket.into(),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }
}
