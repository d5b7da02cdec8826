//! Lists what a session changed, and takes it back, from the journal and the old versions that its brokers kept.

mod changes;
mod plan;
mod repositories;
mod restore;
mod steps;
mod store;
mod tree;
mod watches;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

pub use self::changes::{Change, Kind, by_call};
pub use self::plan::{Obstacle, Plan};
pub use self::steps::Log;
use self::steps::Memory;
pub use self::store::{BUILD_DIRECTORIES, Store, prune};
use self::tree::Tree;
use crate::policy::Places;
use crate::sandbox::broker::journal::Journal;

/// Finishes a session's store, and returns how many files it changed. One with nothing to take back is removed.
pub fn close(mut store: Store, mut calls: Vec<(String, String)>) -> io::Result<u64> {
    let log = Log::read(&store, 0)?;
    let changes = by_call(&store, &log);
    if changes.is_empty() {
        return store.remove().map(|()| 0);
    }
    let authors: BTreeSet<_> = changes.iter().filter_map(|change| change.call.as_ref()).collect();
    for (_, subject) in calls.iter_mut().filter(|(id, _)| !authors.contains(id)) {
        subject.clear();
    }
    store.finish(calls, log.kept_bytes())?;
    Ok(changes::count_files(&changes))
}

/// Takes back what `thread` has changed outside `git_dir` since the journal had the length `since`. `root` is the path of `/`.
pub fn roll_back(store: &Store, root: &Path, since: u64, thread: u32, git_dir: &Path) -> io::Result<()> {
    let mut log = Log::read(store, since)?;
    log.steps.retain(|step| step.author.thread == thread && !step.path().starts_with(git_dir));
    let tree = Tree::open(root)?;
    let plan = Plan::make(store, &log.steps, &tree, Memory::default());
    let mut obstacles = plan.obstacles.clone();
    obstacles.extend(restore::carry_out(plan, store, &tree, Journal::open(store.handle()?)?, None)?);
    match obstacles.first_key_value() {
        Some((path, obstacle)) => Err(io::Error::other(format!("{}: {obstacle}", path.display()))),
        None => Ok(()),
    }
}

/// Plans to take back a session from `first_call` on, or all of it. `None` if it has no such call.
pub fn plan(places: &Places, store: &Store, first_call: Option<&str>) -> io::Result<Option<Plan>> {
    let log = Log::read(store, 0)?;
    let start = match first_call {
        Some(call) => first_step_from(call, store, &log),
        None => Some(0),
    };
    let Some(start) = start else { return Ok(None) };
    let memory = Memory::of(&Store::all(places), &store.about.session)?;
    Ok(Some(Plan::make(store, &log.steps[start..], &Tree::open("/".as_ref())?, memory)))
}

/// The place of the first step of `call` or of any later one. A session that was killed has left no list of its calls.
fn first_step_from(call: &str, store: &Store, log: &Log) -> Option<usize> {
    let later: BTreeSet<_> = store.about.calls.iter().map(|(id, _)| id.as_str()).skip_while(|id| *id != call).collect();
    let is_wanted = |author: &str| author == call || later.contains(author);
    let first = log.steps.iter().position(|step| step.author.call.as_deref().is_some_and(is_wanted));
    if later.is_empty() { first } else { first.or(Some(log.steps.len())) }
}

/// Carries out a plan as a session of its own with the id `session`, so that it can be taken back in turn. Returns what
/// has changed since the plan was made, and was left alone.
pub fn carry_out(
    places: &Places,
    store: &Store,
    plan: Plan,
    session: &str,
) -> io::Result<BTreeMap<std::path::PathBuf, Obstacle>> {
    let places = Places { cwd: store.about.workspace.clone(), ..places.clone() };
    let mut own = Store::create(&places, session, Some(&store.about.session))?;
    let left = restore::carry_out(plan, store, &Tree::open("/".as_ref())?, Journal::open(own.handle()?)?, Some(&own));
    own.finish(Vec::new(), Log::read(&own, 0)?.kept_bytes())?;
    left
}
