//! Gives a job a terminal of its own. It never holds the user's, so it can neither type into that nor read it later.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use super::approvals::{Answer, Desk, Question};
use super::{Error, Session};
use crate::audit::Decider;
use crate::authority::Choice;
use crate::policy::Approver;
use crate::sandbox::{Process, Program, Sandbox};
use crate::text::{abridged, printable};

/// Keys that arrive sooner than this after a question were meant for the job.
const TYPING_AHEAD: Duration = Duration::from_millis(400);
/// How often a job whose input is not the terminal is checked for wanting the keys that wait there.
const ASK_EVERY: Duration = Duration::from_millis(30);

const NOW: Option<&Timespec> = Some(&Timespec { tv_sec: 0, tv_nsec: 0 });

fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

/// The standard streams that a job is given as they are.
pub fn plain_streams() -> Vec<BorrowedFd<'static>> {
    standard_streams().into_iter().filter(|stream| !stream.is_terminal()).collect()
}

/// Who gets the user's keys.
#[derive(Clone, Default)]
enum Keys {
    /// The user's shell: the session is in the background.
    #[default]
    Shell,
    Job,
    /// The job's output waits, too.
    Question(mpsc::UnboundedSender<u8>),
}

#[derive(Default)]
struct Switch {
    keys: Mutex<Keys>,
    changed: Condvar,
    /// Held while output is on its way from the job to the screen.
    showing: Mutex<()>,
}

impl Switch {
    fn set(&self, keys: Keys) {
        *self.keys.lock().unwrap_or_else(PoisonError::into_inner) = keys;
        self.changed.notify_all();
    }

    fn wait_while(&self, condition: impl FnMut(&mut Keys) -> bool) -> MutexGuard<'_, Keys> {
        let keys = self.keys.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(keys, condition).unwrap_or_else(PoisonError::into_inner)
    }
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
    switch: Arc<Switch>,
}

/// In a pipeline, a pager may need the terminal as it is.
fn wants_raw() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

impl Terminal {
    pub fn attach(session: &Rc<Session>, sandbox: &Sandbox) -> Result<Self, Error> {
        let foreground = session.launch.request.foreground;
        let outer = [stdout(), stderr(), stdin()].into_iter().find(IsTerminal::is_terminal);
        let link = outer.map(|outer| {
            Link::open(sandbox.open_terminal()?, outer, foreground).map_err(Error::system("set up the terminal"))
        });
        let terminal = Self { session: session.clone(), link: link.transpose()? };
        if foreground {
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

    pub fn take_keyboard(&self) {
        let Some(link) = self.link.as_ref().filter(|_| !self.is_raw()) else { return };
        self.resize();
        // A terminal that takes no settings has hung up, and a signal will say so.
        if let Some(saved) = termios::tcgetattr(link.outer).ok().filter(|_| wants_raw()) {
            let mut raw = saved.clone();
            raw.make_raw();
            let _ = termios::tcsetattr(link.outer, OptionalActions::Drain, &raw);
            self.session.held_back.replace(Some(Vec::new()));
            let questions = answer_questions(self.session.approvals.open(Approver::Terminal), link.switch.clone());
            link.raw.replace(Some((saved, tokio::task::spawn_local(questions).abort_handle())));
        }
        link.switch.set(Keys::Job);
    }

    /// Leaves the user's terminal as it was found.
    pub fn release_keyboard(&self) {
        let Some(link) = &self.link else { return };
        link.switch.set(Keys::Shell);
        if let Some((saved, questions)) = link.raw.take() {
            questions.abort();
            link.await_output();
            // This also discards the terminal's replies to any query that the job printed last.
            let _ = termios::tcsetattr(link.outer, OptionalActions::Flush, &saved);
            let _ = io::stderr().write_all(self.session.held_back.take().unwrap_or_default().concat().as_bytes());
        }
    }

    pub fn spawn(&self, sandbox: &Sandbox, mut program: Program) -> Result<Process, Error> {
        let slave = self.link.as_ref().and_then(|link| link.slave.take());
        program.terminal = standard_streams().iter().position(IsTerminal::is_terminal).map(|number| number as u8);
        let streams = standard_streams()
            .map(|stream| slave.as_ref().filter(|_| stream.is_terminal()).map_or(stream, AsFd::as_fd));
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
    fn open([master, slave]: [OwnedFd; 2], outer: BorrowedFd<'static>, foreground: bool) -> io::Result<Self> {
        // From the background we would see the settings of the shell's line editor.
        let mut inner = termios::tcgetattr(if foreground { outer } else { slave.as_fd() })?;
        if !wants_raw() {
            inner.local_modes -= LocalModes::ECHO;
            inner.output_modes -= OutputModes::OPOST;
        }
        // A pager in the same pipeline may have changed this already, and `wants_keys` must see the job's own choice.
        if !stdin().is_terminal() {
            inner.local_modes |= LocalModes::ICANON;
        }
        termios::tcsetattr(&slave, OptionalActions::Now, &inner)?;

        let (master, switch) = (File::from(master), Arc::new(Switch::default()));
        let (from_job, screen, shared) = (master.try_clone()?, File::from(outer.try_clone_to_owned()?), switch.clone());
        let output = thread::Builder::new().spawn(move || carry_output(from_job, screen, &shared))?;
        let (to_job, shared, end) = (master.try_clone()?, switch.clone(), inner.special_codes[SpecialCodeIndex::VEOF]);
        let keyboard = if stdin().is_terminal() { stdin() } else { outer };
        thread::Builder::new().spawn(move || carry_keys(keyboard, to_job, &shared, end))?;
        Ok(Self { outer, master, slave: Some(slave).into(), raw: None.into(), output: Some(output).into(), switch })
    }

    /// A program that stops has just printed what puts the screen back in order.
    fn await_output(&self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        let is_pending = || {
            let _showing = self.switch.showing.lock();
            ready(self.master.as_fd(), NOW).is_ok_and(|events| events.contains(PollFlags::IN))
        };
        while is_pending() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let Some(link) = &self.link else { return };
        drop(link.slave.take());
        link.switch.set(Keys::Shell);
        let _ = link.output.take().map(JoinHandle::join);
        self.release_keyboard();
    }
}

fn ready(terminal: BorrowedFd<'_>, timeout: Option<&Timespec>) -> io::Result<PollFlags> {
    let mut watched = [PollFd::from_borrowed_fd(terminal, PollFlags::IN)];
    retry_on_intr(|| poll(&mut watched, timeout))?;
    Ok(watched[0].revents())
}

fn carry_output(mut from_job: File, mut screen: File, switch: &Switch) {
    let mut buffer = [0; 8192];
    while ready(from_job.as_fd(), None).is_ok() {
        let _showing = switch.showing.lock();
        let Ok(length @ 1..) = from_job.read(&mut buffer) else { return };
        drop(switch.wait_while(|keys| matches!(keys, Keys::Question(_))));
        // Once the user's terminal has gone, the job must still not block on its own.
        let _ = screen.write_all(&buffer[..length]);
    }
}

/// Whether a program waits for a line from the job's terminal, or has set it up to take single keys.
fn wants_keys(master: &File) -> bool {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    // A read of no bytes takes no input, and is turned away only while another read is waiting.
    let is_being_read = |slave: OwnedFd| {
        rustix::io::ioctl_fionbio(&slave, true).is_ok() && rustix::io::read(&slave, &mut [0; 0]) == Err(Errno::AGAIN)
    };
    termios::tcgetattr(master).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
        || ioctl_tiocgptpeer(master, flags).is_ok_and(is_being_read)
}

/// `end` is the character to send for an end of input, which the user's terminal consumes unless it is raw.
fn carry_keys(keyboard: BorrowedFd<'_>, mut to_job: File, switch: &Switch, end: u8) -> io::Result<()> {
    let (mut buffer, is_piped) = ([0; 4096], !stdin().is_terminal());
    loop {
        // A read that waits could not be called off when the keys become the shell's.
        ready(keyboard, None)?;
        let keys = switch.wait_while(|keys| matches!(keys, Keys::Shell)).clone();
        match ready(keyboard, NOW)? {
            // Unless the job asks on `/dev/tty`, the keys are for another program in the pipeline, or for the shell.
            PollFlags::IN if is_piped && !wants_keys(&to_job) => {
                thread::sleep(ASK_EVERY);
                continue;
            }
            PollFlags::IN => {}
            events if events.is_empty() => continue,
            _ => return to_job.write_all(&[end]),
        }
        let length = retry_on_intr(|| rustix::io::read(keyboard, &mut buffer))?;
        match (&buffer[..length], keys) {
            ([key], Keys::Question(question)) => _ = question.send(*key),
            // A terminal's reply to a query comes as a burst, and is no answer.
            ([key, b'\r'], Keys::Question(question)) => _ = question.send(*key),
            (_, Keys::Question(_)) => {}
            ([], _) => to_job.write_all(&[end])?,
            (typed, _) => to_job.write_all(typed)?,
        }
    }
}

async fn answer_questions(mut desk: Desk, switch: Arc<Switch>) {
    while let Some((Question { tool_name, input, reason, .. }, mut reply)) = desk.recv().await {
        let (sender, mut keys) = mpsc::unbounded_channel();
        switch.set(Keys::Question(sender));
        let show = |text: &str| drop(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()));
        let what = printable(&abridged(&format!("{tool_name} {input}"), 400));
        show(&format!("\x1b[0m\r\n\x1b[Jcorral: {what}\r\ncorral: {}", printable(&reason)));
        tokio::time::sleep(TYPING_AHEAD).await;
        while keys.try_recv().is_ok() {}
        show(" Allow it? [y/N] ");
        let key = tokio::select! { key = keys.recv() => key, () = reply.closed() => None };
        let choice = if matches!(key, Some(b'y' | b'Y')) { Choice::Allow } else { Choice::Deny };
        show(if choice == Choice::Allow { "yes\r\n" } else { "no\r\n" });
        switch.set(Keys::Job);
        let _ = reply.send(Answer::new(choice, Decider::Terminal));
    }
}
