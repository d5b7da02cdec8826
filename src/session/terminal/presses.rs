//! Tells the session that the user has pressed a key, which no job can do.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

/// Ctrl+Y, as a terminal sends it plainly, in kitty's protocol and in xterm's.
const ALWAYS: [&[u8]; 3] = [b"\x19", b"\x1b[121;5u", b"\x1b[27;5;121~"];
/// How long the agent CLI may take to act on a key.
const RECENT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Presses {
    latest: Mutex<Option<Instant>>,
    always: Notify,
}

impl Presses {
    /// `input` is what one read has given.
    pub(super) fn note(&self, input: &[u8]) {
        let is_report = matches!(input, [0x1b, b'[' | b']' | b'P', .., last] if !b"u~".contains(last));
        if !is_report && !input.is_empty() {
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        if ALWAYS.contains(&input) {
            self.always.notify_waiters();
        }
    }

    pub fn has_recent(&self) -> bool {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| at.elapsed() < RECENT)
    }

    /// Returns at the next Ctrl+Y.
    pub async fn always(&self) {
        self.always.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminals_report_is_no_key() {
        let is_key = |input: &[u8]| {
            let presses = Presses::default();
            presses.note(input);
            presses.has_recent()
        };
        assert!([&b"\x16"[..], b"\x1b[118;5u", b"\x1bv"].into_iter().all(is_key));
        assert!(![&b""[..], b"\x1b[I", b"\x1b[0n", b"\x1b]11;rgb:0/0/0\x07"].into_iter().any(is_key));
    }
}
