//! Tells the answer to a question from keys that were typed for the job. It takes keys and times, and does no I/O.
//!
//! An answer starts with the code that the question shows. Every other key is the job's. A stage ends only on silence
//! that was seen, so a late reader shortens no wait.

use std::time::{Duration, Instant};

use crate::authority::Choice;

/// How long typing must have stopped before a question takes the screen.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a question is on the screen before it asks for an answer.
const READING_TIME: Duration = Duration::from_millis(800);
/// How long a whole answer waits for the Enter that may follow it, which must not reach the job.
const ENTER_TIME: Duration = Duration::from_millis(800);
/// How long the start of an answer waits for its next key.
const TYPING_TIME: Duration = Duration::from_secs(3);

/// What may follow the code.
const ANSWERS: [(&[u8], Choice); 6] = [
    (b"y", Choice::Allow),
    (b"y\r", Choice::Allow),
    (b"yes\r", Choice::Allow),
    (b"n", Choice::Deny),
    (b"n\r", Choice::Deny),
    (b"no\r", Choice::Deny),
];

/// The further answers to a question about a grant.
const LIFETIMES: [(&[u8], Choice); 4] = [
    (b"s", Choice::AllowSession),
    (b"s\r", Choice::AllowSession),
    (b"p", Choice::AllowProject),
    (b"p\r", Choice::AllowProject),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Hold the job's output, and show the question.
    Show,
    /// Choose a code, show it, and give it to [`Prompt::invite`].
    Invite,
    /// Give the screen back until the next pause.
    Postpone,
    Answer(Choice),
    SendToJob(Vec<u8>),
}

#[derive(Default)]
enum Stage {
    #[default]
    NoQuestion,
    AwaitingPause,
    Shown(Instant),
    Inviting {
        code: String,
    },
}

#[derive(Default)]
pub struct Prompt {
    stage: Stage,
    /// The question takes [`LIFETIMES`].
    pub has_lifetimes: bool,
    /// The keys that may turn out to be an answer.
    held: Vec<u8>,
    /// When the silence since the latest input will be long enough.
    quiet_at: Option<Instant>,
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

    /// From now on an answer counts, if it starts with `code`.
    pub fn invite(&mut self, code: String) {
        self.stage = Stage::Inviting { code };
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
            Stage::Inviting { .. } if self.held.is_empty() => None,
            Stage::AwaitingPause | Stage::Inviting { .. } => self.quiet_at,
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
            Stage::Shown(_) => vec![Action::Invite],
            Stage::Inviting { .. } => match self.held_answer() {
                Some(choice) => {
                    self.withdraw();
                    vec![Action::Answer(choice)]
                }
                None => self.pass_on_held(now),
            },
        }
    }

    /// Takes what one read has returned.
    pub fn on_input(&mut self, bytes: &[u8], now: Instant) -> Vec<Action> {
        if is_reply(bytes) {
            return vec![Action::SendToJob(bytes.to_vec())];
        }
        self.held.extend_from_slice(bytes);
        let typed = self.held.to_ascii_lowercase();
        if !self.answers().iter().any(|(keys, _)| keys.starts_with(&typed)) {
            return self.pass_on_held(now);
        }
        self.quiet_at = Some(now + if self.held_answer().is_some() { ENTER_TIME } else { TYPING_TIME });
        Vec::new()
    }

    /// Each way to answer now.
    fn answers(&self) -> Vec<(Vec<u8>, Choice)> {
        let Stage::Inviting { code } = &self.stage else { return Vec::new() };
        let all = ANSWERS.iter().chain(if self.has_lifetimes { &LIFETIMES[..] } else { &[] });
        all.map(|(keys, choice)| ([code.as_bytes(), keys].concat(), *choice)).collect()
    }

    fn held_answer(&self) -> Option<Choice> {
        self.answers().into_iter().find(|(keys, _)| keys.eq_ignore_ascii_case(&self.held)).map(|(_, choice)| choice)
    }

    fn pass_on_held(&mut self, now: Instant) -> Vec<Action> {
        let keys = std::mem::take(&mut self.held);
        self.quiet_at = Some(now + PAUSE);
        if matches!(self.stage, Stage::Shown(_) | Stage::Inviting { .. }) {
            self.stage = Stage::AwaitingPause;
            return vec![Action::Postpone, Action::SendToJob(keys)];
        }
        vec![Action::SendToJob(keys)]
    }
}

/// Whether the terminal itself typed this. A job that keeps querying it must not keep a question away.
fn is_reply(input: &[u8]) -> bool {
    matches!(input, [0x1b, b'[' | b']' | b'P', _, .., b'c' | b'n' | b'R' | b't' | b'y' | 0x07 | b'\\'])
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "472";

    /// Plays input at its times, in milliseconds, with a question at `asked`. Returns the answer, and the job's keys.
    fn play(code: &str, asked: u64, input: &[(u64, &str)]) -> (Option<Choice>, String) {
        let start = Instant::now();
        let mut prompt = Prompt::default();
        let mut answer = None;
        let mut for_job = Vec::new();
        for time in (0..200_000).step_by(10) {
            let now = start + Duration::from_millis(time);
            let mut actions = if time == asked { prompt.ask(now) } else { Vec::new() };
            match input.iter().find(|(at, _)| *at == time) {
                Some((_, keys)) => actions.extend(prompt.on_input(keys.as_bytes(), now)),
                None => actions.extend(prompt.on_silence(now)),
            }
            for action in actions {
                match action {
                    Action::Invite => prompt.invite(code.into()),
                    Action::Answer(choice) => answer = Some(choice),
                    Action::SendToJob(keys) => for_job.extend(keys),
                    Action::Show | Action::Postpone => {}
                }
            }
        }
        (answer, String::from_utf8(for_job).unwrap())
    }

    #[test]
    fn somebody_who_has_read_the_question_answers_it() {
        assert_eq!(play(CODE, 0, &[(1000, "472y")]), (Some(Choice::Allow), String::new()));
        let slow = [(1000, "4"), (3000, "7"), (5000, "2"), (7000, "N"), (7200, "\r")];
        assert_eq!(play(CODE, 0, &slow), (Some(Choice::Deny), String::new()));
        assert_eq!(play(CODE, 100, &[(0, "y"), (200, "y"), (2200, "472yes\r")]), (Some(Choice::Allow), "yy".into()));
        assert_eq!(play("", 0, &[(1000, "y")]), (Some(Choice::Allow), String::new()));
        assert_eq!(play("", 0, &[(1000, "n"), (1200, "o"), (1400, "\r")]), (Some(Choice::Deny), String::new()));
    }

    #[test]
    fn keys_without_the_code_answer_nothing_at_any_moment_and_none_is_lost() {
        for keys in ["y", "n", "y\r", "yes\r", "\r", "4", "472", "473y", "1472y"] {
            for gap in [30, 500, 1000, 2000, 3500, 9000] {
                for asked in [0, gap / 20 * 10] {
                    let input: Vec<_> = (1..=12).map(|number| (number * gap, keys)).collect();
                    assert_eq!(play(CODE, asked, &input), (None, keys.repeat(12)), "{keys:?} every {gap} ms");
                }
            }
        }
    }

    #[test]
    fn without_a_code_a_key_that_is_early_or_starts_a_word_answers_nothing() {
        for input in [
            &[(500, "y")][..],
            &[(2000, "y"), (2500, "y"), (3000, "y")],
            &[(2000, "n"), (2100, "o"), (2200, "w")],
            &[(2000, "y"), (2100, "e")],
            &[(2000, "\r")],
        ] {
            assert_eq!(play("", 0, input), (None, input.iter().map(|(_, keys)| *keys).collect()));
        }
    }

    #[test]
    fn a_terminals_reply_is_no_answer_however_it_is_cut() {
        let reply = "\x1b[?472;2$y";
        for cut in 1..reply.len() {
            assert_eq!(play(CODE, 0, &[(2000, &reply[..cut]), (9000, &reply[cut..])]), (None, reply.into()));
        }
        assert_eq!(play(CODE, 100, &[(0, reply), (1000, "472y")]), (Some(Choice::Allow), reply.into()));
    }
}
