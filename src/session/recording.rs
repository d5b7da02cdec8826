//! Waits for a daemon that is away to take a session's records, without keeping anybody who wants to leave.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::lifetime::{Ending, OUT_OF_TIME, asks_to_end};
use super::{Error, Session, Summary};
use crate::authority::Error::{Hung, Unreachable};

const TRY_EVERY: Duration = Duration::from_millis(100);
/// A daemon that is being restarted is usually back by then.
const TELL_AFTER: Duration = Duration::from_secs(2);
/// How long a caller is kept for the daemon's sake.
const LONGEST_WAIT: Duration = Duration::from_secs(6);

impl Session {
    /// Returns when the session's first records are in the log, or with the signal that calls it off.
    pub(super) async fn await_start_record(&self, since: Instant) -> Result<Option<Signal>, Error> {
        tokio::select! {
            biased;
            written = self.await_log(since) => written.map(|()| None),
            signal = self.told_to_end() => Ok(Some(signal)),
            // Nothing has run yet, so nothing is lost.
            () = tokio::time::sleep_until((since + LONGEST_WAIT).into()) => Ok(self.log.authority.flush().map(|()| None)?),
        }
    }

    /// Returns when its last ones are. An attached caller is freed before that, and the records go on waiting.
    /// SIGTERM or SIGINT to the supervisor itself gives them up.
    pub(super) async fn record_end(&self, ending: &Result<Ending, Error>, since: Instant) -> Result<(), Error> {
        let given_up = async {
            let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
            let mut terminate = listen(SignalKind::terminate())?;
            let mut interrupt = listen(SignalKind::interrupt())?;
            // The statuses from this one up stand for a time limit, a failure or a signal.
            let was_cut_short = !ending.as_ref().is_ok_and(|ending| ending.status < OUT_OF_TIME);
            let wait = if was_cut_short || self.signals.was_told_to_end() { TELL_AFTER } else { LONGEST_WAIT };
            let freed = async {
                let _ = tokio::time::timeout_at((since + wait).into(), self.told_to_end()).await;
                self.free_caller(ending);
                std::future::pending::<()>().await
            };
            tokio::select! {
                biased;
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = freed => {}
            }
            Err(Error::RecordsLost)
        };
        futures_lite::future::or(self.await_log(since), given_up).await
    }

    async fn await_log(&self, since: Instant) -> Result<(), Error> {
        let mut has_told = false;
        loop {
            match self.log.authority.flush() {
                Err(error @ (Unreachable(_) | Hung)) if !has_told && since.elapsed() >= TELL_AFTER => {
                    self.log.tell(&format!("{error}; waiting for that"));
                    has_told = true;
                }
                Err(Unreachable(_) | Hung) => {}
                written => return Ok(written?),
            }
            tokio::time::sleep(TRY_EVERY).await;
        }
    }

    async fn told_to_end(&self) -> Signal {
        loop {
            let signal = self.signals.next().await.unwrap_or(Signal::SIGKILL);
            if asks_to_end(signal) {
                return signal;
            }
        }
    }

    fn free_caller(&self, ending: &Result<Ending, Error>) {
        let Some(caller) = self.launch.host.as_ref().and_then(|host| host.caller.as_ref()) else { return };
        self.log.tell("the session has ended. Its last records will be written when the daemon is back");
        // Whoever reads the caller's output waits until every copy of it is closed.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (nix::unistd::dup2_stdin(&null), nix::unistd::dup2_stdout(&null), nix::unistd::dup2_stderr(&null));
        }
        let _ = caller.send(&Summary::new(ending.as_ref().map(|ending| ending.status), self.log.take_denials()), &[]);
    }
}
