//! `corral watch`

use std::collections::HashSet;
use std::error::Error;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use rustix::termios::{self, OptionalActions, Termios};
use serde_json::{Map, Value};
use tokio::signal::unix::{SignalKind, signal};

use super::listings::{choices, question_lines, session_table};
use crate::daemon::client::{Client, Feed, Listed};
use crate::daemon::rows::{ApprovalRow, DenialRow, SessionRow};
use crate::printing::{abridged, printable, printable_json};

/// An answer that comes sooner than this after a question appeared, or after such an answer, was meant for another.
const READING_TIME: Duration = Duration::from_millis(800);
/// Each choice, and its key.
const KEYS: [(&str, &str); 3] =
    [("allow", "a allow once"), ("allow-session", "s allow for the session"), ("deny", "d deny")];
const OTHER_KEYS: &str = "n next   space more   q quit";

#[derive(Default)]
struct View {
    sessions: Vec<Listed<SessionRow>>,
    denials: Vec<Listed<DenialRow>>,
    approvals: Vec<Listed<ApprovalRow>>,
    /// The question that the keys answer, and since when it has been shown.
    shown: Option<(String, Instant)>,
    /// The first line of it that is on the screen.
    scrolled: usize,
    message: String,
}

pub fn run(client: &Client, json: bool) -> Result<(), Box<dyn Error>> {
    client.runtime.block_on(async {
        let feed = client.feed().await?;
        let is_live = !json && io::stdin().is_terminal() && io::stdout().is_terminal();
        if is_live { live(client, feed).await } else { stream(client, feed, json).await }
    })
}

/// Prints each change as a line. Questions are answered with `corral approve` and `corral deny`.
async fn stream(client: &Client, mut feed: Feed, json: bool) -> Result<(), Box<dyn Error>> {
    let mut view = View::default();
    let mut seen = HashSet::new();
    loop {
        if view.refresh(client).await.is_ok() {
            let earlier = std::mem::take(&mut seen);
            for line in view.lines() {
                if !earlier.contains(&line.key) {
                    line.print(json)?;
                }
                seen.insert(line.key);
            }
        }
        feed.changed().await?;
    }
}

/// A session, a denial or a question, as a stream shows it.
struct Line<'a> {
    event: &'static str,
    /// A row is printed again when this changes.
    key: String,
    text: String,
    json: &'a Map<String, Value>,
}

impl Line<'_> {
    fn print(&self, as_json: bool) -> io::Result<()> {
        if as_json {
            let fields = [("event".to_owned(), self.event.into())].into_iter().chain(self.json.clone());
            writeln!(io::stdout(), "{}", printable_json(&Value::Object(fields.collect())))
        } else {
            writeln!(io::stdout(), "{}", printable(&format!("{} {} {}", self.event, self.key, self.text)))
        }
    }
}

/// The alternate screen, with keys read one by one, until this is dropped.
struct Screen(Termios);

impl Screen {
    fn take() -> io::Result<Self> {
        let saved = termios::tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &raw)?;
        io::stdout().write_all(b"\x1b[?1049h\x1b[?25l").map(|()| Self(saved))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = io::stdout().write_all(b"\x1b[?25h\x1b[?1049l").and_then(|()| io::stdout().flush());
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

async fn live(client: &Client, mut feed: Feed) -> Result<(), Box<dyn Error>> {
    let _screen = Screen::take()?;
    let mut view = View::default();
    let mut resized = signal(SignalKind::window_change())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let (sender, mut keys) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut typed = [0; 64];
        // An escape sequence or a paste is not an answer.
        while let Ok(count @ 1..) = io::stdin().read(&mut typed) {
            let _ = sender.send((if count == 1 { typed[0] } else { 0 }, Instant::now()));
        }
    });
    loop {
        if let Err(error) = view.refresh(client).await {
            view.message = error.to_string();
        }
        view.draw()?;
        tokio::select! {
            changed = feed.changed() => changed?,
            _ = resized.recv() => {}
            _ = terminated.recv() => return Ok(()),
            key = keys.recv() => match key {
                None | Some((b'q' | 3 | 4, _)) => return Ok(()),
                Some((key, at)) => view.press(client, key, at).await,
            },
        }
    }
}

/// Whether a key at `at` answers a question that has waited `since`. One that is too early starts the wait again.
fn is_answer(since: &mut Instant, at: Instant) -> bool {
    let has_waited = at > *since + READING_TIME;
    *since = at.max(*since);
    has_waited
}

fn screen_size() -> (usize, usize) {
    let size = termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 1 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

/// Breaks a line, taking every character past ASCII for a wide one, so that none can fall off the screen.
fn wrapped(line: &str, width: usize) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut used = 0;
    for c in line.chars() {
        let wide = if c.is_ascii() { 1 } else { 2 };
        if used + wide > width {
            parts.push(std::mem::take(&mut part));
            used = 0;
        }
        part.push(c);
        used += wide;
    }
    parts.push(part);
    parts
}

impl View {
    async fn refresh(&mut self, client: &Client) -> Result<(), Box<dyn Error>> {
        self.approvals = client.watch().await?;
        self.sessions = client.sessions().await?;
        self.denials = client.denials().await?;
        if self.position().is_none() {
            self.show(0);
        }
        Ok(())
    }

    fn lines(&self) -> Vec<Line<'_>> {
        let mut lines = Vec::new();
        for Listed { row, json } in &self.sessions {
            let key = format!("{} {}", row.id, row.state);
            lines.push(Line { event: "session", key, text: format!(" {}", row.command), json });
        }
        for Listed { row, json } in &self.denials {
            let key = format!("{} {}", row.session, row.time);
            let text = format!("{} {}", Value::from(row.what.as_str()), row.reason);
            lines.push(Line { event: "denial", key, text, json });
        }
        for Listed { row, json } in &self.approvals {
            let text = format!("{} {}", question_lines(row).join(", "), row.reason);
            lines.push(Line { event: "approval", key: format!("{} ", row.id), text, json });
        }
        lines
    }

    fn position(&self) -> Option<usize> {
        self.approvals.iter().position(|approval| self.shown.as_ref().is_some_and(|(id, _)| approval.row.id == *id))
    }

    fn show(&mut self, position: usize) {
        let approval = self.approvals.get(position).or(self.approvals.first());
        self.shown = approval.map(|approval| (approval.row.id.clone(), Instant::now()));
        self.scrolled = 0;
    }

    async fn press(&mut self, client: &Client, key: u8, at: Instant) {
        let choice = match key {
            b'a' => "allow",
            b's' => "allow-session",
            b'd' => "deny",
            b'n' | b'\t' => return self.show(self.position().map_or(0, |position| position + 1)),
            b' ' => return self.scrolled += (screen_size().1 / 2).max(1),
            _ => return,
        };
        let Some((id, since)) = &mut self.shown else { return };
        if !is_answer(since, at) {
            self.message = "Read the question, and press the key again".into();
            return;
        }
        let answered = client.ask::<()>(None, "Answer", &(&*id, choice)).await;
        self.message = answered.map_or_else(|error| error.to_string(), |()| format!("Answered {id}: {choice}"));
    }

    fn question(&mut self, width: usize, room: usize) -> Vec<String> {
        let Some(position) = self.position() else { return vec!["No question is waiting.".into()] };
        let approval = &self.approvals[position].row;
        let count = self.approvals.len();
        let left = approval.seconds_left;
        let mut lines = vec![
            format!("QUESTION {} of {count}: {} ({left}s left)", position + 1, printable(&approval.tool_name)),
            format!("From {} in {}", printable(&approval.user), printable(&approval.workspace)),
            format!("Why: {}", printable(&approval.reason)),
        ];
        let body: Vec<_> = question_lines(approval).iter().flat_map(|line| wrapped(line, width - 1)).collect();
        if self.scrolled >= body.len() {
            self.scrolled = 0;
        }
        lines.extend(body.iter().skip(self.scrolled).take(room).map(|line| format!(">{line}")));
        let hidden = body.len() + 3 - lines.len();
        if hidden > 0 {
            lines.push(format!("{hidden} lines are not shown; press space"));
        }
        lines
    }

    fn draw(&mut self) -> io::Result<()> {
        let (width, height) = screen_size();
        let offered = self.position().map(|position| choices(&self.approvals[position].row));
        let keys = KEYS.into_iter().filter(|(choice, _)| offered.is_none_or(|offered| offered.contains(choice)));
        let keys: Vec<_> = keys.map(|(_, key)| key).chain([OTHER_KEYS]).collect();
        let mut lines = vec![keys.join("   "), printable(&self.message)];
        lines.extend(self.question(width, (height / 2).max(1)));
        let running = self.sessions.iter().map(|session| &session.row).filter(|session| !session.has_ended());
        lines.extend(["", "SESSIONS"].into_iter().chain(session_table(running).lines()).map(str::to_owned));
        lines.extend(["", "DENIALS, latest first"].map(str::to_owned));
        lines.extend(self.denials.iter().rev().take(height).map(|denial| {
            let DenialRow { time, session, what, reason, .. } = &denial.row;
            printable(&format!(
                "{:.8}Z  {session:.8}  {}: {reason}",
                time.get(11..).unwrap_or(time),
                abridged(what, 60)
            ))
        }));
        let fitted = lines.iter().take(height).map(|line| format!("\x1b[2K{}", wrapped(line, width).swap_remove(0)));
        write!(io::stdout(), "\x1b[H{}\x1b[J", fitted.collect::<Vec<_>>().join("\r\n"))?;
        io::stdout().flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_key_answers_only_after_it_has_been_let_go() {
        let shown = Instant::now();
        let mut since = shown;
        let mut press = |milliseconds| is_answer(&mut since, shown + Duration::from_millis(milliseconds));
        assert!(!(1..100).any(|repeat| press(repeat * 30)));
        assert!(press(4000));
    }
}
