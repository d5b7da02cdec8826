//! Holds a session still: with SIGSTOP, and with the freezer where there is one, since SIGCONT undoes the first.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;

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

    pub fn set(&self, is_on: bool) {
        self.is_on.set(is_on);
    }

    /// Removes the freezer, which is empty by now.
    pub fn release(&self) {
        self.freezer.take();
    }

    /// Keepers and inits stay awake. They answer the supervisor, and end their sandboxes when it goes.
    pub fn freeze(&self) -> io::Result<()> {
        let mut freezer = self.freezer.borrow_mut();
        if let Some(freezer) = &*freezer {
            freezer.set(true)?;
        }
        let mut seen = HashSet::new();
        for _ in 0..MOST_ROUNDS {
            let (inits, mut jobs) = inits_and_jobs()?;
            jobs.retain(|pid| seen.insert(*pid));
            let Some(init) = inits.first() else { break };
            if jobs.is_empty() {
                break;
            }
            let freezer = match &mut *freezer {
                Some(freezer) => freezer,
                none => none.insert(Freezer::below(*init)?),
            };
            for pid in jobs {
                // It may have ended since it was listed.
                let _ = freezer.admit(pid);
            }
        }
        Ok(())
    }

    pub fn thaw(&self) -> io::Result<()> {
        match &*self.freezer.borrow() {
            Some(freezer) => freezer.set(false),
            None => Ok(()),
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
