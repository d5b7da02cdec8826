//! The sandbox in which a session's programs and commands run, with everything that serves it.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::{Error, Session};
use crate::planner::{self, Environment, Machine};
use crate::policy::HomeKind;
use crate::sandbox::{Plan, Program, Sandbox};

pub struct Enclosure {
    pub sandbox: Rc<Sandbox>,
    /// The variables that its programs start with.
    pub env: Environment,
    workspace: PathBuf,
    adopted: RefCell<Vec<Rc<Sandbox>>>,
}

impl Enclosure {
    /// `streams` are the open files that the job will be given. `amend` may add to the plan.
    pub fn open(
        session: &Rc<Session>,
        streams: &[BorrowedFd<'_>],
        amend: impl FnOnce(&mut Plan),
    ) -> Result<Self, Error> {
        let (launch, policy) = (&session.launch, session.policy());
        let machine = Machine {
            places: &launch.places,
            env: &launch.env,
            private_home: kept_directory(session, "home")?,
            policy_files: &launch.sources.files(),
        };
        let mut plan = planner::plan(&policy, &machine)?;
        amend(&mut plan);
        let (sandbox, _) = Sandbox::start(plan, None, streams)?;

        let mut env = launch.env.whitelisted(&policy.env, launch.places.uid, &policy.anchors.home);
        env.set("CORRAL_SESSION", &launch.id);
        Ok(Self {
            sandbox: Rc::new(sandbox),
            env,
            workspace: policy.anchors.workspace.clone(),
            adopted: RefCell::default(),
        })
    }

    /// `argv`, to be run in the workspace with the whitelisted environment.
    pub fn program(&self, argv: Vec<OsString>) -> Program {
        Program { argv, env: self.env.clone().into(), cwd: self.workspace.clone(), terminal: None }
    }

    /// Takes in a sandbox that was built on this one's files, so that it is guarded and ended with this one.
    pub fn adopt(&self, sandbox: Rc<Sandbox>) {
        self.adopted.borrow_mut().push(sandbox);
    }

    /// Ends every process inside.
    pub fn close(self) -> Result<(), Error> {
        self.sandbox.end();
        self.adopted.take().iter().for_each(|sandbox| sandbox.end());
        Ok(())
    }
}

/// Makes a directory that outlives the session, private to this user, policy and workspace. A policy with an ephemeral
/// home has none.
pub fn kept_directory(session: &Session, name: &str) -> Result<Option<PathBuf>, Error> {
    let (launch, policy) = (&session.launch, session.policy());
    if policy.filesystem.home.value == HomeKind::Ephemeral {
        return Ok(None);
    }
    let chosen = launch.sources.chain.first().and_then(|source| source.path.clone());
    let chosen = chosen.unwrap_or_else(|| launch.sources.name.clone().into());
    let key = [chosen.as_os_str().as_bytes(), policy.anchors.workspace.as_os_str().as_bytes()].join(&0);
    let path = launch.places.state_dir.join("homes").join(hex::encode(&Sha256::digest(key)[..16])).join(name);
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path).and_then(|()| path.canonicalize());
    made.map(Some).map_err(Error::system(format!("make the private home {}", path.display())))
}
