//! Gives a job a terminal of its own. It never holds the user's, so it can neither type into that nor read it later.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};
use tokio::sync::mpsc;

use super::approvals::{Answer, Desk, Question};
use super::{Error, Session};
use crate::audit::Decider;
use crate::authority::Choice;
use crate::policy::Approver;
use crate::sandbox::{Process, Program, Sandbox};
use crate::text::{abridged, printable};

/// Keys that arrive sooner than this after a question were meant for the job.
const TYPING_AHEAD: Duration = Duration::from_millis(400);

fn standard_streams() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

/// The standard streams that a job is given as they are.
pub fn plain_streams() -> Vec<BorrowedFd<'static>> {
    standard_streams().into_iter().filter(|stream| !stream.is_terminal()).collect()
}

/// While a question is shown, keys go to it and the job's output waits.
#[derive(Default)]
struct Interruption {
    keys: Mutex<Option<mpsc::UnboundedSender<u8>>>,
    over: std::sync::Condvar,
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
    /// The user's settings, if we have changed them.
    saved: Option<Termios>,
    output: JoinHandle<()>,
    interruption: Arc<Interruption>,
}

impl Terminal {
    pub fn attach(session: &Rc<Session>, sandbox: &Sandbox) -> Result<Self, Error> {
        let outer = [stdout(), stderr(), stdin()].into_iter().find(IsTerminal::is_terminal);
        let link = outer.map(|outer| {
            Link::open(session, sandbox.open_terminal()?, outer).map_err(Error::system("set up the terminal"))
        });
        let terminal = Self { session: session.clone(), link: link.transpose()? };
        terminal.resize();
        Ok(terminal)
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
    fn open(session: &Rc<Session>, [master, slave]: [OwnedFd; 2], outer: BorrowedFd<'static>) -> io::Result<Self> {
        let (master, settings) = (File::from(master), termios::tcgetattr(outer)?);
        let reads_keys = session.launch.request.foreground && stdin().is_terminal();
        // In a pipeline, a pager may need the terminal as it is.
        let is_raw = reads_keys && stdout().is_terminal();
        let mut inner = settings.clone();
        if is_raw {
            let mut raw = settings.clone();
            raw.make_raw();
            termios::tcsetattr(outer, OptionalActions::Drain, &raw)?;
            session.held_back.replace(Some(Vec::new()));
        } else {
            inner.local_modes -= LocalModes::ECHO;
            inner.output_modes -= OutputModes::OPOST;
        }
        termios::tcsetattr(&slave, OptionalActions::Now, &inner)?;

        let interruption = Arc::new(Interruption::default());
        let (from_job, screen, shared) =
            (master.try_clone()?, File::from(outer.try_clone_to_owned()?), interruption.clone());
        let output = thread::Builder::new().spawn(move || carry_output(from_job, screen, &shared))?;
        if reads_keys {
            let (to_job, shared, end) =
                (master.try_clone()?, interruption.clone(), settings.special_codes[termios::SpecialCodeIndex::VEOF]);
            thread::Builder::new().spawn(move || carry_keys(to_job, &shared, (!is_raw).then_some(end)))?;
        }
        if is_raw {
            tokio::task::spawn_local(answer_questions(
                session.approvals.open(Approver::Terminal),
                interruption.clone(),
            ));
        }
        Ok(Self { outer, master, slave: Some(slave).into(), saved: is_raw.then_some(settings), output, interruption })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let Some(link) = self.link.take() else { return };
        drop(link.slave.take());
        link.interruption.end();
        let _ = link.output.join();
        if let Some(saved) = link.saved {
            // This also discards the terminal's replies to any query that the job printed last.
            let _ = termios::tcsetattr(link.outer, OptionalActions::Flush, &saved);
        }
        let _ = io::stderr().write_all(self.session.held_back.take().unwrap_or_default().concat().as_bytes());
    }
}

impl Interruption {
    fn keys(&self) -> std::sync::MutexGuard<'_, Option<mpsc::UnboundedSender<u8>>> {
        self.keys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end(&self) {
        self.keys().take();
        self.over.notify_all();
    }
}

fn carry_output(mut from_job: File, mut screen: File, interruption: &Interruption) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from_job.read(&mut buffer) {
        drop(interruption.over.wait_while(interruption.keys(), |keys| keys.is_some()));
        // Once the user's terminal has gone, the job must still not block on its own.
        let _ = screen.write_all(&buffer[..length]);
    }
}

/// `end` is the character to send for an end of input, where the user's terminal has consumed it.
fn carry_keys(mut to_job: File, interruption: &Interruption, end: Option<u8>) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        let length = rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut buffer))?;
        let question = interruption.keys().clone();
        match (&buffer[..length], question) {
            ([], _) => return to_job.write_all(end.as_slice()),
            // A terminal's reply to a query comes as a burst, and is no answer.
            (keys, Some(question)) => keys.iter().filter(|_| keys.len() <= 2).for_each(|key| drop(question.send(*key))),
            (keys, None) => to_job.write_all(keys)?,
        }
    }
}

async fn answer_questions(mut desk: Desk, interruption: Arc<Interruption>) {
    while let Some((Question { tool_name, input, reason, .. }, mut reply)) = desk.recv().await {
        let (sender, mut keys) = mpsc::unbounded_channel();
        *interruption.keys() = Some(sender);
        let show = |text: &str| drop(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()));
        let what = printable(&abridged(&format!("{tool_name} {input}"), 400));
        show(&format!("\x1b[0m\r\n\x1b[Jcorral: {what}\r\ncorral: {} Allow it? [y/N] ", printable(&reason)));
        tokio::time::sleep(TYPING_AHEAD).await;
        while keys.try_recv().is_ok() {}
        let key = tokio::select! { key = keys.recv() => key, () = reply.closed() => None };
        let choice = if matches!(key, Some(b'y' | b'Y')) { Choice::Allow } else { Choice::Deny };
        show(if choice == Choice::Allow { "yes\r\n" } else { "no\r\n" });
        interruption.end();
        let _ = reply.send(Answer::new(choice, Decider::Terminal));
    }
}
