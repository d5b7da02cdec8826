//! A sandbox in which programs run, with everything that serves it.

mod places;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::git_config::Copies;
use super::network::{self, SandboxRole};
use super::sweep::Sweep;
use super::{Error, Job, Session};
use crate::audit::NoticeKind;
use crate::overlay::Overlay;
use crate::planner::{self, Environment, Machine, Planned, View};
use crate::policy::{HomeKind, Policy, WorkspaceView};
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
    copies: RefCell<Copies>,
    sweep: RefCell<Sweep>,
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
    overlay: Unused,
}

/// An overlay that is removed unless it is taken.
struct Unused(Option<Overlay>);

impl Drop for Unused {
    fn drop(&mut self) {
        if let Some(overlay) = &self.0 {
            let _ = overlay.remove();
        }
    }
}

impl UnfinishedEnclosure {
    /// The session's own. `streams` are the open files that the job will be given. `amend` may add to the plan.
    pub fn begin(session: &Session, streams: &[BorrowedFd<'_>], amend: impl FnOnce(&mut Plan)) -> Result<Self, Error> {
        let policy = Policy::clone(&session.policy());
        let wants_overlay = policy.filesystem.workspace.value == WorkspaceView::Overlay;
        let overlay = wants_overlay.then(|| Overlay::create(session.places(), &session.launch.id, &policy)).transpose();
        let overlay = Unused(overlay.map_err(Error::system("make a place for the overlay"))?);
        let view = overlay.0.as_ref().map_or(View::Live, |overlay| View::Overlay(overlay.store.clone()));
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
        let machine = Machine {
            places: &request.places,
            env: &request.env,
            private_home: whose.home.map(|name| kept_directory(session, &name)).transpose()?.flatten(),
            frozen: &session.policies.frozen,
            workspace: whose.workspace,
            view,
            thorough: matches!(request.job, Job::Agent { .. }),
        };
        places::make_granted_directories(session, &whose.policy);
        let mut planned = planner::plan(&whose.policy, &machine)?;
        places::make_mount_points(&planned.plan);
        planner::setup::written::remember(session.places(), &planned.writable)
            .map_err(Error::system(format!("write in {}", session.places().state_dir.display())))?;
        amend(&mut planned.plan);
        let mut handles = planned.plan.handles.clone();
        if !planned.configs.is_empty() {
            handles.push(planner::copies_dir());
        }
        let sandbox = session.sandboxes.begin(Plan { handles, ..planned.plan.clone() }, base, streams)?;
        Ok(Self { sandbox, planned, role: whose.role, is_live: machine.view == View::Live, overlay: Unused(None) })
    }

    pub fn finish(self, session: &Rc<Session>) -> Result<Enclosure, Error> {
        let Self { sandbox, planned, role, is_live, mut overlay } = self;
        let sweep = Sweep::new(session, &planned, is_live);
        let network = network::attach(session, &sandbox, role)?;
        let mut env = planned.env;
        let anchors = &session.policy().anchors;
        env.set("CORRAL_SESSION", &session.launch.id);
        for (name, value) in proxy::proxy_variables() {
            env.set(name, value);
        }
        let mut handles = session.sandboxes.finish(&sandbox)?;
        let directory_of_copies = if planned.configs.is_empty() { None } else { handles.pop() };
        Ok(Enclosure {
            copies: Copies::new(directory_of_copies, planned.configs, is_live).into(),
            directory: if planned.shows_workspace { anchors.workspace.clone() } else { anchors.home.clone() },
            overlay: overlay.0.take(),
            sweep: sweep.into(),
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

    /// Looks after git's files and the settings. It is cheap, and returns what the job should be told.
    pub fn tend(&self, session: &Session) -> Vec<String> {
        session.policies.follow_settings();
        let mut messages = self.copies.borrow_mut().reconcile(session);
        messages.extend(self.sweep.borrow_mut().git_only(session));
        messages
    }

    /// Ends every process inside. That is enough for a sibling that can write nothing but what the session's own can.
    pub async fn end(&self, session: &Session) {
        self.sandbox.end();
        self.network.flush().await;
        self.copies.borrow_mut().reconcile(session);
    }

    /// Ends every process inside, and deals with what they have left.
    pub async fn close(&self, session: &Session) {
        self.end(session).await;
        if self.copies.borrow().has_marks_left() {
            let message = "git was killed while it had held files marked skip-worktree, so it may now ignore your edits to them. \
                `git ls-files -v | grep ^S` lists them, and `git update-index --no-skip-worktree FILE` clears one";
            session.log.notice(NoticeKind::Protected, message.into());
        }
        self.sweep.take().everything(session).await;
        match self.overlay.as_ref().map(|overlay| overlay.finish()) {
            None | Some(Ok(false)) => {}
            Some(Ok(true)) => session.log.tell("the job's changes are in an overlay. See them with `corral diff`, then `corral apply` or `corral discard`"),
            Some(Err(error)) => session.log.notice(NoticeKind::Policy, format!("cannot examine the overlay: {error}")),
        }
    }
}

/// Makes a directory that outlives the session, private to this user, policy and workspace. A policy with an ephemeral
/// home has none.
pub fn kept_directory(session: &Session, name: &str) -> Result<Option<PathBuf>, Error> {
    let sources = &session.launch.sources;
    let policy = session.policy();
    if policy.filesystem.home.value == HomeKind::Ephemeral {
        return Ok(None);
    }
    let chosen = sources.chain.first().and_then(|source| source.path.clone());
    let chosen = chosen.unwrap_or_else(|| sources.name.clone().into());
    let key = [chosen.as_os_str().as_bytes(), policy.anchors.workspace.as_os_str().as_bytes()].join(&0);
    let path = session.places().state_dir.join("homes").join(hex::encode(&Sha256::digest(key)[..16])).join(name);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| path.canonicalize());
    made.map(Some).map_err(Error::system(format!("make the private home {}", path.display())))
}
