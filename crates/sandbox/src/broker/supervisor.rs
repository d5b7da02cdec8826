//! The broker's line to its supervisor, and what it has been told over that.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::caller::Caller;
use super::protocol::{Answer, Keeping, Message, Order, Request};
use super::watch::WatchIndex;
use crate::channel::Channel;
use crate::sys::notify::Listener;

/// How often a broker that waits for an answer looks whether its caller still does.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub struct Supervisor {
    channel: Channel,
    requests: u64,
    /// `None` until it has prepared.
    pub watch: Option<WatchIndex>,
    pub list: Option<OwnedFd>,
    /// Orders that have yet to be carried out.
    pub keeping: Option<(Keeping, OwnedFd)>,
    pub call: Option<String>,
    pub trees: Vec<(PathBuf, bool, Option<OwnedFd>)>,
}

impl Supervisor {
    pub fn new(channel: Channel) -> Self {
        Self { channel, requests: 0, watch: None, list: None, keeping: None, call: None, trees: Vec::new() }
    }

    pub fn note_listening(&self) {
        let _ = self.channel.send(&Message::Listening, &[]);
    }

    /// Takes in one order. Returns it if it answers the latest request.
    pub fn hear(&mut self) -> io::Result<Option<(Answer, Option<OwnedFd>)>> {
        let (order, mut descriptors) = self.channel.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
        match order {
            Order::Watch(watch) => self.watch = Some(WatchIndex::new(watch)),
            Order::Keep(keeping) => self.keeping = descriptors.pop().map(|store| (keeping, store)),
            Order::List => self.list = descriptors.pop(),
            Order::Call(call) => self.call = Some(call),
            Order::Tree { path, is_writable } => {
                self.watch.take_if(|_| is_writable);
                self.trees.push((path, is_writable, descriptors.pop()));
            }
            Order::Answer(number, answer) if number == self.requests => return Ok(Some((answer, descriptors.pop()))),
            Order::Answer(..) => {}
        }
        Ok(None)
    }

    /// Without an answer, the caller's call fails.
    pub fn ask(
        &mut self,
        listener: &Listener,
        caller: Option<Caller>,
        request: Request,
        files: &[BorrowedFd<'_>],
    ) -> Result<(Answer, Option<OwnedFd>), Errno> {
        self.requests += 1;
        let program = caller.map(Caller::program).unwrap_or_default();
        let message = Message::Request { number: self.requests, caller: program, request };
        self.channel.send(&message, files).map_err(|_| Errno::IO)?;
        loop {
            if self.channel.has_news_by(Instant::now() + LOOK_EVERY) {
                if let Some(answer) = self.hear().map_err(|_| Errno::IO)? {
                    return Ok(answer);
                }
            } else if !caller.is_some_and(|caller| listener.is_waiting(caller.id)) {
                let _ = self.channel.send(&Message::Withdraw(self.requests), &[]);
                return Err(Errno::INTR);
            }
        }
    }
}

impl AsFd for Supervisor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
