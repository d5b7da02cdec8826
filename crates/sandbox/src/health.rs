//! Tells a sandbox that was ended on purpose from one that was killed.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Standing,
    Ended,
    Killed,
}

/// Whichever came first stays known, also after the sandbox has been dropped.
#[derive(Clone, Debug, Default)]
pub struct Health(Rc<Cell<State>>);

impl Health {
    pub fn was_killed(&self) -> bool {
        self.0.get() == State::Killed
    }

    pub(super) fn is_standing(&self) -> bool {
        self.0.get() == State::Standing
    }

    pub(super) fn mark_ended(&self) {
        if self.is_standing() {
            self.0.set(State::Ended);
        }
    }

    pub(super) fn mark_killed(&self) {
        if self.is_standing() {
            self.0.set(State::Killed);
        }
    }
}
