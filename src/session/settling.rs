//! Waits for a daemon that is away to take a session's records, without keeping anybody who wants to leave.

use std::fs::File;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::lifetime::Ending;
use super::{Error, Session, Summary};
use crate::authority::Error::Unreachable;

impl Session {
    /// Returns when the session's first records are in the log, or with the signal that calls it off.
    pub(super) async fn settle_start(&self) -> Result<Option<Signal>, Error> {
        tokio::select! {
            biased;
            settled = self.settle_log() => settled.map(|()| None),
            signal = self.told_to_end() => Ok(Some(signal)),
        }
    }

    /// Returns when its last ones are. An attached caller's signal frees that caller, and the records go on waiting.
    /// SIGTERM or SIGINT to the supervisor itself gives them up.
    pub(super) async fn settle_end(&self, ending: &Result<Ending, Error>) -> Result<(), Error> {
        let given_up = async {
            let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
            let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
            let freed = async {
                self.told_to_end().await;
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
        futures_lite::future::or(self.settle_log(), given_up).await
    }

    async fn settle_log(&self) -> Result<(), Error> {
        for attempt in 0_u32.. {
            match self.authority.flush() {
                Err(error @ Unreachable(_)) if attempt == 20 => self.tell(&format!("{error}; waiting for that")),
                Err(Unreachable(_)) => {}
                settled => return Ok(settled?),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn told_to_end(&self) -> Signal {
        use Signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM};
        loop {
            if let signal @ (SIGHUP | SIGINT | SIGKILL | SIGQUIT | SIGTERM) =
                self.signals.next().await.unwrap_or(SIGKILL)
            {
                return signal;
            }
        }
    }

    fn free_caller(&self, ending: &Result<Ending, Error>) {
        let Some(caller) = self.launch.host.as_ref().and_then(|host| host.caller.as_ref()) else { return };
        self.tell("the session has ended. Its last records will be written when the daemon is back");
        // Whoever reads the caller's output waits until every copy of it is closed.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (nix::unistd::dup2_stdin(&null), nix::unistd::dup2_stdout(&null), nix::unistd::dup2_stderr(&null));
        }
        let _ = caller.send(&Summary::new(ending.as_ref().map(|ending| ending.status), self.denials.take()), &[]);
    }
}
