//! Counts what goes to a remote server and comes from it, for the tool call that each message belongs to.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use serde_json::Value;

use super::message::Message;
use crate::proxy::{Direction, Tally};

/// Where the CLI names the tool call in a request.
const CALL: &str = "claudecode/toolUseId";
const MOST_UNANSWERED: usize = 1024;

/// Gives the tally of the call with this id. Without one, that is the latest call's.
type Tallies = Box<dyn Fn(Option<&str>) -> Rc<Tally>>;

pub struct Traffic {
    tallies: Tallies,
    /// By the number of each request. Its answer may come on another connection.
    unanswered: RefCell<VecDeque<(u64, Rc<Tally>)>>,
}

impl Traffic {
    pub fn new(tallies: impl Fn(Option<&str>) -> Rc<Tally> + 'static) -> Self {
        Self { tallies: Box::new(tallies), unanswered: RefCell::default() }
    }

    /// The tally for what carries no message.
    pub fn of_connection(&self) -> Rc<Tally> {
        (self.tallies)(None)
    }

    /// The tally for a message that is about to be sent, and for its answer.
    pub fn of_sent(&self, message: &Message<'_>) -> Rc<Tally> {
        let tally = (self.tallies)(message.params.meta[CALL].as_str());
        if let Some(number) = message.id.and_then(Value::as_u64).filter(|_| message.is_request()) {
            let mut unanswered = self.unanswered.borrow_mut();
            unanswered.retain(|(other, _)| *other != number);
            unanswered.truncate(MOST_UNANSWERED - 1);
            unanswered.push_front((number, tally.clone()));
        }
        tally
    }

    /// `answered` is the id of the request that these bytes answer.
    pub fn add_received(&self, answered: Option<&Value>, bytes: usize) {
        let mut unanswered = self.unanswered.borrow_mut();
        let place = unanswered.iter().position(|(number, _)| answered.is_some_and(|id| id == number));
        let tally =
            place.and_then(|place| unanswered.remove(place)).map_or_else(|| self.of_connection(), |(_, tally)| tally);
        tally.add_bytes(Direction::In, bytes);
    }
}
