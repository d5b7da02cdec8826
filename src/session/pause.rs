//! Holds a session still: with SIGSTOP, and with the freezer where there is one, since SIGCONT undoes the first.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;

use super::Session;
use crate::cgroup::Freezer;
use crate::processes;

/// How often the processes are listed, in case some have forked meanwhile.
const MOST_ROUNDS: usize = 32;

#[derive(Default)]
pub struct Pause {
    is_on: Cell<bool>,
    freezer: RefCell<Option<Freezer>>,
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// Lets later sandboxes run, and wakes nothing.
    pub fn lapse(&self) {
        self.is_on.set(false);
    }

    /// Removes the freezer, which is empty by now.
    pub fn release(&self) {
        self.freezer.take();
    }

    /// Keepers and inits stay awake. They answer the supervisor, and end their sandboxes when it goes.
    fn freeze(&self) -> io::Result<()> {
        let (mut freezer, mut seen) = (self.freezer.borrow_mut(), HashSet::new());
        freezer.iter().try_for_each(|freezer| freezer.set(true))?;
        for _ in 0..MOST_ROUNDS {
            let (inits, mut jobs) = inits_and_jobs()?;
            jobs.retain(|pid| seen.insert(*pid));
            let (Some(init), false) = (inits.first(), jobs.is_empty()) else { break };
            let freezer = match &mut *freezer {
                Some(freezer) => freezer,
                none => none.insert(Freezer::below(*init)?),
            };
            // A process may have ended since it was listed.
            jobs.into_iter().for_each(|pid| drop(freezer.admit(pid)));
        }
        Ok(())
    }
}

impl Session {
    pub(super) fn set_paused(&self, paused: bool) -> io::Result<()> {
        self.pause.is_on.set(paused);
        self.each_sandbox(|sandbox| sandbox.pause(paused));
        if !paused {
            return self.pause.freezer.borrow().iter().try_for_each(|freezer| freezer.set(false));
        }
        // Once init has answered, it starts no program. It would wait for ever for one that froze as it started.
        self.each_sandbox(|sandbox| _ = sandbox.exists("/".as_ref()));
        // Without a freezer, `renew_pause` is all there is.
        let _ = self.pause.freeze();
        Ok(())
    }

    /// Stops again whatever a signal has continued.
    pub(super) fn renew_pause(&self) {
        if self.pause.is_on() {
            self.each_sandbox(|sandbox| sandbox.pause(true));
        }
    }
}

/// This process's children are keepers, theirs are inits, and everything below those is a job's.
fn inits_and_jobs() -> io::Result<(Vec<u32>, Vec<u32>)> {
    let mut tree = processes::Tree::read()?;
    let keepers = tree.take_children(&[std::process::id()]);
    let inits = tree.take_children(&keepers);
    let jobs = tree.take_descendants(&inits);
    Ok((inits, jobs))
}
