//! A session's sandboxes. Each is under its limits, is paused and ended with it, and fails it by being killed.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};

use super::error::Error;
use super::failure::Failure;
use super::limits::Limits;
use super::pause::Pause;
use crate::sandbox::{Health, Plan, Sandbox};

pub struct Sandboxes {
    pub limits: Limits,
    /// The soft limit on open files for their programs.
    open_files: u64,
    /// An empty sandbox that was started ahead of its plan.
    spare: Cell<Option<Sandbox>>,
    all: RefCell<Vec<Watched>>,
    pause: Pause,
    failure: Rc<Failure>,
}

/// A sandbox that may have been dropped.
struct Watched {
    sandbox: Weak<Sandbox>,
    health: Health,
}

impl Sandboxes {
    pub fn new(limits: Limits, open_files: u64, spare: Option<Sandbox>, failure: Rc<Failure>) -> Result<Self, Error> {
        let spare = match spare {
            Some(spare) => spare,
            None => Sandbox::new(|pid| limits.admit(pid))?,
        };
        let spare = Cell::new(Some(spare));
        Ok(Self { limits, open_files, spare, all: RefCell::default(), pause: Pause::default(), failure })
    }

    /// Has a sandbox built.
    pub fn begin(
        &self,
        mut plan: Plan,
        base: Option<&Sandbox>,
        streams: &[BorrowedFd<'_>],
    ) -> Result<Rc<Sandbox>, Error> {
        let sandbox = match self.spare.take() {
            Some(spare) => spare,
            None => Sandbox::new(|pid| self.limits.admit(pid))?,
        };
        plan.max_tasks = self.limits.tasks_by_rlimit;
        plan.open_files = Some(self.open_files);
        sandbox.begin(plan, base, streams)?;
        Ok(Rc::new(sandbox))
    }

    /// Waits for that, and returns its listeners and handles. From now on it is one of the session's.
    pub fn finish(&self, sandbox: &Rc<Sandbox>) -> Result<Vec<OwnedFd>, Error> {
        let descriptors = sandbox.finish()?;
        if self.pause.is_on() {
            sandbox.pause(true);
        }
        let mut all = self.all.borrow_mut();
        all.retain(|watched| watched.sandbox.strong_count() > 0 || watched.health.was_killed());
        all.push(Watched { sandbox: Rc::downgrade(sandbox), health: sandbox.health() });
        Ok(descriptors)
    }

    pub fn each(&self, act: impl Fn(&Sandbox)) {
        for watched in self.all.borrow().iter() {
            if let Some(sandbox) = watched.sandbox.upgrade() {
                act(&sandbox);
            }
        }
    }

    /// Fails the session if one of them has been killed.
    pub fn check(&self) -> Result<(), Error> {
        self.each(Sandbox::check_health);
        if self.all.borrow().iter().any(|watched| watched.health.was_killed()) {
            self.failure.set(Error::SandboxKilled);
            return Err(Error::SandboxKilled);
        }
        Ok(())
    }

    pub fn set_paused(&self, paused: bool) -> io::Result<()> {
        self.pause.set(paused);
        self.each(|sandbox| sandbox.pause(paused));
        if !paused {
            return self.pause.thaw();
        }
        // Once init has answered, it starts no program. It would wait for ever for one that froze as it started.
        self.each(|sandbox| _ = sandbox.exists("/".as_ref()));
        // Without a freezer, `renew_pause` is all there is.
        let _ = self.pause.freeze();
        Ok(())
    }

    /// Stops again whatever a signal has continued.
    pub fn renew_pause(&self) {
        if self.pause.is_on() {
            self.each(|sandbox| sandbox.pause(true));
        }
    }

    /// Lets later sandboxes run, and wakes nothing.
    pub fn forget_pause(&self) {
        self.pause.set(false);
    }

    /// Waits for the keepers of the ended sandboxes, and removes the control groups that they were in.
    pub fn release(&self) {
        self.each(Sandbox::release);
        self.pause.release();
        self.limits.release();
    }
}
