//! A sandbox in which programs run, with everything that serves it.

mod ci_caches;
pub mod homes;
mod places;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::rc::Rc;

use tokio::task::JoinSet;

pub use self::homes::{kept_directory, kept_in};
use super::ci::{self, StepFiles};
use super::files::{self, Search, Service};
use super::network::{self, SandboxRole, TrustFiles};
use super::{Error, Job, Session, lending};
use crate::audit::NoticeKind;
use crate::channel::exactly;
use crate::overlay::Overlay;
use crate::planner::{self, Environment, Machine, Planned, View};
use crate::policy::{Policy, WorkspaceView};
use crate::proxy;
use crate::sandbox::{Access, Plan, Program, Sandbox};

pub struct Enclosure {
    pub sandbox: Rc<Sandbox>,
    /// The variables that its programs start with.
    pub env: Environment,
    pub plan: Plan,
    /// Those that were added to the plan, in order.
    pub handles: Vec<OwnedFd>,
    /// Where its programs start.
    directory: PathBuf,
    overlay: Option<Overlay>,
    pub view: files::View,
    pub search: Rc<Search>,
    _locks: Vec<File>,
    /// With their directory.
    step_files: Option<(StepFiles, OwnedFd)>,
    _services: [JoinSet<()>; 3],
    _trust_files: TrustFiles,
    network: proxy::Traffic,
}

/// How a sandbox beside the session's own differs from that.
pub struct Sibling {
    pub role: SandboxRole,
    /// The session's, with the sibling's grants.
    pub policy: Policy,
    pub workspace: Option<Access>,
    /// The name of its home among the kept directories. Without one, it is in memory.
    pub home: Option<String>,
}

/// An enclosure whose sandbox is being built.
pub struct UnfinishedEnclosure {
    sandbox: Rc<Sandbox>,
    planned: Planned,
    role: SandboxRole,
    is_live: bool,
    has_git_stub: bool,
    locks: Vec<File>,
    step_files: StepFiles,
    overlay: Unused,
}

/// An overlay that is removed unless it is taken, or is an earlier step's.
#[derive(Default)]
struct Unused {
    overlay: Option<Overlay>,
    is_new: bool,
}

impl Unused {
    fn find(session: &Session, policy: &Policy) -> Result<Self, Error> {
        let run = ci::ci_run(&session.launch.request.env);
        if let Some(run) = &run
            && let Some(overlay) = Overlay::of_earlier_step(session.places(), run, policy)
                .map_err(Error::system("go on with this job's overlay"))?
        {
            return Ok(Self { overlay: Some(overlay), is_new: false });
        }
        let overlay = Overlay::create(session.places(), &session.launch.id, run, policy);
        Ok(Self { overlay: Some(overlay.map_err(Error::system("make a place for the overlay"))?), is_new: true })
    }
}

impl Drop for Unused {
    fn drop(&mut self) {
        if let Some(overlay) = self.overlay.as_ref().filter(|_| self.is_new) {
            let _ = overlay.remove();
        }
    }
}

impl UnfinishedEnclosure {
    /// The session's own. `streams` are the open files that the job will be given. `amend` may add to the plan.
    pub fn begin(session: &Session, streams: &[BorrowedFd<'_>], amend: impl FnOnce(&mut Plan)) -> Result<Self, Error> {
        let policy = Policy::clone(&session.policy());
        let wants_overlay = policy.filesystem.workspace.value == WorkspaceView::Overlay;
        let overlay = if wants_overlay { Unused::find(session, &policy)? } else { Unused::default() };
        let view = overlay.overlay.as_ref().map_or(View::Live, |overlay| View::Overlay(overlay.store.clone()));
        let own =
            Sibling { role: SandboxRole::Commands, policy, workspace: Some(Access::Write), home: Some("home".into()) };
        Self::lay_out(session, own, view, None, streams, amend).map(|site| Self { overlay, ..site })
    }

    fn lay_out(
        session: &Session,
        whose: Sibling,
        view: View,
        base: Option<&Sandbox>,
        streams: &[BorrowedFd<'_>],
        amend: impl FnOnce(&mut Plan),
    ) -> Result<Self, Error> {
        let request = &session.launch.request;
        let is_for_commands = whose.role == SandboxRole::Commands;
        let mut locks = Vec::from_iter(if is_for_commands { homes::hold(session) } else { None });
        let machine = Machine {
            places: &request.places,
            env: &request.env,
            private_home: whose.home.map(|name| kept_directory(session, &name)).transpose()?.flatten(),
            frozen: &session.policies.frozen,
            workspace: whose.workspace,
            view,
            has_broker: session.files.has_broker(),
        };
        places::make_granted_directories(session, &whose.policy);
        places::name_missing_sockets(session, &whose.policy);
        let mut planned = planner::plan(&whose.policy, &machine)?;
        places::make_mount_points(&planned.plan);
        planner::setup::written::remember(session.places(), &planned.scope.trees)
            .map_err(Error::system(format!("write in {}", session.places().state_dir.display())))?;
        if is_for_commands && !whose.policy.locked {
            planner::leave_room_for_grafts(&mut planned.plan, &request.places.home);
            if let Some(home) = &machine.private_home {
                locks.extend(homes::add_caches(session, &whose.policy, &mut planned.plan, home));
            }
        }
        let has_agent = is_for_commands && ci_caches::note_agent(session);
        if is_for_commands && machine.private_home.is_none() && whose.policy.filesystem.ci_caches.value {
            locks.extend(ci_caches::add(session, &whose.policy, has_agent, &mut planned.plan).into_iter().flatten());
        }
        planned.plan.allows_debuggers = is_for_commands && whose.policy.permissions.debuggers.value;
        amend(&mut planned.plan);
        // The agent CLI's sandbox follows the plan without these.
        let mut plan = planned.plan.clone();
        lending::add_placeholders(session, &whose.role, &mut plan, &mut planned.env);
        let has_git_stub = lending::plan_stub(&whose.policy, &whose.role, &mut plan, &mut planned.env);
        let step_files = if is_for_commands {
            StepFiles::plan(session, &whose.policy, &mut plan, &mut planned.env)?
        } else {
            StepFiles::default()
        };
        TrustFiles::plan(&mut plan);
        plan.handles.push("/".into());
        let sandbox = session.sandboxes.begin(plan, base, streams)?;
        let is_live = machine.view == View::Live;
        Ok(Self {
            sandbox,
            planned,
            role: whose.role,
            is_live,
            has_git_stub,
            locks,
            step_files,
            overlay: Unused::default(),
        })
    }

    pub fn finish(self, session: &Rc<Session>) -> Result<Enclosure, Error> {
        let Self { sandbox, planned, role, is_live, has_git_stub, locks, step_files, mut overlay } = self;
        if let Some(protection) = planned.mounted_protection {
            session.files.search_at_end(protection);
            lending::read_remotes(session);
        }
        let (network, egress) = network::attach(session, &sandbox, role.clone())?;
        let mut env = planned.env;
        let anchors = &session.policy().anchors;
        env.set("CORRAL_SESSION", &session.launch.id);
        for (name, value) in proxy::proxy_variables() {
            env.set(name, value);
        }
        TrustFiles::set_variables(&mut env, session.places());
        let mut handles = session.sandboxes.finish(&sandbox)?;
        let [trust, root] = exactly(handles.split_off(handles.len().saturating_sub(2)))
            .map_err(Error::system("reach the sandbox's files"))?;
        let step_files = if step_files.is_empty() { None } else { handles.pop().map(|place| (step_files, place)) };
        let trust_files = TrustFiles::create(session, &role, &trust)?;
        places::check_login_is_unseen(session, &root)?;
        let git_stub = if has_git_stub { lending::serve_stub(egress, handles.remove(0))? } else { JoinSet::new() };
        let view = files::View { root: root.into(), is_live };
        let search = Search::new(planned.scope);
        let mut early_search = JoinSet::new();
        // An agent takes a while to start, and then need not wait for this.
        if role == SandboxRole::Commands && matches!(session.launch.request.job, Job::Agent { .. }) {
            let search = search.clone();
            early_search.spawn_local(async move { _ = search.result().await });
        }
        let service =
            Service::start(session, &sandbox, role, view.clone(), search.clone(), planned.plan.replaces_index);
        Ok(Enclosure {
            _services: [service, early_search, git_stub],
            _trust_files: trust_files,
            _locks: locks,
            step_files,
            view,
            search,
            directory: if planned.shows_workspace { anchors.workspace.clone() } else { anchors.home.clone() },
            overlay: overlay.overlay.take(),
            plan: planned.plan,
            handles,
            sandbox,
            network,
            env,
        })
    }
}

impl Enclosure {
    pub fn sibling(
        &self,
        session: &Rc<Session>,
        sibling: Sibling,
        amend: impl FnOnce(&mut Plan),
    ) -> Result<Self, Error> {
        let view = if self.overlay.is_some() { View::Borrowed } else { View::Live };
        UnfinishedEnclosure::lay_out(session, sibling, view, Some(&self.sandbox), &[], amend)?.finish(session)
    }

    /// `argv`, to be run in the workspace with the whitelisted environment.
    pub fn program(&self, argv: Vec<OsString>) -> Program {
        Program { argv, env: self.env.clone().into(), cwd: self.directory.clone(), terminal: None }
    }

    /// Serves the broker of the agent CLI's sandbox, which has the same files, for as long as the result is kept.
    pub fn serve_files(&self, session: &Rc<Session>, sandbox: &Sandbox) -> JoinSet<()> {
        Service::start(session, sandbox, SandboxRole::Agent, self.view.clone(), self.search.clone(), false)
    }

    /// Ends every process inside.
    pub async fn end(&self) {
        self.sandbox.end();
        self.network.flush().await;
    }

    /// Ends the session's own sandbox, after all the others, and deals with what they have left.
    pub async fn close(&self, session: &Session) {
        self.end().await;
        planner::caches::note_end(&self.plan);
        session.files.finish(session);
        if let Some((files, directory)) = &self.step_files {
            files.pass_on(session, directory);
        }
        match self.overlay.as_ref().map(|overlay| overlay.finish()) {
            None | Some(Ok(false)) => {}
            Some(Ok(true)) => session.log.tell("the job's changes are in an overlay. See them with `corral diff`, then `corral apply` or `corral discard`"),
            Some(Err(error)) => session.log.notice(NoticeKind::Policy, format!("cannot examine the overlay: {error}")),
        }
    }
}
