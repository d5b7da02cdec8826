//! The user's screen, which the job's output shares with questions.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::filter::Filter;
use super::is_readable;

pub struct Screen {
    state: Mutex<State>,
    question_left: Condvar,
    /// Held while output is on its way from the job to the screen.
    carrying: Mutex<()>,
}

struct State {
    terminal: File,
    filter: Filter,
    /// The job's output waits, so that it can neither cover the question nor have the terminal type.
    has_question: bool,
    last_line: LastLine,
}

/// The last line of the job's output that is not blank. Output arrives in pieces of any size.
#[derive(Default)]
struct LastLine {
    has_question_mark: bool,
    has_ended: bool,
    /// Something has been printed since the last line break.
    is_midway: bool,
}

impl LastLine {
    fn follow(&mut self, output: &[u8]) {
        for byte in output {
            self.is_midway = *byte != b'\n';
            if *byte == b'\n' {
                self.has_ended = true;
            } else if !byte.is_ascii_whitespace() {
                self.has_question_mark = *byte == b'?' || (self.has_question_mark && !self.has_ended);
                self.has_ended = false;
            }
        }
    }

    fn is_prompt(&self) -> bool {
        self.is_midway || self.has_question_mark
    }
}

impl State {
    /// Once the user's terminal has gone, the job must still not block on its own.
    fn write(&mut self, bytes: &[u8]) {
        let _ = self.terminal.write_all(bytes);
    }
}

impl Screen {
    pub fn new(terminal: File, filter: Filter) -> Self {
        let state = State { terminal, filter, has_question: false, last_line: LastLine::default() };
        Self { state: state.into(), question_left: Condvar::new(), carrying: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows the job's output, until its terminal is closed.
    pub fn carry_output(&self, mut from_job: File) {
        let mut buffer = [0; 8192];
        while is_readable(from_job.as_fd(), None).is_ok() {
            let _carrying = self.carrying.lock();
            let Ok(length @ 1..) = from_job.read(&mut buffer) else { return };
            let waited = self.question_left.wait_while(self.lock(), |state| state.has_question);
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            let allowed = state.filter.apply(&buffer[..length]);
            state.last_line.follow(&buffer[..length]);
            state.write(&allowed);
        }
    }

    /// Whether the job's output ends as a prompt does: in the middle of a line, or with a question.
    pub fn shows_prompt(&self) -> bool {
        self.lock().last_line.is_prompt()
    }

    /// Waits a moment for what the job has printed. One that stops has just put the screen back in order.
    pub fn await_output(&self, from_job: &File) {
        let deadline = Instant::now() + Duration::from_secs(1);
        let is_pending = || {
            let _carrying = self.carrying.lock();
            is_readable(from_job.as_fd(), Some(Duration::ZERO)).unwrap_or(false)
        };
        while is_pending() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Writes Corral's own text.
    pub fn write(&self, text: &str) {
        self.lock().write(text.as_bytes());
    }

    /// Holds the job's output back, and shows `text` below it.
    pub fn enter_question(&self, text: &str) {
        let mut state = self.lock();
        state.has_question = true;
        let modes = state.filter.modes().enter_question();
        state.write(format!("{modes}\r\n\x1b[J{text}").as_bytes());
    }

    /// Ends the question's line with `text`, and lets the job's output go on.
    pub fn leave_question(&self, text: &str) {
        let mut state = self.lock();
        if std::mem::take(&mut state.has_question) {
            let modes = state.filter.modes().leave_question();
            state.write(format!("{text}\r\n{modes}").as_bytes());
            self.question_left.notify_all();
        }
    }

    /// From now on, what the terminal types goes to the job.
    pub fn leave_shell(&self) {
        let mut state = self.lock();
        state.filter.set_has_keyboard(true);
        let modes = state.filter.modes().leave_shell();
        state.write(modes.as_bytes());
    }

    /// From now on it goes to the shell. Returns when the job last had a query passed on.
    pub fn enter_shell(&self) -> Option<Instant> {
        let mut state = self.lock();
        state.filter.set_has_keyboard(false);
        let modes = state.filter.modes().enter_shell();
        state.write(modes.as_bytes());
        state.filter.take_latest_query()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_is_seen_however_the_output_is_cut() {
        for (output, is_prompt) in [("Go on? [y/N]\r\n\r\n", true), ("Name: ", true), ("Why?\r\nSo.\r\n", false)] {
            for size in 1..=output.len() {
                let mut line = LastLine::default();
                for piece in output.as_bytes().chunks(size) {
                    line.follow(piece);
                }
                assert_eq!(line.is_prompt(), is_prompt, "{output:?} in pieces of {size}");
            }
        }
    }
}
