//! Decides whether a new version of a repository's configuration may be installed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::scene::{Refusal, Scene};
use crate::git::Repository;
use crate::git::config::{self, Entry, Key};
use crate::git::keys::{self, Changed};
use crate::git::ledger::{Ledger, Standing};
use crate::paths::normalize;
use crate::planner::HUSKY_SWITCH;
use crate::sandbox::broker::protocol::Answer;

/// How far a job can make a configuration grow. It is well short of the size at which launches are refused.
const LARGEST: usize = 4 << 20;

pub const UNREADABLE: &str = "git could not read the change to its configuration, or it is too large";

/// The remotes that a job has added to the user's repositories. The others are not for it to change.
pub type OwnRemotes = BTreeSet<(PathBuf, Option<Rc<str>>)>;

/// Whether git runs nothing because of this entry, and writes only in the writable trees.
fn is_harmless(scene: Scene<'_>, git_dir: &Path, entry: &Entry) -> bool {
    let stays_inside = || {
        let work_tree = normalize(&git_dir.join(&entry.value));
        scene.protection.tree_of(&work_tree).is_some()
            && crate::paths::resolve(&git_dir.join(&entry.value)) == work_tree
    };
    keys::is_inert(entry) || (entry.key.is("core", "worktree") && stays_inside())
}

/// Whether a configuration that nobody has judged may become a repository's. Its addresses then count as a job's.
pub fn admit_whole(scene: Scene<'_>, git_dir: &Path, text: &[u8]) -> bool {
    config::parse(text).is_some_and(|entries| {
        entries.iter().all(|entry| is_harmless(scene, git_dir, entry))
            && note_addresses(scene, git_dir, &[], &entries).is_ok()
    })
}

/// `Answer::Allow` if `text` may replace the file at `path`.
pub fn check(scene: Scene<'_>, git_dir: &Path, path: &Path, text: &[u8]) -> Result<Answer, Refusal> {
    let old_text = scene.view.read(path).unwrap_or_default();
    let new = if text.len() <= LARGEST.max(old_text.len()) { config::parse(text) } else { None };
    let (Some(old), Some(new)) = (config::parse(&old_text), new) else {
        return Err(Refusal::of_git(path, UNREADABLE));
    };
    let is_made = scene.session.files.repositories.borrow().is_made(git_dir);
    let mut own_remotes = scene.session.files.own_remotes.borrow_mut();
    let is_users_remote = |key: &Key| {
        &*key.section == "remote"
            && old.iter().any(|entry| entry.key.section == key.section && entry.key.subsection == key.subsection)
            && !own_remotes.contains(&(git_dir.to_owned(), key.subsection.clone()))
    };
    // Git renames a remote's section first, and its destination in a second step.
    let is_renamed = |key: &Key, entries: &[&Entry]| {
        let own = own_remotes.iter().filter(|(of, _)| of == git_dir).filter_map(|(_, name)| name.as_deref());
        let own: Vec<_> = own.collect();
        key.is("remote", "fetch") && entries.iter().all(|entry| own.iter().any(|name| keys::fetches_into(entry, name)))
    };
    let may_change = |Changed { key, old, new }: &Changed<'_>| match new.as_slice() {
        _ if is_made || key.is("core", "worktree") => new.iter().all(|entry| is_harmless(scene, git_dir, entry)),
        _ if is_users_remote(key) => false,
        _ if is_renamed(key, if new.is_empty() { old } else { new }) => true,
        [] => old.iter().all(|entry| keys::may_be_saved(entry) || (&*key.section == "branch" && keys::is_inert(entry))),
        new => new.iter().copied().all(keys::may_be_saved),
    };
    let changes = keys::changes(&old, &new);
    let refused: Vec<_> = changes.iter().filter(|change| !may_change(change)).collect();
    match refused.as_slice() {
        [] => {}
        [only] if changes.len() == 1 && switches_husky_on(scene, git_dir, only) => return Ok(Answer::Pretend),
        _ => {
            let names: Vec<_> = refused.iter().take(10).map(|change| change.key.to_string()).collect();
            let reason = format!(
                "a job may not change {}, only keys that cannot make git run a program, overwrite your work or send it elsewhere. `git -c` sets a key for one command",
                names.join(", ")
            );
            return Err(Refusal::of_git(path, reason));
        }
    }
    note_addresses(scene, git_dir, &old, &new).map_err(|error| Refusal::failed(path, "note the new remote", error))?;
    let added = changes.iter().filter(|change| &*change.key.section == "remote");
    own_remotes.extend(added.map(|change| (git_dir.to_owned(), change.key.subsection.clone())));
    Ok(Answer::Allow)
}

/// Changes a file of which the job has a copy without its logins. Both are written in place, since a new file would
/// be bare until its mount was renewed.
pub fn change_with_logins(scene: Scene<'_>, git_dir: &Path, path: &Path, text: &[u8]) -> Result<Answer, Refusal> {
    let original = String::from_utf8(scene.view.read(path).unwrap_or_default()).ok();
    let (edited, original) =
        str::from_utf8(text).ok().zip(original).ok_or_else(|| Refusal::of_git(path, UNREADABLE))?;
    let restored = crate::git::logins::restore(edited, &original);
    if check(scene, git_dir, path, restored.as_bytes())? == Answer::Allow {
        let copy = scene.view.inside(&crate::planner::copy_of_config(path));
        let saved = if scene.view.is_live { std::fs::write(path, restored) } else { Ok(()) };
        saved.and_then(|()| std::fs::write(copy, text)).map_err(|error| Refusal::failed(path, "save it", error))?;
    }
    Ok(Answer::Pretend)
}

/// Notes the addresses that a job adds, so that no session lends the user's login for them.
fn note_addresses(scene: Scene<'_>, git_dir: &Path, old: &[Entry], new: &[Entry]) -> io::Result<()> {
    let known: BTreeSet<_> = old.iter().filter(|entry| entry.key.names_address()).map(|entry| &entry.value).collect();
    for entry in new.iter().filter(|entry| entry.key.names_address() && !known.contains(&entry.value)) {
        let common_dir = Repository::at(git_dir).map_or_else(|| git_dir.to_owned(), |found| found.common_dir);
        match Ledger::of(&scene.session.places().state_dir, &common_dir) {
            // It is in an overlay, whose repositories nothing is lent for.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            ledger => ledger?.note_address(&entry.value, Standing::AddedByJob)?,
        }
    }
    Ok(())
}

/// If this is husky's installer at work, switches on the job's own copy of its stubs, for the job alone.
fn switches_husky_on(scene: Scene<'_>, git_dir: &Path, change: &Changed<'_>) -> bool {
    let [entry] = change.new.as_slice() else { return false };
    let stubs = normalize(&scene.top().join(&entry.value));
    let is_husky = entry.key.is("core", "hookspath")
        && change.old.is_empty()
        && scene.session.files.repositories.borrow().own().any(|own| own == git_dir)
        && scene.protection.scope.policy.setup.husky.iter().any(|husky| husky.join("_") == stubs);
    let write = || -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let switch = rustix::fs::openat2(&*scene.view.root, stubs.join(HUSKY_SWITCH), flags, Mode::RUSR, within)?;
        File::from(switch).write_all(entry.written().as_bytes())
    };
    is_husky && write().map_or_else(|error| error.kind() == io::ErrorKind::AlreadyExists, |()| true)
}
