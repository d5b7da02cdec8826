//! The supervisor: one process per session, outside its sandboxes, with the caller's uid.
//!
//! It runs on one thread. Its tasks share a [`Session`], and nothing in a sandbox is trusted.

mod agent;
mod approvals;
mod ci;
mod denials;
mod effects;
mod enclosure;
mod error;
mod failure;
mod files;
mod grants;
mod hints;
mod ids;
mod launch;
mod lending;
mod lifetime;
mod limits;
mod log;
mod network;
mod objects;
mod orders;
mod outside;
mod pause;
mod policies;
mod program;
mod query;
mod recording;
mod sandboxes;
mod shadow;
mod shell;
mod supervisor;
mod terminal;
pub mod trial;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::mpsc;

pub use self::agent::{AGENTS_DIRECTORY, Memory, find_cli, layers_here, left_behind};
use self::approvals::{Answer, Approvals, Question};
pub use self::ci::ci_run;
pub use self::denials::{Denial, Denials};
use self::effects::Effects;
pub use self::enclosure::homes::{CACHES, HOMES, WORKSPACE};
pub use self::enclosure::kept_in;
use self::enclosure::{Enclosure, UnfinishedEnclosure};
pub use self::error::Error;
use self::failure::Failure;
use self::files::Files;
use self::grants::Grants;
pub use self::grants::{Lifetime, inbox};
pub use self::ids::random_id;
use self::launch::Launch;
pub use self::launch::{Assignment, Job, Request, Summary};
use self::lending::Lending;
pub use self::lending::trust_remotes;
use self::lifetime::{Ending, Signals};
use self::limits::Limits;
pub use self::limits::try_limit;
use self::log::Log;
use self::network::Network;
pub use self::network::SandboxRole;
pub use self::outside::Outside;
use self::policies::Policies;
pub use self::query::{Finding, Query};
use self::sandboxes::Sandboxes;
pub use self::shell::{attend, is_foreground};
pub use self::supervisor::{embedded, output_file, refuse_assignment, supervisor_main};
use crate::audit::{Event, NoticeKind, Redactor, SessionStart, Subject};
use crate::authority::Authority;
use crate::channel::Channel;
use crate::claude::arguments::without_json;
use crate::claude::layers::Layered;
use crate::claude::sdk_options::SdkOptions;
use crate::git;
use crate::policy::{Places, Policy, word};
use crate::sandbox::{self, Sandbox};

/// The exit status when Corral itself fails.
pub const FAILED: u8 = 125;

/// The parts of a running session. Each keeps its own state, and none of them knows this type.
struct Session {
    launch: Launch,
    policies: Policies,
    log: Rc<Log>,
    approvals: Approvals,
    network: Network,
    lending: Lending,
    files: Files,
    grants: Grants,
    effects: Effects,
    sandboxes: Sandboxes,
    signals: Signals,
    /// Each connection to the daemon brings a channel for its orders.
    orders: Cell<Option<mpsc::UnboundedReceiver<Channel>>>,
    failure: Rc<Failure>,
}

impl Session {
    /// Records the start of a session, runs `work` in the enclosure that `begin` lays out, and records its end, whichever
    /// way that goes.
    async fn run(
        launch: Launch,
        options: SdkOptions,
        layered: &Layered,
        begin: impl Fn(&Self) -> Result<UnfinishedEnclosure, Error>,
        work: impl AsyncFnOnce(Rc<Self>, Enclosure) -> Result<Ending, Error>,
    ) -> Result<Summary, Error> {
        let landlock_abi = sandbox::landlock_abi()?;
        let session = Rc::new(Self::new(launch, options, layered).await?);
        // It is built while the first records are written. A daemon waits for those, so there they come first.
        let begun = if session.launch.host.is_none() { Some(begin(&session)) } else { None };
        let started_at = Instant::now();
        session.policies.adopt(layered.policy.clone())?;
        let start = session.start_record(landlock_abi);
        session.log.note(&Event::SessionStart(start.clone().into()));
        if let Some(signal) = session.await_start_record(started_at).await? {
            return Ok(Summary::of_signal(signal as i32));
        }
        if let Some(daemon) = session.launch.host.as_ref().and_then(|host| host.awaiting.take()) {
            let _ = daemon.send(&Ok::<(), String>(()), &[]);
        }
        session.policies.report_notes();
        session.files.announce_obstacle(&session);
        lending::name_missing_credentials(&session);
        shadow::start(&session, &start);

        let enclosure = begun.unwrap_or_else(|| begin(&session)).and_then(|begun| begun.finish(&session));
        // Dropping the sandbox would wait for its keeper, which can take the mounts down while the log is closed.
        let _sandbox = enclosure.as_ref().ok().map(|enclosure| enclosure.sandbox.clone());
        let ending = match enclosure {
            Ok(enclosure) => {
                let _inbox = session.take_grants(&enclosure);
                work(session.clone(), enclosure).await
            }
            Err(error) => Err(error),
        };
        Ok(session.end(ending).await)
    }

    async fn end(&self, ending: Result<Ending, Error>) -> Summary {
        self.sandboxes.each(Sandbox::end);
        let ended_at = Instant::now();
        self.log.deny_open_questions();
        self.files.finish(self);
        self.effects.finish(&self.log);
        let mut ending = self.sandboxes.check().and(ending);
        if let Some(error) = self.failure.take() {
            ending = Err(error);
        }
        for hit in self.sandboxes.limits.hits() {
            if let Ok(ending) = &mut ending {
                ending.reason = format!("{}; {hit}", ending.reason);
            }
            self.log.notice(NoticeKind::Limit, hit);
        }
        let (status, reason) = match &ending {
            Ok(ending) => (ending.status, ending.reason.clone()),
            Err(error) => (FAILED, error.to_string()),
        };
        // A daemon tells its callers as soon as it has this record, and by then nothing of the session may be left.
        if self.log.authority.is_remote() {
            self.sandboxes.release();
        }
        self.log.end(status, reason);
        let closed = self.record_end(&ending, ended_at).await.and_then(|()| Ok(self.log.authority.close()?));
        self.sandboxes.release();
        Summary::new(ending.and(closed).map(|()| status), self.log.take_denials())
    }

    async fn new(launch: Launch, options: SdkOptions, layered: &Layered) -> Result<Self, Error> {
        let request = &launch.request;
        let policy = &layered.policy;
        let failure = Rc::new(Failure::default());

        let mut spare = launch.spare.take();
        if Limits::are_wanted(policy) {
            // A sandbox must start under the limits, and another process in our control group would keep us from setting them.
            spare = None;
        }
        let limits = Limits::set(policy, request).await?;
        let sandboxes = Sandboxes::new(limits, launch.open_files, spare, failure.clone())?;

        let (order_channels, orders) = mpsc::unbounded_channel();
        let authority = match &launch.host {
            Some(host) => Authority::remote(host.ticket.clone(), order_channels),
            None => Authority::local(
                &request.places.state_dir,
                Subject { session: launch.id.clone(), uid: request.places.uid },
            )?,
        };
        let set = policy.sibling_grants().map(|grants| &grants.env).chain([&policy.env]).flat_map(|env| &env.set);
        let variables = request.env.iter().chain(set.map(|(name, value)| (name.as_str(), value.value.as_str())));
        let log = Rc::new(Log::new(authority, Redactor::new(variables), failure.clone()));
        Ok(Self {
            policies: Policies::new(&launch, options, layered, log.clone(), failure.clone()),
            log,
            approvals: Approvals::default(),
            network: Network::new(request, policy),
            lending: Lending::default(),
            files: Files::new(policy)?,
            grants: Grants::default(),
            effects: Effects::new(&request.places.cwd),
            sandboxes,
            signals: Signals::listen(launch.host.as_ref().and_then(|host| host.caller.clone()), request.foreground)?,
            orders: Some(orders).into(),
            failure,
            launch,
        })
    }

    fn start_record(&self, landlock_abi: u32) -> SessionStart {
        let places = self.places();
        let policy = self.policy();
        let (kind, argv) = match &self.launch.request.job {
            Job::Program(argv) => ("program", argv.iter().map(|word| word.to_string_lossy().into_owned()).collect()),
            Job::Agent { arguments, .. } => {
                ("agent", arguments.iter().map(|argument| without_json(argument)).collect())
            }
        };
        let checkout = git::work_tree_of(&places.cwd, &places.home, places.uid).and_then(git::Checkout::at);
        SessionStart {
            user: self.launch.request.env.user_name(places.uid),
            workspace: places.cwd.display().to_string(),
            home: places.home.display().to_string(),
            kind: kind.into(),
            argv,
            policy_name: policy.name.clone(),
            mode: word(&policy.permissions.mode.value),
            landlock_abi,
            enforced: sandbox::features(landlock_abi)
                .chain(self.files.has_broker().then_some("file broker"))
                .chain(self.sandboxes.limits.enforced())
                .map(str::to_owned)
                .collect(),
            corral_version: env!("CARGO_PKG_VERSION").into(),
            machine: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            commit: checkout.as_ref().and_then(|checkout| checkout.commit.clone()),
            repository: checkout.map(|checkout| checkout.repository),
            ci: ci::Job::of(&self.launch.request.env).map(|job| job.about),
            system_daemon: Some(places.installed.is_some()),
            max_turns: policy.limits.max_turns.as_ref().map(|limit| limit.value),
            max_budget_usd: policy.limits.max_budget_usd.as_ref().map(|limit| limit.value),
            wall_time_ms: policy.limits.wall_time.as_ref().and_then(|limit| limit.value.as_millis().try_into().ok()),
        }
    }

    fn places(&self) -> &Places {
        &self.launch.request.places
    }

    /// The policy in force now.
    fn policy(&self) -> Arc<Policy> {
        self.policies.current()
    }

    /// Returns once the event is in the log. What it describes must not go ahead if this fails.
    fn record(&self, event: &Event) -> Result<(), Error> {
        if self.log.has_ended() {
            return Err(Error::Ended);
        }
        // The log must not say that something went ahead which has nowhere to run.
        self.sandboxes.check()?;
        self.log.write(event)
    }

    async fn ask_approvers(&self, question: &Question) -> Answer {
        self.approvals.ask_approvers(question, &self.policy(), &self.log).await
    }
}
