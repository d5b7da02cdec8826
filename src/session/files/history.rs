//! Looks for a version of a file among the commits that the user brought.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::git;
use crate::git::ledger::{Ledger, Line};
use crate::planner::{self, Environment, Machine, View};
use crate::policy::{Policy, Sourced};
use crate::sandbox::Access;
use crate::session::Session;
use crate::session::objects::{Commit, Objects, TreeEntry};

/// A version that has not been found by then counts as not the user's.
const PATIENCE: Duration = Duration::from_secs(15);
const MOST_REPOSITORIES: usize = 4;
const MOST_CACHED: usize = 500_000;

#[derive(Clone, Copy)]
pub enum Version<'a> {
    Absent,
    /// In any of the user's commits, so that nothing is lost with it.
    Committed(&'a [u8]),
    /// In a commit that did not merely inherit it from a job's.
    Written {
        content: &'a [u8],
        is_executable: bool,
    },
}

#[derive(Default)]
pub struct History(BTreeMap<PathBuf, Objects>);

impl History {
    /// Whether `path`, below the work tree, has this version in the repository at `common_dir`.
    pub async fn has(&mut self, session: &Session, common_dir: &Path, path: &Path, version: Version<'_>) -> bool {
        let Ok(lines) = Ledger::of(&session.places().state_dir, common_dir).and_then(|ledger| ledger.lines()) else {
            return false;
        };
        if !lines.iter().any(|line| line.is_users) {
            return false;
        }
        // It is put back only after a whole search, since one that is given up leaves a reply half read.
        let Some(mut objects) = self.0.remove(common_dir).or_else(|| open(session, common_dir)) else {
            return false;
        };
        let Ok(found) = tokio::time::timeout(PATIENCE, search(&mut objects, &lines, path, version)).await else {
            return false;
        };
        if self.0.len() == MOST_REPOSITORIES {
            self.0.pop_last();
        }
        if objects.cached() < MOST_CACHED {
            self.0.insert(common_dir.to_owned(), objects);
        }
        found
    }
}

/// In a sandbox that can only read.
fn open(session: &Session, common_dir: &Path) -> Option<Objects> {
    let mut policy = Policy::clone(&session.policy());
    policy.setup = Default::default();
    let files = &mut policy.filesystem;
    files.allow_read = vec![Sourced { value: common_dir.to_owned(), origin: files.home.origin.clone() }];
    files.allow_write.clear();
    files.toolchains.clear();
    files.deny_read.clear();
    let machine = Machine {
        places: session.places(),
        env: &Environment::default(),
        private_home: None,
        frozen: &[],
        workspace: Some(Access::Read),
        view: View::Live,
        has_broker: true,
    };
    let sandbox = session.sandboxes.begin(planner::plan(&policy, &machine).ok()?.plan, None, &[]).ok()?;
    session.sandboxes.finish(&sandbox).ok()?;
    Objects::start(sandbox, common_dir)
}

async fn search(objects: &mut Objects, lines: &[Line], path: &Path, version: Version<'_>) -> bool {
    let ids = match version {
        Version::Absent => Vec::new(),
        Version::Committed(content) | Version::Written { content, .. } => git::ids_of_checkout(content, objects.format),
    };
    let is_wanted = |entry: &Option<TreeEntry>| match (entry, version) {
        (None, Version::Absent) => true,
        (Some((_, id)), Version::Committed(_)) => ids.contains(id),
        (Some((mode, id)), Version::Written { is_executable, .. }) => {
            ids.contains(id) && mode == if is_executable { "100755" } else { "100644" }
        }
        _ => false,
    };
    for (number, line) in lines.iter().enumerate().rev().filter(|(_, line)| line.is_users) {
        // What an earlier line reaches is a job's, or is searched from there.
        let mut seen: HashSet<String> = lines[..number].iter().flat_map(|line| line.ids.clone()).collect();
        let may_inherit =
            !matches!(version, Version::Committed(_)) && lines[..number].iter().any(|line| !line.is_users);
        let mut pending: VecDeque<_> = line.ids.iter().cloned().collect();
        while let Some(id) = pending.pop_front() {
            if !seen.insert(id.clone()) {
                continue;
            }
            let Some(commit) = objects.commit(&id).await else { continue };
            if objects.entry(&commit, path).await.is_some_and(|entry| is_wanted(&entry))
                && !(may_inherit && has_parent(objects, &commit, path, is_wanted).await)
            {
                return true;
            }
            pending.extend(commit.parents.iter().cloned());
        }
    }
    false
}

/// Whether a parent has a wanted entry at `path`, or cannot be read.
async fn has_parent(
    objects: &mut Objects,
    commit: &Commit,
    path: &Path,
    is_wanted: impl Fn(&Option<TreeEntry>) -> bool,
) -> bool {
    for id in &commit.parents {
        let Some(parent) = objects.commit(id).await else { return true };
        if objects.entry(&parent, path).await.is_none_or(|entry| is_wanted(&entry)) {
            return true;
        }
    }
    false
}
