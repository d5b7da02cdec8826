//! A session's sandboxes. Each is paused and ended with the session, and the session fails if one is killed.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};

use super::{Error, Session};
use crate::sandbox::{Health, Plan, Sandbox};

/// A sandbox that may have been dropped.
pub struct Watched {
    sandbox: Weak<Sandbox>,
    health: Health,
}

impl Session {
    /// Has a sandbox built that is under this session's limits.
    pub(super) fn begin_sandbox(
        &self,
        mut plan: Plan,
        base: Option<&Sandbox>,
        streams: &[BorrowedFd<'_>],
    ) -> Result<Rc<Sandbox>, Error> {
        let sandbox = self.launch.spare.take().map_or_else(|| Sandbox::new(|pid| self.limits.admit(pid)), Ok)?;
        plan.max_tasks = self.limits.tasks_by_rlimit;
        plan.open_files = Some(self.launch.open_files);
        sandbox.begin(plan, base, streams)?;
        Ok(Rc::new(sandbox))
    }

    /// Waits for that, and returns its listeners and handles. From now on it is one of the session's.
    pub(super) fn finish_sandbox(&self, sandbox: &Rc<Sandbox>) -> Result<Vec<OwnedFd>, Error> {
        let descriptors = sandbox.finish()?;
        if self.pause.is_on() {
            sandbox.pause(true);
        }
        let mut all = self.sandboxes.borrow_mut();
        all.retain(|watched| watched.sandbox.strong_count() > 0 || watched.health.was_killed());
        all.push(Watched { sandbox: Rc::downgrade(sandbox), health: sandbox.health() });
        Ok(descriptors)
    }

    pub(super) fn each_sandbox(&self, act: impl Fn(&Sandbox)) {
        for watched in self.sandboxes.borrow().iter() {
            if let Some(sandbox) = watched.sandbox.upgrade() {
                act(&sandbox);
            }
        }
    }

    /// Fails the session if one of its sandboxes has been killed.
    pub(super) fn check_sandboxes(&self) -> Result<(), Error> {
        self.each_sandbox(Sandbox::check_health);
        if self.sandboxes.borrow().iter().any(|watched| watched.health.was_killed()) {
            self.fail(Error::SandboxKilled);
            return Err(Error::SandboxKilled);
        }
        Ok(())
    }
}
