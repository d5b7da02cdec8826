//! Keeps git from files that it cannot read or may not change, without touching the user's index.
//!
//! Git in the sandbox reads a copy in which those files are marked skip-worktree, so `add`, `commit` and `stash` leave
//! them out. The marks are taken off again before an index that it writes is installed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::scene::{ALLOW, Refusal, Ruling, Scene, install};
use crate::git::index::{self, Entry, Index};
use crate::git::{self, ObjectFormat, Repository};
use crate::planner::{Restriction, is_edited};

/// A repository that was there before the job's first change.
struct WorkTree {
    top: PathBuf,
    format: ObjectFormat,
}

impl WorkTree {
    fn of(scene: Scene<'_>, git_dir: &Path) -> Option<Self> {
        let known = &scene.protection.repositories;
        // Most often the index is in the `.git` itself.
        known.get(git_dir).into_iter().chain(known).find_map(|entry| {
            let repository = Repository::at(entry).filter(|repository| repository.git_dir == git_dir)?;
            Some(Self { top: entry.parent()?.to_owned(), format: ObjectFormat::of_repository(&repository.common_dir) })
        })
    }

    fn path(&self, entry: &Entry) -> PathBuf {
        self.top.join(OsStr::from_bytes(&entry.path))
    }

    fn restriction(&self, scene: Scene<'_>, entry: &Entry) -> Option<Restriction> {
        scene.protection.rule_for(&self.path(entry)).map(|rule| rule.restriction)
    }
}

/// What git gets when it opens the index at `path`.
pub fn for_reading(scene: Scene<'_>, git_dir: &Path, path: &Path) -> Ruling {
    let Some(work_tree) = WorkTree::of(scene, git_dir) else { return ALLOW };
    let file = git::read_index(&scene.view.at(path)).unwrap_or_default();
    let Some(mut index) = Index::parse(&file, work_tree.format) else { return ALLOW };
    // Where all is read-only, the user's edits are what the job is there to look at.
    let hides_edits = scene.protection.rule_for(&work_tree.top).is_none();
    let mut has_marks = false;
    for position in 0..index.entries.len() {
        let entry = &index.entries[position];
        let is_skipped = match work_tree.restriction(scene, entry) {
            _ if !entry.is_merged() => false,
            Some(Restriction::Hidden) => true,
            Some(_) => hides_edits && is_edited(&scene.view.at(&work_tree.path(entry)), entry, work_tree.format),
            None => false,
        };
        if is_skipped {
            index.set_skipped(position, true);
            has_marks = true;
        }
    }
    if has_marks { install(scene.view, path, path, &index.to_bytes()) } else { ALLOW }
}

/// Decides the index at `source`, which is to replace that at `path`. With `must_stay_clean`, it may not newly hide a
/// file from git, as the next job's `git reset --hard` would then miss it.
pub fn for_installing(scene: Scene<'_>, git_dir: &Path, source: &Path, path: &Path, must_stay_clean: bool) -> Ruling {
    let Some(work_tree) = WorkTree::of(scene, git_dir) else { return ALLOW };
    let [old_file, new_file] = [path, source].map(|path| git::read_index(&scene.view.at(path)).unwrap_or_default());
    let old = Index::parse(&old_file, work_tree.format).map(|index| index.entries);
    let Some(mut new) = Index::parse(&new_file, work_tree.format) else {
        // A split index stays one.
        return if old.is_none() { ALLOW } else { Err(Refusal::of_git(path, "Corral cannot read the new index")) };
    };
    let old = old.unwrap_or_default();
    let mut missing: HashMap<&[u8], &Entry> = old.iter().map(|entry| (&entry.path[..], entry)).collect();
    for position in 0..new.entries.len() {
        let entry = &new.entries[position];
        let before = missing.remove(&entry.path[..]);
        let is_newly_skipped = entry.is_skipped() && !before.is_some_and(Entry::is_skipped);
        let is_newly_assumed = entry.is_assumed_unchanged() && !before.is_some_and(Entry::is_assumed_unchanged);
        if is_newly_skipped && work_tree.restriction(scene, entry).is_some() {
            new.set_skipped(position, false);
        } else if must_stay_clean && (is_newly_skipped || is_newly_assumed) {
            let reason = "A mark in the index would keep the next job's git from restoring it.";
            return Err(Refusal::new(&work_tree.path(entry), "filesystem.new_protected_paths", reason));
        }
    }
    for entry in missing.into_values() {
        let path = work_tree.path(entry);
        if let Some(rule) = scene.protection.rule_for(&path).filter(|rule| rule.restriction == Restriction::Hidden) {
            return Err(Refusal::by_rule(&path, rule).and("So git may not record it as deleted."));
        }
    }
    install(scene.view, path, source, &new.to_bytes())
}

/// Refuses a stash of an untracked file that git could not remove afterwards. By then it would have removed others.
pub fn check_stash(scene: Scene<'_>, git_dir: &Path, source: &Path) -> Ruling {
    let Some(work_tree) = WorkTree::of(scene, git_dir) else { return ALLOW };
    let entries = |path: &Path| index::entries(&git::read_index(&scene.view.at(path))?, work_tree.format);
    let tracked: HashSet<_> =
        entries(&git_dir.join("index")).unwrap_or_default().into_iter().map(|entry| entry.path).collect();
    for entry in entries(source).unwrap_or_default().iter().filter(|entry| !tracked.contains(&entry.path)) {
        let path = work_tree.path(entry);
        if let Some(rule) = scene.protection.rule_for(&path)
            && scene.view.has(&path)
        {
            return Err(
                Refusal::by_rule(&path, rule).and("So it cannot be stashed. Leave out -u, or name the other files.")
            );
        }
    }
    ALLOW
}
