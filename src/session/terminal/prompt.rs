//! Tells the answer to a question from keys that were typed for the job. It takes keys and times, and does no I/O.
//!
//! An answer stands alone. Typing has paused, the question has been on the screen for a moment, and nothing follows.
//! Every other key is the job's. A stage ends only on silence that was seen, so a late reader shortens no wait.

use std::time::{Duration, Instant};

use crate::authority::Choice;

/// How long typing must have stopped before a question takes the screen.
const PAUSE: Duration = Duration::from_secs(1);
/// Somebody who answers a program's own questions types slowly. The pause outlasts their rhythm, up to this.
const SLOWEST_RHYTHM: Duration = Duration::from_secs(5);
/// The rhythm that is assumed after a first `y` or `n`.
const USUAL_RHYTHM: Duration = Duration::from_secs(2);
/// A key that comes sooner than this after a question was on its way already.
const READING_TIME: Duration = Duration::from_millis(800);
/// A key that another follows within this time was the start of something else.
const SETTLING_TIME: Duration = Duration::from_millis(800);

const ANSWERS: [(&[u8], Choice); 6] = [
    (b"y", Choice::Allow),
    (b"y\r", Choice::Allow),
    (b"yes\r", Choice::Allow),
    (b"n", Choice::Deny),
    (b"n\r", Choice::Deny),
    (b"no\r", Choice::Deny),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Hold the job's output, and show the question.
    Show,
    /// Say that an answer counts from now on.
    Invite,
    /// Give the screen back until the next pause.
    Postpone,
    Answer(Choice),
    SendToJob(Vec<u8>),
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    NoQuestion,
    AwaitingPause,
    Shown(Instant),
    Inviting,
}

/// Where the input so far ends. A terminal's reply can end in `y`, and can arrive in pieces.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Position {
    #[default]
    BetweenKeys,
    AfterEscape,
    InSequence,
}

#[derive(Default)]
pub struct Prompt {
    stage: Stage,
    /// The keys that may turn out to be an answer.
    held: Vec<u8>,
    /// When the silence since the latest input will be long enough.
    quiet_at: Option<Instant>,
    /// When the job last got a `y` or an `n`.
    latest_letter: Option<Instant>,
    position: Position,
}

impl Prompt {
    /// Starts a question. In the middle of typing, it is shown once without holding anything up.
    pub fn ask(&mut self, now: Instant) -> Vec<Action> {
        if self.quiet_at.is_some_and(|quiet_at| now < quiet_at) {
            self.stage = Stage::AwaitingPause;
            return vec![Action::Show, Action::Postpone];
        }
        self.stage = Stage::Shown(now);
        vec![Action::Show]
    }

    /// Ends the question unanswered. Returns the keys that were held, which are the job's.
    pub fn withdraw(&mut self) -> Vec<u8> {
        self.stage = Stage::NoQuestion;
        std::mem::take(&mut self.held)
    }

    /// When to call [`Self::on_silence`], if no input comes before.
    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::NoQuestion => None,
            Stage::Shown(since) => Some(since + READING_TIME),
            Stage::Inviting if self.held.is_empty() => None,
            Stage::AwaitingPause | Stage::Inviting => self.quiet_at,
        }
    }

    pub fn on_silence(&mut self, now: Instant) -> Vec<Action> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        match self.stage {
            Stage::NoQuestion => Vec::new(),
            Stage::AwaitingPause => {
                self.stage = Stage::Shown(now);
                vec![Action::Show]
            }
            Stage::Shown(_) => {
                self.stage = Stage::Inviting;
                vec![Action::Invite]
            }
            Stage::Inviting => match ANSWERS.iter().find(|(keys, _)| keys.eq_ignore_ascii_case(&self.held)) {
                Some((_, choice)) => {
                    self.withdraw();
                    vec![Action::Answer(*choice)]
                }
                None => self.pass_on_held(now),
            },
        }
    }

    /// Takes what one read has returned.
    pub fn on_input(&mut self, bytes: &[u8], now: Instant) -> Vec<Action> {
        // Anything longer is a paste, or comes from the terminal itself.
        let is_typed = matches!(bytes, [_] | [_, b'\r']) && self.position != Position::InSequence;
        self.follow(bytes);
        if is_reply(bytes) {
            return vec![Action::SendToJob(bytes.to_vec())];
        }
        self.held.extend_from_slice(bytes);
        let typed = self.held.to_ascii_lowercase();
        let may_be_answer = is_typed && ANSWERS.iter().any(|(keys, _)| keys.starts_with(&typed));
        if matches!(self.stage, Stage::Inviting) && may_be_answer {
            self.quiet_at = Some(now + SETTLING_TIME);
            return Vec::new();
        }
        self.pass_on_held(now)
    }

    fn pass_on_held(&mut self, now: Instant) -> Vec<Action> {
        let keys = std::mem::take(&mut self.held);
        if keys.first().is_some_and(|key| b"yYnN".contains(key)) {
            let gap = self.latest_letter.replace(now).map(|earlier| now - earlier);
            let rhythm = gap.filter(|gap| *gap <= SLOWEST_RHYTHM).unwrap_or(USUAL_RHYTHM);
            self.quiet_at = Some(now + PAUSE.max(rhythm * 3 / 2));
        } else {
            self.quiet_at = self.quiet_at.max(Some(now + PAUSE));
        }
        if matches!(self.stage, Stage::Shown(_) | Stage::Inviting) {
            self.stage = Stage::AwaitingPause;
            return vec![Action::Postpone, Action::SendToJob(keys)];
        }
        vec![Action::SendToJob(keys)]
    }

    fn follow(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.position = match (self.position, byte) {
                (_, 0x1b) => Position::AfterEscape,
                (Position::AfterEscape, b'[') | (Position::InSequence, 0x20..=0x3f) => Position::InSequence,
                _ => Position::BetweenKeys,
            };
        }
    }
}

/// Whether the terminal itself typed this. A job that keeps querying it must not keep a question away.
fn is_reply(input: &[u8]) -> bool {
    matches!(input, [0x1b, b'[' | b']' | b'P', _, .., b'c' | b'n' | b'R' | b't' | b'y' | 0x07 | b'\\'])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays input at its times, in milliseconds, with a question at `asked`. Returns the answer, and the job's keys.
    fn play(asked: u64, input: &[(u64, &str)]) -> (Option<Choice>, String) {
        let start = Instant::now();
        let mut prompt = Prompt::default();
        let mut actions = Vec::new();
        for time in (0..60_000).step_by(10) {
            let now = start + Duration::from_millis(time);
            if time == asked {
                actions.extend(prompt.ask(now));
            }
            match input.iter().find(|(at, _)| *at == time) {
                Some((_, keys)) => actions.extend(prompt.on_input(keys.as_bytes(), now)),
                None => actions.extend(prompt.on_silence(now)),
            }
        }
        let mut answer = None;
        let mut for_job = Vec::new();
        for action in actions {
            match action {
                Action::Answer(choice) => answer = Some(choice),
                Action::SendToJob(keys) => for_job.extend(keys),
                _ => {}
            }
        }
        (answer, String::from_utf8(for_job).unwrap())
    }

    #[test]
    fn somebody_who_has_read_the_question_answers_it() {
        assert_eq!(play(0, &[(1000, "y")]), (Some(Choice::Allow), String::new()));
        assert_eq!(play(0, &[(1000, "N"), (1200, "\r")]), (Some(Choice::Deny), String::new()));
        let spelt = [(1000, "y"), (1200, "e"), (1400, "s"), (1600, "\r")];
        assert_eq!(play(0, &spelt), (Some(Choice::Allow), String::new()));
        assert_eq!(play(100, &[(0, "y"), (200, "y"), (2200, "y")]), (Some(Choice::Allow), "yy".into()));
        assert_eq!(play(100, &[(0, "\x1b"), (2000, "y")]), (Some(Choice::Allow), "\x1b".into()));
    }

    #[test]
    fn steady_typing_at_any_pace_answers_nothing_and_loses_nothing() {
        for keys in ["y", "n", "y\r", "yes\r", "\r"] {
            for gap in [30, 200, 500, 1000, 2000, 3500] {
                let input: Vec<_> = (0..12).map(|number| (number * gap, keys)).collect();
                assert_eq!(play(gap / 20 * 10, &input), (None, keys.repeat(12)), "{keys:?} every {gap} ms");
            }
        }
    }

    #[test]
    fn typing_that_starts_after_the_question_goes_to_the_job() {
        for input in [
            &[(500, "y")][..],
            &[(2000, "y"), (2500, "y"), (3000, "y")],
            &[(2000, "y"), (2100, "\r"), (2600, "y"), (2700, "\r")],
            &[(2000, "n"), (2100, "o"), (2200, "w")],
            &[(2000, "y"), (2100, "e")],
            &[(2000, "\r")],
            &[(2000, "yes\r")],
            &[(2000, "\x1b[200~y\x1b[201~")],
        ] {
            assert_eq!(play(0, input), (None, input.iter().map(|(_, keys)| *keys).collect()));
        }
    }

    #[test]
    fn a_terminals_reply_is_no_answer_however_it_is_cut() {
        let reply = "\x1b[?2026;2$y";
        for cut in 1..reply.len() {
            assert_eq!(play(0, &[(2000, &reply[..cut]), (9000, &reply[cut..])]), (None, reply.into()));
        }
        assert_eq!(play(100, &[(0, reply), (1000, "y")]), (Some(Choice::Allow), reply.into()));
    }
}
