//! The directories that outlive a session, private to one user, policy and workspace.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::super::{Error, Session};
use crate::audit::NoticeKind;
use crate::planner::caches::{self, Cache};
use crate::policy::{HomeKind, Places, Policy, Sources};
use crate::sandbox::Plan;

/// Their directory in Corral's state.
pub const HOMES: &str = "homes";
/// In each: a link to its workspace, and the jobs' changes to the user's stores of packages.
pub const WORKSPACE: &str = "workspace";
pub const CACHES: &str = "caches";
/// Further sessions at once go without the user's stores.
const MOST_CACHE_USERS: usize = 8;

fn entry(sources: &Sources, policy: &Policy, places: &Places) -> Option<PathBuf> {
    if policy.filesystem.home.value == HomeKind::Ephemeral {
        return None;
    }
    let chosen = sources.chain.first().and_then(|source| source.path.clone());
    let chosen = chosen.unwrap_or_else(|| sources.name.clone().into());
    let key = [chosen.as_os_str().as_bytes(), policy.anchors.workspace.as_os_str().as_bytes()].join(&0);
    Some(places.state_entry(HOMES, &key))
}

fn make(path: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.canonicalize()
}

/// Makes the one with this name. A policy with an ephemeral home has none.
pub fn kept_directory(session: &Session, name: &str) -> Result<Option<PathBuf>, Error> {
    kept_in(&session.launch.sources, &session.policy(), session.places(), name)
}

/// The same, outside a session.
pub fn kept_in(sources: &Sources, policy: &Policy, places: &Places, name: &str) -> Result<Option<PathBuf>, Error> {
    let Some(path) = entry(sources, policy, places).map(|entry| entry.join(name)) else { return Ok(None) };
    make(&path).map(Some).map_err(Error::system(format!("make the private home {}", path.display())))
}

/// Keeps `corral prune` from the session's directories, for as long as the result is kept, and notes that they were used.
pub fn hold(session: &Session) -> Option<File> {
    hold_entry(&entry(&session.launch.sources, &session.policy(), session.places())?, &session.places().cwd)
}

/// `name` is what `corral prune` calls it.
pub fn hold_entry(entry: &Path, name: &Path) -> Option<File> {
    let lock = File::open(make(entry).ok()?).ok()?;
    lock.lock_shared().ok()?;
    if !entry.exists() {
        // It was pruned while we waited.
        return hold_entry(entry, name);
    }
    let _ = std::os::unix::fs::symlink(name, entry.join(WORKSPACE));
    let _ = lock.set_modified(SystemTime::now());
    Some(lock)
}

/// Adds the user's stores of packages to `plan`. Returns the lock on the place for the job's changes to those.
pub fn add_caches(session: &Session, policy: &Policy, plan: &mut Plan, private_home: &Path) -> Option<File> {
    let found = caches::find(policy, session.places(), plan, private_home);
    mount_caches(session, found, &private_home.with_file_name(CACHES), plan)
}

/// The job's changes go to a directory in `all` that no running session has.
pub fn mount_caches(session: &Session, found: Vec<Cache>, all: &Path, plan: &mut Plan) -> Option<File> {
    if found.is_empty() {
        return None;
    }
    let free = (0..MOST_CACHE_USERS).find_map(|number| {
        let directory = make(&all.join(number.to_string())).ok()?;
        let lock = File::open(&directory).ok()?;
        lock.try_lock().ok().map(|()| (directory, lock))
    });
    let Some((directory, lock)) = free else {
        let message = format!(
            "the job goes without your stores of packages, which {MOST_CACHE_USERS} sessions here can use at once"
        );
        session.log.notice(NoticeKind::Policy, message);
        return None;
    };
    caches::drop_torn_changes(&directory).ok()?;
    caches::gather_changes(all, &directory, false);
    for cache in found {
        if let Err(error) = cache.mount(plan, &session.places().home, &directory) {
            let message =
                format!("the job goes without one of your stores of packages: {}: {error}", directory.display());
            session.log.notice(NoticeKind::Policy, message);
        }
    }
    Some(lock)
}
