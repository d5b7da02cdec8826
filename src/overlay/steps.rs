//! Lets a step of a CI job go on with the overlay that an earlier one has left.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW};

use super::{GitState, Obstacle, Overlay, keep_file_rules, wait_for_clock};
use crate::policy::{Places, Policy, Sourced};
use crate::rule::PathPattern;

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
/// By the clock that stamps files.
const NOW: Timestamps = Timestamps { last_access: TICK, last_modification: TICK };

impl Overlay {
    /// Whether it is of `directory`, or of one that is above or below that.
    pub fn overlaps(&self, directory: &Path) -> bool {
        directory.starts_with(&self.about.workspace) || self.about.workspace.starts_with(directory)
    }

    /// `None` if no step that has ended has changed anything here.
    pub fn of_earlier_step(places: &Places, ci_run: &str, policy: &Policy) -> io::Result<Option<Self>> {
        for overlay in Self::all(places)? {
            let is_related = overlay.about.ci_run.as_deref() == Some(ci_run) && overlay.overlaps(&places.cwd);
            if !is_related || overlay.claim().is_err() {
                continue;
            }
            if overlay.is_used()? {
                return overlay.take_over(places, policy).map(|()| Some(overlay));
            }
            overlay.remove()?;
        }
        Ok(None)
    }

    fn take_over(&self, places: &Places, policy: &Policy) -> io::Result<()> {
        if self.about.workspace != places.cwd {
            return Err(io::Error::other(format!(
                "an earlier step's changes are in an overlay of {}. Start this step there and `cd` in its command, or run `corral apply` first",
                self.about.workspace.display()
            )));
        }
        let earlier = self.policy(places).map_err(io::Error::other)?;
        let is_new =
            |new: &&Sourced<PathPattern>| earlier.filesystem.deny_read.iter().all(|old| old.value != new.value);
        let denials: Vec<_> = policy.filesystem.deny_read.iter().filter(is_new).map(|it| &it.value).collect();
        // Only what the host has is hidden.
        if let Some(path) = self.first_added(&denials)? {
            return Err(io::Error::other(format!(
                "an earlier step has made {}, which this one may not read. Run `corral apply` first",
                path.display()
            )));
        }
        // This step sees what unconfined ones have changed meanwhile, so that is no conflict with its own work.
        let review = self.review(&earlier, &[], GitState::Merge)?;
        if review.divergences.is_empty() && review.changes.iter().all(|it| it.obstacle != Some(Obstacle::Conflict)) {
            wait_for_clock();
            rustix::fs::futimens(&self.lock, &NOW)?;
        }
        keep_file_rules(&self.store, policy, Some(earlier))
    }

    /// A path that only the overlay has, and that one of `patterns` matches.
    fn first_added(&self, patterns: &[&PathPattern]) -> io::Result<Option<PathBuf>> {
        let mut pending = if patterns.is_empty() { Vec::new() } else { vec![PathBuf::new()] };
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(self.upper(&directory))? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                let on_host = self.about.workspace.join(&path);
                if patterns.iter().any(|pattern| pattern.matches(&on_host)) && on_host.symlink_metadata().is_err() {
                    return Ok(Some(on_host));
                }
                if entry.file_type()?.is_dir() {
                    pending.push(path);
                }
            }
        }
        Ok(None)
    }
}
