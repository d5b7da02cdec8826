//! Waits for a session's main process, passing on signals and keeping to the time limit.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval, sleep_until};

use super::{Error, Session};
use crate::audit::NoticeKind;
use crate::authority::Report;
use crate::sandbox::{Outcome, Process};

const PASSED_ON: [Signal; 6] =
    [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];
/// How long a job has to end by itself, once it has been told to.
const GRACE: Duration = Duration::from_secs(5);
const SYNC_EVERY: Duration = Duration::from_secs(1);
/// As `timeout` has it.
const OUT_OF_TIME: u8 = 124;

/// How a session ended.
#[derive(Debug)]
pub struct Ending {
    pub status: u8,
    pub reason: String,
}

/// Returns when `process` has ended, or the session has failed.
pub async fn wait(session: &Session, process: &Process) -> Result<Ending, Error> {
    let mut signals = signals()?;
    let mut syncs = interval(SYNC_EVERY);
    syncs.reset();
    let limit = session.policy().limits.wall_time.clone();
    let mut time_up = limit.as_ref().and_then(|limit| Instant::now().checked_add(limit.value));
    let mut kill_at = None;
    let mut out_of_time = None;
    let outcome = loop {
        tokio::select! {
            outcome = process.wait() => break outcome,
            () = session.failed.notified() => break Outcome::Signalled(Signal::SIGKILL as i32),
            Some(signal) = signals.recv() => {
                process.signal(signal);
                kill_at = kill_at.or((signal == Signal::SIGTERM).then(|| Instant::now() + GRACE));
            }
            () = at(time_up) => {
                let origin = limit.as_ref().map(|limit| limit.origin.to_string()).unwrap_or_default();
                let message = format!("the session ran out of time (limits.wall_time, {origin})");
                session.notice(NoticeKind::Limit, message.clone());
                process.signal(Signal::SIGTERM);
                (time_up, kill_at, out_of_time) = (None, Some(Instant::now() + GRACE), Some(message));
            }
            () = at(kill_at) => break Outcome::Signalled(Signal::SIGKILL as i32),
            _ = syncs.tick() => session.authority.report(&Report::Sync)?,
        }
    };
    Ok(match (out_of_time, &outcome) {
        (Some(reason), _) => Ending { status: OUT_OF_TIME, reason },
        (None, Outcome::Exited(code)) => {
            Ending { status: outcome.status(), reason: format!("exited with status {code}") }
        }
        (None, Outcome::Signalled(signal)) => {
            Ending { status: outcome.status(), reason: format!("killed by signal {signal}") }
        }
        (None, Outcome::NotStarted { cause, .. }) => {
            session.tell(cause);
            Ending { status: outcome.status(), reason: cause.clone() }
        }
    })
}

async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

fn signals() -> Result<mpsc::Receiver<Signal>, Error> {
    let (sender, receiver) = mpsc::channel(PASSED_ON.len());
    for kind in PASSED_ON {
        let mut stream = signal(SignalKind::from_raw(kind as i32)).map_err(Error::system("listen for signals"))?;
        let sender = sender.clone();
        tokio::task::spawn_local(
            async move { while stream.recv().await.is_some() && sender.send(kind).await.is_ok() {} },
        );
    }
    Ok(receiver)
}
