//! The supervisor: one process per session, outside its sandboxes, with the caller's uid.
//!
//! It runs on one thread. Its tasks share a [`Session`], and nothing in a sandbox is trusted.

mod agent;
mod approvals;
mod denials;
mod enclosure;
mod error;
mod git_config;
mod history;
mod launch;
mod lifetime;
mod limits;
mod network;
mod orders;
mod pause;
mod program;
mod query;
mod recording;
mod revision;
mod sandboxes;
mod shell;
mod sweep;
mod terminal;

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use tokio::sync::{Notify, mpsc};

pub use self::agent::{find_cli, token_file};
use self::approvals::Approvals;
pub use self::denials::{Denial, Denials};
use self::enclosure::{Enclosure, Site};
pub use self::error::Error;
use self::launch::Launch;
pub use self::launch::{
    Assignment, Job, Request, Summary, embedded, output_file, random_id, refuse_assignment, supervisor_main,
};
use self::lifetime::{Ending, Signals};
use self::limits::Limits;
pub use self::limits::try_limit;
pub use self::network::SandboxRole;
pub use self::query::{Finding, Query};
pub use self::shell::{attend, is_foreground};
use crate::audit::{Event, NoticeKind, Record, Redactor, SessionStart, Subject};
use crate::authority::{Authority, Report};
use crate::channel::Channel;
use crate::claude::arguments::without_json;
use crate::claude::layers::Layered;
use crate::policy::{NoteKind, Places, Policy, word};
use crate::printing::{counted, printable};
use crate::proxy::Upstream;
use crate::sandbox::programs;
use crate::sandbox::{self, Sandbox};

/// The exit status when Corral itself fails.
pub const FAILED: u8 = 125;
/// How many rules that never match are named at a launch.
const MOST_WARNINGS: usize = 20;

/// What the parts of a running session share.
struct Session {
    launch: Launch,
    policy: RefCell<Arc<Policy>>,
    policy_changed: Notify,
    /// The policy at its start, from which its sandboxes are built.
    first_policy: Policy,
    /// What the policy in force was made from.
    inputs: RefCell<revision::Inputs>,
    /// The files that no sandbox may change.
    frozen: RefCell<Vec<PathBuf>>,
    authority: Authority,
    /// Each connection to the daemon brings a channel for its orders.
    orders: Cell<Option<mpsc::UnboundedReceiver<Channel>>>,
    redactor: Redactor,
    approvals: Approvals,
    upstream: Rc<Upstream>,
    hosts: network::Answers,
    limits: Limits,
    pause: pause::Pause,
    signals: Signals,
    sandboxes: RefCell<Vec<sandboxes::Watched>>,
    denials: RefCell<Denials>,
    /// The latest tool call that was allowed.
    latest_call: RefCell<Option<String>>,
    /// What to say once the job has let go of the terminal. `None` while it does not hold that.
    held_back: RefCell<Option<Vec<String>>>,
    failure: RefCell<Option<Error>>,
    failed: Notify,
    /// Its last record has been noted.
    has_ended: Cell<bool>,
}

impl Session {
    /// Records the start of a session, runs `work` in the enclosure that `begin` lays out, and records its end, whichever
    /// way that goes.
    async fn run(
        launch: Launch,
        options: Value,
        layered: &Layered,
        begin: impl Fn(&Self) -> Result<Site, Error>,
        work: impl AsyncFnOnce(Rc<Self>, Enclosure) -> Result<Ending, Error>,
    ) -> Result<Summary, Error> {
        let landlock_abi = sandbox::landlock_abi()?;
        let session = Rc::new(Self::new(launch, options, layered).await?);
        // It is built while the first records are written. A daemon waits for those, so there they come first.
        let site = session.launch.host.is_none().then(|| begin(&session));
        let started_at = Instant::now();
        session.adopt(layered.policy.clone())?;
        session.note(&session.start_event(landlock_abi));
        if let Some(signal) = session.await_start_record(started_at).await? {
            return Ok(Summary::of_signal(signal as i32));
        }
        if let Some(daemon) = session.launch.host.as_ref().and_then(|host| host.awaiting.take()) {
            let _ = daemon.send(&Ok::<(), String>(()), &[]);
        }
        session.report_policy_notes(layered);

        let enclosure = site.unwrap_or_else(|| begin(&session)).and_then(|site| site.finish(&session));
        // Dropping the sandbox would wait for its keeper, which can take the mounts down while the log is closed.
        let _sandbox = enclosure.as_ref().ok().map(|enclosure| enclosure.sandbox.clone());
        let ending = match enclosure {
            Ok(enclosure) => work(session.clone(), enclosure).await,
            Err(error) => Err(error),
        };
        session.each_sandbox(Sandbox::end);
        let ended_at = Instant::now();
        session.deny_open_questions();
        let ending = session.check_sandboxes().and(ending);
        let ending = match session.failure.take().map_or(ending, Err) {
            Ok(ending) => Ok(session.limits.explain(&session, ending)),
            Err(error) => {
                // A limit that was hit may be why, and gets its notice.
                session.limits.explain(&session, Ending { status: FAILED, reason: String::new() });
                Err(error)
            }
        };
        let (status, reason) = match &ending {
            Ok(ending) => (ending.status, ending.reason.clone()),
            Err(error) => (FAILED, error.to_string()),
        };
        // A daemon tells its callers as soon as it has this record, and by then nothing of the session may be left.
        if session.authority.is_remote() {
            session.release();
        }
        session.note(&Event::SessionEnd { status, reason });
        session.has_ended.set(true);
        let closed = session.record_end(&ending, ended_at).await.and_then(|()| Ok(session.authority.close()?));
        session.release();
        Ok(Summary::new(ending.and(closed).map(|()| status), session.denials.take()))
    }

    async fn new(launch: Launch, options: Value, layered: &Layered) -> Result<Self, Error> {
        let (request, policy) = (&launch.request, &layered.policy);
        // A sandbox must start under the limits, and another process in our control group would keep us from setting them.
        let spare = launch.spare.take().filter(|_| !Limits::are_wanted(policy));
        let limits = Limits::set(policy, request).await?;
        launch.spare.set(Some(spare.map_or_else(|| Sandbox::new(|pid| limits.admit(pid)), Ok)?));
        let (order_channels, orders) = mpsc::unbounded_channel();
        let authority = match &launch.host {
            Some(host) => Authority::remote(host.ticket.clone(), order_channels),
            None => Authority::local(
                &request.places.state_dir,
                Subject { session: launch.id.clone(), uid: request.places.uid },
            )?,
        };
        let set = policy.sibling_grants().map(|grants| &grants.env).chain([&policy.env]).flat_map(|env| &env.set);
        Ok(Self {
            policy: Arc::new(policy.clone()).into(),
            policy_changed: Notify::new(),
            first_policy: policy.clone(),
            inputs: revision::Inputs::new(launch.sources.clone(), options, layered).into(),
            frozen: layered
                .files
                .iter()
                .cloned()
                .chain(programs::ALL.map(programs::path).into_iter().flatten())
                .collect::<Vec<_>>()
                .into(),
            authority,
            orders: Some(orders).into(),
            redactor: Redactor::new(
                request.env.iter().chain(set.map(|(name, value)| (name.as_str(), value.value.as_str()))),
            ),
            approvals: Approvals::default(),
            upstream: Upstream::from_env(&request.env).into(),
            hosts: network::Answers::default(),
            limits,
            pause: pause::Pause::default(),
            signals: Signals::listen(launch.host.as_ref().and_then(|host| host.caller.clone()), request.foreground)?,
            sandboxes: RefCell::default(),
            denials: RefCell::default(),
            latest_call: RefCell::default(),
            held_back: RefCell::default(),
            failure: RefCell::default(),
            failed: Notify::new(),
            has_ended: false.into(),
            launch,
        })
    }

    fn start_event(&self, landlock_abi: u32) -> Event {
        let (places, policy) = (self.places(), self.policy());
        let (kind, argv) = match &self.launch.request.job {
            Job::Program(argv) => ("program", argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()),
            Job::Agent { arguments, .. } => {
                ("agent", arguments.iter().map(|argument| without_json(argument)).collect())
            }
        };
        Event::SessionStart(SessionStart {
            user: self.launch.request.env.user_name(places.uid),
            workspace: places.cwd.display().to_string(),
            home: places.home.display().to_string(),
            kind: kind.into(),
            argv,
            policy_name: policy.name.clone(),
            mode: word(&policy.permissions.mode.value),
            landlock_abi,
            enforced: sandbox::features(landlock_abi).chain(self.limits.enforced()).map(str::to_owned).collect(),
            corral_version: env!("CARGO_PKG_VERSION").into(),
        })
    }

    fn places(&self) -> &Places {
        &self.launch.request.places
    }

    /// The policy in force now.
    fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Puts `policy` in force. The log gets its text before any further record.
    fn adopt(&self, policy: Policy) -> Result<(), Error> {
        let stored = revision::without_secrets(policy.clone(), &self.redactor);
        self.authority.report_eventually(Report::Policy(self.redactor.policy(&stored.to_toml())))?;
        self.policy.replace(Arc::new(policy));
        self.policy_changed.notify_waiters();
        Ok(())
    }

    /// Records what was noticed while the policy was read. Of the warnings, only those about a rule that was meant to
    /// refuse something are also told: the others are for `corral policy validate`.
    fn report_policy_notes(&self, layered: &Layered) {
        let mut has_warnings = false;
        for note in &layered.notes {
            if note.kind == NoteKind::Warning {
                has_warnings = true;
                self.note(&Event::Notice { kind: NoticeKind::Policy, message: note.to_string() });
            } else {
                self.notice(NoticeKind::Policy, note.to_string());
            }
        }
        if !has_warnings {
            return;
        }
        let warnings = layered.policy.dead_restrictions();
        for warning in warnings.iter().take(MOST_WARNINGS) {
            self.tell(&warning.to_string());
        }
        if warnings.len() > MOST_WARNINGS {
            let more = counted((warnings.len() - MOST_WARNINGS) as u64, "more such rule");
            self.tell(&format!("{more}; the audit log names each"));
        }
    }

    /// Waits for the keepers of the ended sandboxes, and removes the control groups that they were in.
    fn release(&self) {
        self.each_sandbox(Sandbox::release);
        self.pause.release();
        self.limits.release();
    }

    /// Returns once the event is in the log. What it describes must not go ahead if this fails.
    fn record(&self, event: &Event) -> Result<(), Error> {
        if self.has_ended.get() {
            return Err(Error::Ended);
        }
        // The log must not say that something went ahead which has nowhere to run.
        self.check_sandboxes()?;
        Ok(self.authority.report(&Report::Event(self.redactor.prepare(event))).map(drop)?)
    }

    /// Records something that has happened already: now, or as soon as the log is back.
    fn note(&self, event: &Event) {
        self.note_prepared(self.redactor.prepare(event));
    }

    fn note_prepared(&self, prepared: Record) {
        if self.has_ended.get() {
            return;
        }
        self.denials.borrow_mut().count(&prepared);
        if let Err(error) = self.authority.report_eventually(Report::Event(prepared)) {
            self.fail(error.into());
        }
    }

    /// Records something that the person should know, and tells them.
    fn notice(&self, kind: NoticeKind, message: String) {
        self.tell(&message);
        self.note(&Event::Notice { kind, message });
    }

    /// Writes a line to standard error, if anything reads it.
    fn tell(&self, message: &str) {
        let line = format!("corral: {}\n", printable(&self.redactor.text(message)));
        match self.held_back.borrow_mut().as_mut() {
            Some(held) => held.extend((held.len() < 100).then_some(line)),
            None => drop(io::stderr().write_all(line.as_bytes())),
        }
    }

    /// Ends the session, because it can no longer keep a promise.
    fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.failed.notify_one();
    }
}
