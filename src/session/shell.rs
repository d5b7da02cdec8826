//! The side of a session that faces the user's shell: its signals, and its job control.
//!
//! This runs in the process that the shell started. That is the supervisor itself, or a caller that is attached to it.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::stdio::stdin;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::Summary;
use crate::channel::Channel;
use crate::sys;
use crate::wire::waiting::Receive;

const PASSED_ON: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGTSTP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGWINCH,
];
/// Says that the session may run, and read the keyboard.
pub(super) const IN_FOREGROUND: Signal = Signal::SIGCONT;
/// Says that the session may run, and must leave the keyboard alone.
pub(super) const IN_BACKGROUND: Signal = Signal::SIGTTIN;
/// A shell sends no signal when it brings a running job to the foreground.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Whether this process may read its terminal, if it has one.
pub fn is_foreground() -> bool {
    let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    let owner = streams.into_iter().find_map(|stream| rustix::termios::tcgetpgrp(stream).ok());
    owner.is_none_or(|group| group == rustix::process::getpgrp())
}

/// Tells a session what the shell wants of it.
pub(super) struct Shell {
    session: mpsc::Sender<Signal>,
    /// This process has been sent `SIGTSTP`, so it was not the job that asked for a stop.
    was_told_to_stop: Cell<bool>,
}

impl Shell {
    pub fn listen(session: mpsc::Sender<Signal>, foreground: bool) -> io::Result<Rc<Self>> {
        let shell = Rc::new(Self { session, was_told_to_stop: Cell::new(false) });
        // What `nohup` or a script's `&` has set to be ignored stays so.
        for kind in PASSED_ON.into_iter().filter(|kind| !sys::is_ignored(*kind)) {
            let mut stream = signal(SignalKind::from_raw(kind as i32))?;
            let shell = shell.clone();
            spawn_local(async move {
                while stream.recv().await.is_some() && shell.session.send(kind).await.is_ok() {
                    shell.was_told_to_stop.set(shell.was_told_to_stop.get() || kind == Signal::SIGTSTP);
                }
            });
        }
        if !foreground && !is_foreground() {
            spawn_local(shell.clone().await_foreground());
        }
        Ok(shell)
    }

    async fn await_foreground(self: Rc<Self>) {
        while !is_foreground() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        let _ = self.session.send(IN_FOREGROUND).await;
    }

    /// Stops this process as Ctrl-Z does, and returns when the shell continues it.
    pub fn stop(self: &Rc<Self>) {
        sys::stop_for_shell(!self.was_told_to_stop.take());
        let shell = self.clone();
        spawn_local(async move {
            if !is_foreground() {
                let _ = shell.session.send(IN_BACKGROUND).await;
            }
            shell.await_foreground().await;
        });
    }
}

/// Stands in for a daemon's supervisor, until that sends its summary. It sends `None` to have us stop.
///
/// `settings` are those of the terminal from before the launch.
pub async fn attend(supervisor: &Channel, foreground: bool, settings: Option<Termios>) -> io::Result<Option<Summary>> {
    let serve = async {
        let (sender, mut signals) = mpsc::channel(16);
        let shell = Shell::listen(sender, foreground)?;
        loop {
            tokio::select! {
                Some(signal) = signals.recv() => drop(supervisor.send(&(signal as i32), &[])),
                message = supervisor.next::<Option<Summary>>() => match message? {
                    Some((None, _)) => shell.stop(),
                    message => return Ok(message.and_then(|(summary, _)| summary)),
                },
            }
        }
    };
    let summary: io::Result<Option<Summary>> = tokio::task::LocalSet::new().run_until(serve).await;
    // A supervisor that was killed has left the terminal raw.
    if let Some(settings) = settings
        && !matches!(summary, Ok(Some(_)))
        && is_foreground()
    {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Flush, &settings);
    }
    summary
}
