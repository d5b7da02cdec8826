//! The supervisor: one process per session, outside its sandboxes, with the caller's uid.
//!
//! It runs on one thread. Its tasks share a [`Session`], and nothing in a sandbox is trusted.

mod approvals;
mod enclosure;
mod error;
mod lifetime;
mod program;

use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Write};
use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use self::approvals::Approvals;
pub use self::error::Error;
use self::lifetime::Ending;
use crate::audit::{Event, NoticeKind, Redactor, SessionStart, Subject};
use crate::authority::{Authority, Report};
use crate::channel::Channel;
use crate::planner::Environment;
use crate::policy::{Effective, Places, Policy, Sources, word};
use crate::sandbox;
use crate::text::printable;

/// The exit status when Corral itself fails.
pub const FAILED: u8 = 125;

/// Everything that a supervisor starts from.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: String,
    pub places: Places,
    pub sources: Sources,
    /// The caller's whole environment. Sandboxes get a whitelist of it.
    pub env: Environment,
    pub job: Job,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    /// Any program, with its arguments.
    Program(Vec<OsString>),
}

/// A fresh session id: 16 hexadecimal digits.
pub fn new_id() -> io::Result<String> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}

/// Runs a session on this process's standard streams, and returns its exit status. Without a daemon it is embedded.
pub fn supervise(launch: Launch, daemon: Option<Channel>) -> Result<u8, Error> {
    // This process holds the model key, and its user's other programs have no business reading it.
    nix::sys::prctl::set_dumpable(false).map_err(Error::system("protect the supervisor's memory"))?;
    if launch.sources.require_daemon {
        return Err(Error::DaemonRequired);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::system("start the supervisor"))?;
    let status = tokio::task::LocalSet::new().block_on(&runtime, async {
        match &launch.job {
            Job::Program(argv) => program::run(argv.clone(), launch, daemon).await,
        }
    });
    // A thread may be blocked on standard input for ever.
    runtime.shutdown_background();
    status
}

/// What the parts of a running session share.
struct Session {
    launch: Launch,
    policy: RefCell<Arc<Policy>>,
    authority: Authority,
    redactor: Redactor,
    approvals: Approvals,
    /// The latest tool call that was allowed.
    latest_call: RefCell<Option<String>>,
    failure: RefCell<Option<Error>>,
    failed: Notify,
}

impl Session {
    /// Records the start of a session, runs `work`, and records its end, whichever way that goes.
    async fn run(
        launch: Launch,
        daemon: Option<Channel>,
        effective: Effective,
        work: impl AsyncFnOnce(Rc<Self>) -> Result<Ending, Error>,
    ) -> Result<u8, Error> {
        let landlock_abi = sandbox::landlock_abi()?;
        let subject = Subject { session: launch.id.clone(), uid: launch.places.uid };
        let authority = match daemon {
            Some(daemon) => Authority::Remote(daemon),
            None => Authority::local(&launch.places.state_dir, subject)?,
        };
        let policy = Arc::new(effective.policy);
        let set = policy.env.set.iter().chain(policy.mcp.values().flat_map(|server| &server.env.set));
        let redactor =
            Redactor::new(launch.env.iter().chain(set.map(|(name, value)| (name.as_str(), value.value.as_str()))));
        let session = Rc::new(Self {
            launch,
            policy: policy.clone().into(),
            authority,
            redactor,
            approvals: Approvals::default(),
            latest_call: RefCell::default(),
            failure: RefCell::default(),
            failed: Notify::new(),
        });

        session.adopt(policy)?;
        session.record(&session.start_event(landlock_abi))?;
        for note in &effective.notes {
            session.notice(NoticeKind::Policy, note.to_string());
        }
        let ending = work(session.clone()).await.and_then(|ending| session.failure.take().map_or(Ok(ending), Err));
        let (status, reason) = match &ending {
            Ok(ending) => (ending.status, ending.reason.clone()),
            Err(error) => (FAILED, error.to_string()),
        };
        let closed =
            session.record(&Event::SessionEnd { status, reason }).and_then(|()| Ok(session.authority.close()?));
        ending.and(closed).map(|()| status)
    }

    fn start_event(&self, landlock_abi: u32) -> Event {
        let (places, policy) = (&self.launch.places, self.policy());
        let (kind, argv) = match &self.launch.job {
            Job::Program(argv) => ("program", argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()),
        };
        Event::SessionStart(SessionStart {
            user: self.launch.env.user_name(places.uid),
            workspace: places.cwd.display().to_string(),
            home: places.home.display().to_string(),
            kind: kind.into(),
            argv,
            policy_name: policy.name.clone(),
            mode: word(&policy.permissions.mode.value),
            landlock_abi,
            corral_version: env!("CARGO_PKG_VERSION").into(),
        })
    }

    /// The policy in force now.
    fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Puts `policy` in force, once the log has its text.
    fn adopt(&self, policy: Arc<Policy>) -> Result<(), Error> {
        self.authority.report(&Report::Policy(policy.to_toml()))?;
        self.policy.replace(policy);
        Ok(())
    }

    /// Returns once the event is in the log. What it describes must not go ahead if this fails.
    fn record(&self, event: &Event) -> Result<(), Error> {
        Ok(self.authority.report(&Report::Event(self.redactor.prepare(event)))?)
    }

    /// Records something that the person should know, and tells them.
    fn notice(&self, kind: NoticeKind, message: String) {
        self.tell(&message);
        if let Err(error) = self.record(&Event::Notice { kind, message }) {
            self.fail(error);
        }
    }

    /// Writes a line to standard error, if anything reads it.
    fn tell(&self, message: &str) {
        let _ = writeln!(io::stderr(), "corral: {}", printable(&self.redactor.text(message)));
    }

    /// Ends the session, because it can no longer keep a promise.
    fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.failed.notify_one();
    }
}
