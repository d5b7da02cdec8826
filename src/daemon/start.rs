//! Admits a launch, and hands it to a new supervisor.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

use super::access::{self, Action, Caller};
use super::hosted::{self, Entry, Hosted, Log};
use super::options::Options;
use super::status::Status;
use super::{Daemon, Error, LARGEST_MESSAGE, aside, lock, wire};
use crate::authority::Ticket;
use crate::channel::Channel;
use crate::planner::Environment;
use crate::policy::Places;
use crate::session::{Assignment, Finding, Job, Query, Request, random_id};
use crate::wire::waiting::Receive;

const PATIENCE: Duration = Duration::from_secs(60);
/// How long a `Check` waits for its user's earlier ones.
const QUEUE_PATIENCE: Duration = Duration::from_secs(20);

/// A place in a user's quota of sessions, until it is dropped.
struct Place<'a>(&'a Daemon, u32);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        lock(&self.0.launching).entry(self.1).and_modify(|count| *count -= 1);
    }
}

fn not_started(cause: impl std::fmt::Display) -> Error {
    Error::LaunchFailed(wire::string(&format!("cannot start a supervisor: {cause}")))
}

/// What a supervisor says once its session is in the log, or it has failed.
async fn first_reply<T: DeserializeOwned>(supervisor: &Channel) -> Result<Result<T, String>, Error> {
    let reply = timeout(PATIENCE, supervisor.next_within::<Result<T, String>>(LARGEST_MESSAGE));
    let reply = reply.await.map_err(not_started)?;
    let (reply, _) = reply.map_err(not_started)?.ok_or_else(|| not_started("it ended at once"))?;
    Ok(reply.map_err(|cause| wire::string(&cause)))
}

impl Daemon {
    /// The request of a caller that sends none of its own. Nothing here looks at the caller's files.
    pub(super) async fn request(&self, caller: &Caller, policy: &str, cwd: &str, job: Job) -> Result<Request, Error> {
        if !Path::new(cwd).is_absolute() {
            return Err(Error::InvalidArgs("the directory must be an absolute path".into()));
        }
        let (places, env) = match &self.own {
            Some(places) => (places.clone(), Environment::current()),
            None => {
                let unknown = || not_started(format!("uid {} is not in the user database", caller.uid));
                let user = access::account(caller.uid).await.ok_or_else(unknown)?;
                let mut env = Environment::default();
                env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
                env.set("LANG", "C.UTF-8");
                env.set("HOME", &user.dir);
                env.set("USER", user.name);
                (Places::unresolved(caller.uid, PathBuf::new(), user.dir), env)
            }
        };
        let policy = Some(policy.to_owned()).filter(|policy| !policy.is_empty());
        Ok(Request { policy, places: Places { cwd: cwd.into(), ..places }, env, job, foreground: false, umask: None })
    }

    fn reserve(&self, uid: u32) -> Result<Place<'_>, Error> {
        let listed = self.running().iter().filter(|session| session.entry.uid == uid).count();
        let most = self.loaded().settings.max_sessions;
        let mut launching = lock(&self.launching);
        let launching = launching.entry(uid).or_default();
        if listed + *launching >= most {
            let message = format!("you may run {most} sessions at once (max_sessions in daemon.toml). Stop one first");
            return Err(Error::QuotaExceeded(message));
        }
        *launching += 1;
        Ok(Place(self, uid))
    }

    /// Starts a session, and returns its id. An attached caller hears of a failure from the supervisor itself.
    pub(super) async fn launch(
        self: &Arc<Self>,
        caller: &Caller,
        mut request: Request,
        options: Options,
    ) -> Result<String, Error> {
        self.require(caller, Action::Launch).await?;
        let may_use_model = self.model_key.is_some() && self.may(caller, Action::UseModelKey).await;
        let uid = caller.uid;
        let user = access::user_name(caller.uid).await;
        let daemon = self.clone();
        aside(move || daemon.check_room_in_trail(uid)).await.map_err(Error::QuotaExceeded)?;

        let place = self.reserve(uid)?;
        let (supervisor, pid) = self.new_supervisor(uid).await?;
        let id = random_id::<8>().map_err(not_started)?;
        let entry = Entry {
            v: 1,
            id: id.clone(),
            uid,
            user,
            started: format!("{:.6}", jiff::Timestamp::now()),
            token: random_id::<16>().map_err(not_started)?,
            pid,
            birth: hosted::birth(pid).map_err(not_started)?,
            may_use_model,
            output: options.streams.is_empty().then(|| crate::session::output_file(&request.places, &id)),
            ended: None,
        };
        let daemon = self.clone();
        let to_save = entry.clone();
        let saved = aside(move || daemon.save(&to_save)).await;
        // Nothing waits from here until it is listed, so that neither a reload nor the quota can miss it.
        let loaded = self.loaded();
        let session = Hosted::new(entry, loaded.generation, Status::default(), Log::Unopened);
        drop(place);
        // Even if it was not saved, so that the supervisor is reaped.
        self.enrol(session.clone()).await?;
        saved.map_err(not_started)?;

        for (name, value) in &options.env {
            request.env.set(name, value);
        }
        let assignment = Assignment {
            ticket: Ticket { socket: self.socket.clone(), session: id.clone(), token: session.entry.token.clone() },
            request: options.control.is_none().then_some(request),
            installed: self.own.is_none().then(|| loaded.installed.clone()),
            has_model: may_use_model,
            output: session.entry.output.clone(),
            query: None,
        };
        let is_attached = options.control.is_some() && !options.streams.is_empty();
        let descriptors: Vec<_> = options.streams.iter().chain(&options.control).map(AsFd::as_fd).collect();
        supervisor.send(&assignment, &descriptors).map_err(not_started)?;
        drop(options);
        if !is_attached {
            first_reply::<IgnoredAny>(&supervisor).await?.map_err(Error::LaunchFailed)?;
        }
        Ok(id)
    }

    async fn new_supervisor(&self, uid: u32) -> Result<(Channel, u32), Error> {
        timeout(PATIENCE, self.starter.start(uid)).await.map_err(not_started)?.map_err(not_started)
    }

    /// Has a supervisor decide a call without running it, because only the caller's uid may open the caller's files.
    pub(super) async fn check(&self, caller: &Caller, request: Request, query: Query) -> Result<Finding, Error> {
        self.require(caller, Action::Launch).await?;
        let turn = timeout(QUEUE_PATIENCE, self.checks.wait(caller.uid)).await;
        let _turn = turn.map_err(|_| Error::QuotaExceeded("too many checks are waiting. Try again later".into()))?;
        let (supervisor, pid) = self.new_supervisor(caller.uid).await?;
        if self.own.is_some()
            && let Some(pid) = rustix::process::Pid::from_raw(pid.cast_signed())
        {
            std::thread::spawn(move || rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty()));
        }
        let assignment = Assignment {
            ticket: Ticket::default(),
            request: Some(request),
            installed: self.own.is_none().then(|| self.loaded().installed.clone()),
            has_model: false,
            output: None,
            query: Some(query),
        };
        supervisor.send(&assignment, &[]).map_err(not_started)?;
        first_reply(&supervisor).await?.map_err(Error::InvalidPolicy)
    }
}
