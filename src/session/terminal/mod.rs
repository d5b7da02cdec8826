//! Gives a job a terminal of its own. It never holds the user's, so it can neither type into that nor read it later.

mod filter;
mod keyboard;
mod modes;
mod presses;
mod prompt;
mod raw;
mod screen;
mod sequences;
mod typed;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};
use tokio::task::AbortHandle;

pub use self::filter::Filter;
use self::keyboard::Keyboard;
pub use self::presses::Presses;
use self::screen::Screen;
use super::approvals::{Answer, Question, QuestionQueue};
use super::{Error, Request, Session};
use crate::audit::Decider;
use crate::policy::Approver;
use crate::printing::{abridged, printable};
use crate::sandbox::{Process, Program, Sandbox};

/// How long a terminal may take to reply to a query, over a slow connection too.
const REPLY_TIME: Duration = Duration::from_secs(1);

fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

/// The standard streams that a job is given as they are.
pub fn plain_streams() -> Vec<BorrowedFd<'static>> {
    standard_streams().into_iter().filter(|stream| !stream.is_terminal()).collect()
}

/// Stands between the job and those standard streams that are terminals. Drop it after the sandbox has ended.
pub struct Terminal {
    session: Rc<Session>,
    link: Option<Link>,
}

struct Link {
    outer: BorrowedFd<'static>,
    master: File,
    /// Until the job has it.
    slave: Cell<Option<OwnedFd>>,
    /// While the user's terminal is raw: its earlier settings, and the task that puts questions there.
    raw: RefCell<Option<(Termios, AbortHandle)>>,
    output: Cell<Option<JoinHandle<()>>>,
    screen: Arc<Screen>,
    keyboard: Keyboard,
}

/// In a pipeline, a pager may need the terminal as it is.
fn wants_raw() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

impl Terminal {
    pub fn attach(session: &Rc<Session>, sandbox: &Sandbox) -> Result<Self, Error> {
        let request = &session.launch.request;
        let outer = [stdout(), stderr(), stdin()].into_iter().find(IsTerminal::is_terminal);
        let link = outer.map(|outer| {
            Link::open(sandbox.open_terminal()?, outer, request).map_err(Error::system("set up the terminal"))
        });
        let terminal = Self { session: session.clone(), link: link.transpose()? };
        if request.foreground {
            terminal.take_keyboard()
        } else {
            terminal.resize()
        }
        Ok(terminal)
    }

    /// Whether every key goes to the job as it is, so that Ctrl-Z stops the job and not us.
    pub fn is_raw(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.raw.borrow().is_some())
    }

    pub fn presses(&self) -> Option<Arc<Presses>> {
        Some(self.link.as_ref()?.keyboard.presses.clone())
    }

    pub fn take_keyboard(&self) {
        let Some(link) = &self.link else { return };
        if self.is_raw() {
            return;
        }
        self.resize();
        let mut typed_ahead = Vec::new();
        if let Ok(saved) = termios::tcgetattr(link.outer)
            && wants_raw()
        {
            typed_ahead = raw::enter(link.outer, stdin(), &saved);
            link.screen.leave_shell();
            self.session.log.defer_lines();
            let questions = answer_questions(self.session.approvals.open(Approver::Terminal), link.keyboard.clone());
            link.raw.replace(Some((saved, tokio::task::spawn_local(questions).abort_handle())));
        }
        link.keyboard.take(typed_ahead);
    }

    /// Leaves the user's terminal as it was found.
    pub fn release_keyboard(&self) {
        let Some(link) = &self.link else { return };
        link.keyboard.release();
        if let Some((saved, questions)) = link.raw.take() {
            questions.abort();
            link.screen.await_output(&link.master);
            if link.screen.enter_shell().is_some_and(|query| query.elapsed() < REPLY_TIME) {
                let _ = link.discard_replies();
            }
            let _ = termios::tcsetattr(link.outer, OptionalActions::Flush, &saved);
            self.session.log.tell_deferred_lines();
        }
    }

    pub fn spawn(&self, sandbox: &Sandbox, mut program: Program) -> Result<Process, Error> {
        let slave = self.link.as_ref().and_then(|link| link.slave.take());
        program.terminal = standard_streams().iter().position(IsTerminal::is_terminal).map(|number| number as u8);
        let streams = standard_streams().map(|stream| match &slave {
            Some(slave) if stream.is_terminal() => slave.as_fd(),
            _ => stream,
        });
        Ok(sandbox.spawn(program, streams)?)
    }

    /// The kernel tells the job, if the size has changed.
    pub fn resize(&self) {
        if let Some(link) = &self.link {
            let _ = termios::tcgetwinsize(link.outer).and_then(|size| termios::tcsetwinsize(&link.master, size));
        }
    }
}

impl Link {
    fn open([master, slave]: [OwnedFd; 2], outer: BorrowedFd<'static>, request: &Request) -> io::Result<Self> {
        // From the background we would see the settings of the shell's line editor.
        let mut inner = termios::tcgetattr(if request.foreground { outer } else { slave.as_fd() })?;
        if !wants_raw() {
            inner.local_modes -= LocalModes::ECHO;
            inner.output_modes -= OutputModes::OPOST;
        }
        // A pager in the same pipeline may have changed this already, and `wants_keys` must see the job's own choice.
        if !stdin().is_terminal() {
            inner.local_modes |= LocalModes::ICANON;
        }
        termios::tcsetattr(&slave, OptionalActions::Now, &inner)?;

        let master = File::from(master);
        let screen = Arc::new(Screen::new(outer.try_clone_to_owned()?.into(), Filter::new(&request.env)));
        let output = thread::Builder::new().spawn({
            let screen = screen.clone();
            let from_job = master.try_clone()?;
            move || screen.carry_output(from_job)
        })?;
        let keys = if stdin().is_terminal() { stdin() } else { outer };
        let end_of_input = inner.special_codes[SpecialCodeIndex::VEOF];
        let keyboard = Keyboard::start(keys, master.try_clone()?, end_of_input, screen.clone())?;
        Ok(Self {
            outer,
            master,
            slave: Some(slave).into(),
            raw: None.into(),
            output: Some(output).into(),
            screen,
            keyboard,
        })
    }

    /// Keeps the replies to the job's last queries from the shell. A terminal replies in order, so they come before its
    /// reply to a query of ours.
    fn discard_replies(&self) -> io::Result<()> {
        // The job may have asked for the status too, so more can follow.
        const STRAGGLERS: Duration = Duration::from_millis(20);
        self.screen.write("\x1b[5n");
        let mut deadline = Instant::now() + REPLY_TIME;
        let mut replies = Vec::new();
        let mut buffer = [0; 4096];
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && is_readable(stdin(), Some(left))?
        {
            let length = rustix::io::read(stdin(), &mut buffer)?;
            replies.extend_from_slice(&buffer[..length]);
            if replies.ends_with(b"\x1b[0n") {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
        }
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let Some(link) = &self.link else { return };
        drop(link.slave.take());
        // The last output must not wait behind a question.
        link.keyboard.quit();
        let _ = link.output.take().map(JoinHandle::join);
        self.release_keyboard();
    }
}

/// Waits until there is input, the terminal has gone, or `timeout` has passed.
fn is_readable(terminal: BorrowedFd<'_>, timeout: Option<Duration>) -> io::Result<bool> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let mut watched = [PollFd::from_borrowed_fd(terminal, PollFlags::IN)];
    retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
    Ok(watched[0].revents().contains(PollFlags::IN))
}

/// Shows all of a call's input, with each line of a text on a line of its own.
fn whole_input(tool_name: &str, input: &serde_json::Value) -> String {
    let mut shown = printable(tool_name);
    for (name, value) in input.as_object().into_iter().flatten() {
        shown += &format!("\r\ncorral: {}:", printable(name));
        for line in value.as_str().map_or_else(|| value.to_string(), str::to_owned).lines() {
            shown += &format!("\r\ncorral: | {}", printable(line));
        }
    }
    shown
}

async fn answer_questions(mut approvals: QuestionQueue, keyboard: Keyboard) {
    while let Some((question, mut reply)) = approvals.recv().await {
        let Question { tool_name, input, reason, is_protected_write, is_shown_whole, has_lifetimes, .. } = question;
        if reply.is_closed() {
            continue;
        }
        let mut what = printable(&abridged(&format!("{tool_name} {input}"), 400));
        if is_protected_write || is_shown_whole {
            what = whole_input(&tool_name, &input);
        }
        let answer = keyboard.ask(format!("corral: {what}\r\ncorral: {}", printable(&reason)), has_lifetimes);
        tokio::select! {
            choice = answer => {
                if let Ok(choice) = choice {
                    let _ = reply.send(Answer::new(choice, Decider::Terminal));
                }
            }
            () = reply.closed() => keyboard.withdraw_question(),
        }
    }
}
