//! Says when the results of a job's changes are to be noted.

use std::time::{Duration, Instant};

/// How soon after a change its result is noted, however busy the job is. A file that somebody else writes before then
/// cannot be taken back. While a file stays open, the pause doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Pace {
    pause: Duration,
    due: Option<Instant>,
    /// Looking at many open files must not take all of the broker's time.
    shortest: Duration,
}

impl Pace {
    pub fn note_change(&mut self) {
        self.pause = FIRST_PAUSE.max(self.shortest);
        let soon = Instant::now() + self.pause;
        self.due = Some(self.due.unwrap_or(soon).min(soon));
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub fn note_look(&mut self, took: Duration, needs_another: bool) {
        self.shortest = took * 4;
        self.pause = LONGEST_PAUSE.min(self.pause * 2).max(self.shortest);
        self.due = needs_another.then(|| Instant::now() + self.pause);
    }
}
