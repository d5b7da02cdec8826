//! Counts the memory that one side's messages hold while they wait.

use std::cell::Cell;
use std::rc::Rc;

use crate::claude::protocol::Size;
use crate::session::Error;

/// Four times what one request to the Messages API can carry.
const MOST_BYTES: usize = 128 << 20;
/// The work on a request holds about this much, however short it is.
const REQUEST_BYTES: usize = 32 << 10;
/// How often a call's input is held while it waits for an answer: by the gate, its record, the question and the approver.
const COPIES_OF_A_CALL: usize = 10;

pub struct Backlog {
    sender: &'static str,
    bytes: Rc<Cell<usize>>,
}

/// A message's part of a backlog, until it is dropped.
pub struct Share {
    total: Rc<Cell<usize>>,
    bytes: usize,
}

impl Backlog {
    pub fn of(sender: &'static str) -> Self {
        Self { sender, bytes: Rc::default() }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.get() >= MOST_BYTES
    }

    /// Makes room for a message of any size, unless the backlog is full already.
    pub fn admit(&self, size: Size) -> Result<Share, Error> {
        if self.is_full() {
            return Err(Error::Backlog {
                sender: self.sender,
                mebibytes: MOST_BYTES >> 20,
                requests: MOST_BYTES / REQUEST_BYTES,
            });
        }
        let mut bytes = size.bytes;
        if size.is_call {
            bytes *= COPIES_OF_A_CALL;
        }
        if size.is_request {
            bytes = bytes.max(REQUEST_BYTES);
        }
        self.bytes.set(self.bytes.get() + bytes);
        Ok(Share { total: self.bytes.clone(), bytes })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.bytes);
    }
}
