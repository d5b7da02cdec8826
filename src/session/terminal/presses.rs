//! Tells the session that the user has pressed a key, which no job can do.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc};

use super::typed::Typed;

/// Ctrl+Y, as a terminal sends it plainly, in kitty's protocol and in xterm's.
const ALWAYS: [&[u8]; 3] = [b"\x19", b"\x1b[121;5u", b"\x1b[27;5;121~"];
/// The keys that answer a prompt of the terminal UI: Enter, Escape and Ctrl+C, plainly and in kitty's protocol.
const ANSWERS: [&[u8]; 6] = [b"\r", b"\x1b", b"\x03", b"\x1b[13u", b"\x1b[27u", b"\x1b[99;5u"];
/// How long the agent CLI may take to act on a key.
const RECENT: Duration = Duration::from_secs(5);

/// How long a line waits for the session.
const LINE_PATIENCE: Duration = Duration::from_secs(5);

/// A line that the user has entered. The job gets its Enter once the sender has been dropped.
pub type EnteredLine = (String, std::sync::mpsc::Sender<()>);

#[derive(Default)]
pub struct Presses {
    typed: Mutex<Typed>,
    lines: OnceLock<mpsc::UnboundedSender<EnteredLine>>,
    latest: Mutex<Option<Instant>>,
    always: Notify,
    answered: Notify,
}

impl Presses {
    /// `input` is what one read has given.
    pub(super) fn note(&self, input: &[u8]) {
        let is_report = matches!(input, [0x1b, b'[' | b']' | b'P', .., last] if !b"u~".contains(last));
        if !is_report && !input.is_empty() {
            *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        // The arrows look like reports, and move the cursor.
        if !is_report || matches!(input, [.., b'A'..=b'D' | b'F' | b'H']) {
            self.hold_line(input);
        }
        if ALWAYS.contains(&input) {
            self.always.notify_waiters();
        } else if ANSWERS.contains(&input) || matches!(input, [b'1'..=b'9' | b'y' | b'n'] | [.., b'\r']) {
            self.answered.notify_waiters();
        }
    }

    fn hold_line(&self, input: &[u8]) {
        let Some(lines) = self.lines.get() else { return };
        let entered = self.typed.lock().unwrap_or_else(PoisonError::into_inner).take_in(input);
        if let Some(line) = entered {
            let (sender, done) = std::sync::mpsc::channel();
            let _ = lines.send((line, sender));
            let _ = done.recv_timeout(LINE_PATIENCE);
        }
    }

    /// Gives the lines from now on, to the first caller.
    pub fn entered_lines(&self) -> mpsc::UnboundedReceiver<EnteredLine> {
        let (sender, lines) = mpsc::unbounded_channel();
        let _ = self.lines.set(sender);
        lines
    }

    pub fn has_recent(&self) -> bool {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| at.elapsed() < RECENT)
    }

    /// Whether Ctrl+Y comes before a key that may answer a prompt in another way.
    pub async fn is_always_next(&self) -> bool {
        tokio::select! {
            biased;
            () = self.answered.notified() => false,
            () = self.always.notified() => true,
        }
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
