//! Waits for a session's main process, passing on signals and keeping to the time limit.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use tokio::sync::{Mutex, mpsc};
use tokio::task::spawn_local;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::shell::{IN_BACKGROUND, IN_FOREGROUND, Shell};
use super::terminal::Terminal;
use super::{Error, Session, Summary};
use crate::audit::NoticeKind;
use crate::channel::Channel;
use crate::sandbox::{Outcome, Process};
use crate::wire::waiting::{Receive, Wait};

/// How long a job has to end by itself, once it has been told to.
const GRACE: Duration = Duration::from_secs(5);
const TEND_EVERY: Duration = Duration::from_millis(500);
/// As `timeout` has it.
pub const OUT_OF_TIME: u8 = 124;

/// How a session ended.
#[derive(Debug)]
pub struct Ending {
    pub status: u8,
    pub reason: String,
}

/// The signals for a session's main process, from wherever they come.
pub struct Signals {
    sender: mpsc::Sender<Signal>,
    receiver: Mutex<mpsc::Receiver<Signal>>,
    shell: Rc<Shell>,
    caller: Option<Rc<Channel>>,
    was_told_to_end: Cell<bool>,
}

impl Signals {
    /// A `caller` sends the numbers of its own signals, and its death kills the job.
    pub fn listen(caller: Option<Rc<Channel>>, foreground: bool) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::channel(16);
        let shell = Shell::listen(sender.clone(), foreground).map_err(Error::system("listen for signals"))?;
        if let Some(caller) = caller.clone() {
            let sender = sender.clone();
            spawn_local(async move {
                while let Ok(Some((number, _))) = caller.next::<i32>().await {
                    let _ = sender.send(Signal::try_from(number).unwrap_or(Signal::SIGTERM)).await;
                }
                sender.send(Signal::SIGKILL).await
            });
        }
        Ok(Self { sender, receiver: receiver.into(), shell, caller, was_told_to_end: false.into() })
    }

    /// Stops the process that the user's shell waits for. A signal says when that runs again.
    fn stop_caller(&self, time_up: Option<Instant>) {
        match &self.caller {
            Some(caller) => drop(caller.send(&None::<Summary>, &[])),
            None => {
                // That is this process, which must be awake to end the session on time.
                let _alarm = time_up.map(continue_at);
                self.shell.stop();
            }
        }
    }

    pub async fn send(&self, signal: Signal) {
        let _ = self.sender.send(signal).await;
    }

    pub async fn next(&self) -> Option<Signal> {
        let signal = self.receiver.lock().await.recv().await?;
        if asks_to_end(signal) {
            self.was_told_to_end.set(true);
        }
        Some(signal)
    }

    pub fn was_told_to_end(&self) -> bool {
        self.was_told_to_end.get()
    }
}

pub fn asks_to_end(signal: Signal) -> bool {
    matches!(signal, Signal::SIGHUP | Signal::SIGINT | Signal::SIGKILL | Signal::SIGQUIT | Signal::SIGTERM)
}

/// Has the kernel continue this process at `time`, if the timer is still kept then.
fn continue_at(time: Instant) -> nix::Result<Timer> {
    let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
    // It repeats, in case the first comes before the process has stopped.
    let first = time.saturating_duration_since(Instant::now()).max(TEND_EVERY);
    timer.set(Expiration::IntervalDelayed(first.into(), TEND_EVERY.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// Returns when `process` has ended, or the session has failed.
pub async fn wait(session: &Session, process: &Process, terminal: Option<&Terminal>) -> Ending {
    const KILLED: Outcome = Outcome::Signalled(Signal::SIGKILL as i32);
    let mut rounds = interval(TEND_EVERY);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    rounds.reset();
    let limit = session.policy().limits.wall_time.clone();
    let mut time_up = limit.as_ref().and_then(|limit| Instant::now().checked_add(limit.value));
    let mut kill_at = None;
    let mut out_of_time = None;
    let pass_on = |signal| {
        process.signal(signal);
        if signal == Signal::SIGTERM {
            // A paused job could not act on it.
            let _ = session.sandboxes.set_paused(false);
        }
    };
    let is_suspended = Cell::new(false);
    let set_suspended = |suspended| {
        if is_suspended.replace(suspended) != suspended {
            session.sandboxes.each(|sandbox| sandbox.suspend(suspended));
        }
    };
    let suspend = |deadline| {
        set_suspended(true);
        if let Some(terminal) = terminal {
            terminal.release_keyboard();
        }
        session.signals.stop_caller(deadline);
    };
    let outcome = loop {
        tokio::select! {
            outcome = process.stop_or_end() => match outcome {
                Some(outcome) => break outcome,
                None if terminal.is_some_and(Terminal::is_raw) => suspend(time_up.or(kill_at)),
                None => process.signal(Signal::SIGCONT),
            },
            () = session.failure.wait() => break KILLED,
            Some(signal) = session.signals.next() => match signal {
                Signal::SIGKILL => break KILLED,
                Signal::SIGWINCH => {
                    if let Some(terminal) = terminal {
                        terminal.resize();
                    }
                }
                Signal::SIGTSTP => suspend(time_up.or(kill_at)),
                IN_BACKGROUND => set_suspended(false),
                IN_FOREGROUND => {
                    if let Some(terminal) = terminal {
                        terminal.take_keyboard();
                    }
                    set_suspended(false);
                }
                _ => {
                    pass_on(signal);
                    if kill_at.is_none() && matches!(signal, Signal::SIGTERM | Signal::SIGHUP) {
                        kill_at = Some(Instant::now() + GRACE);
                    }
                }
            },
            () = at(time_up) => {
                let origin = limit.as_ref().map(|limit| limit.origin.to_string()).unwrap_or_default();
                let message = format!("the session ran out of time (limits.wall_time, {origin})");
                pass_on(Signal::SIGTERM);
                time_up = None;
                kill_at = Some(Instant::now() + GRACE);
                session.log.notice(NoticeKind::Limit, message.clone());
                out_of_time = Some(message);
            }
            () = at(kill_at) => break KILLED,
            _ = rounds.tick() => {
                if session.sandboxes.check().is_err() {
                    break KILLED;
                }
                session.sandboxes.renew_pause();
                session.policies.follow_settings();
                session.effects.tend(&session.log);
                // While the log is away, calls are denied; this is also what finds it again.
                let _ = session.log.authority.sync();
            }
        }
    };
    session.sandboxes.forget_pause();
    let status = outcome.status();
    match (out_of_time, outcome) {
        (Some(reason), _) => Ending { status: OUT_OF_TIME, reason },
        (None, Outcome::Exited(code)) => Ending { status, reason: format!("exited with status {code}") },
        (None, Outcome::Signalled(signal)) => Ending { status, reason: format!("killed by signal {signal}") },
        (None, Outcome::NotStarted { cause, .. }) => {
            session.log.tell(&cause);
            Ending { status, reason: cause }
        }
    }
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
