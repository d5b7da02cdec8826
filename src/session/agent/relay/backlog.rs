//! Counts the memory that one side's messages hold while they wait.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;

use super::super::super::Error;
use crate::claude::frames::text;
use crate::wire::json::weight;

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
pub struct Share(Rc<Cell<usize>>, usize);

impl Backlog {
    pub fn of(sender: &'static str) -> Self {
        Self { sender, bytes: Rc::default() }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.get() >= MOST_BYTES
    }

    /// Makes room for a message of any size, unless the backlog is full already.
    pub fn admit(&self, message: &Value) -> Result<Share, Error> {
        if self.is_full() {
            let (mebibytes, requests) = (MOST_BYTES >> 20, MOST_BYTES / REQUEST_BYTES);
            return Err(Error::Backlog { sender: self.sender, mebibytes, requests });
        }
        let is_call = ["can_use_tool", "mcp_call"].contains(&text(&message["request"], "subtype"));
        let bytes = weight(message) * if is_call { COPIES_OF_A_CALL } else { 1 };
        let bytes = bytes.max(if message["type"] == "control_request" { REQUEST_BYTES } else { 0 });
        self.bytes.set(self.bytes.get() + bytes);
        Ok(Share(self.bytes.clone(), bytes))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.set(self.0.get() - self.1);
    }
}
