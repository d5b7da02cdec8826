//! Writes the job's references and their logs into the user's, whichever of them either side has packed.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use super::merge::Merge;
use super::objects::Objects;
use super::reflog::{LogEntry, lines};
use super::repository::GitDir;
use super::{SavedRef, read, read_if_present, state};
use crate::overlay::changes::{Stage, Stamp};
use crate::overlay::{Change, Content, Obstacle};

/// Whether git would accept the name, as in git-check-ref-format(1). The job's `packed-refs` may hold any text.
fn is_ref_name(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c);
    name.starts_with("refs/")
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"))
}

impl Merge<'_> {
    /// Whether the job's `HEAD` or reference is one that git could read.
    pub fn is_well_formed(&self, name: &str, value: &str) -> bool {
        (name == "HEAD" || is_ref_name(name))
            && (self.repository.format.is_id(value) || value.strip_prefix("ref: ").is_some_and(is_ref_name))
    }

    /// The changes that give each reference which the job changed its value.
    pub fn update_refs(&self, git_dir: &GitDir) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        let mut removed = HashSet::new();
        for name in git_dir.edits.iter().filter(|name| is_ref_name(name)) {
            match git_dir.jobs.get(name) {
                Some(value) => changes.push(self.set_ref(git_dir, name, value)),
                None => {
                    removed.insert(name.as_bytes());
                    let change = self.write(git_dir.path.join(name), None, Stage::RemovedRefs);
                    if change.before.is_some() {
                        changes.push(change);
                    }
                }
            }
        }
        if removed.is_empty() {
            return Ok(changes);
        }
        let mut rewrite = self.write(git_dir.path.join("packed-refs"), Some(Vec::new()), Stage::RemovedRefs);
        let packed = read_if_present(&self.overlay.about.workspace.join(&rewrite.path))?;
        let mut kept = Vec::new();
        let mut is_removed = false;
        for line in lines(&packed) {
            // A line with `^` belongs to the tag before it.
            if !line.starts_with(b"^") {
                let name = line.trim_ascii_end().rsplit(|byte| *byte == b' ').next();
                is_removed = name.is_some_and(|name| removed.contains(name));
            }
            if !is_removed {
                kept.extend(line);
            }
        }
        if kept != packed {
            // It comes first, or a removed reference would have its older, packed value for a moment.
            rewrite.merged = Some(kept);
            changes.insert(0, rewrite);
        }
        Ok(changes)
    }

    /// The changes that keep the job's commits within reach, and move nothing that the user has.
    pub fn save_refs(&self, git_dir: &GitDir, is_complete: bool, saved_refs: &mut Vec<SavedRef>) -> Vec<Change> {
        let main = self.repository.main();
        let mut changes = Vec::new();
        for name in git_dir.edits.iter().filter(|name| *name == "HEAD" || is_ref_name(name)) {
            let Some(id) = git_dir.jobs.get(name).filter(|value| self.repository.format.is_id(value)) else { continue };
            let is_new = name != "HEAD" && name != "refs/stash" && !git_dir.at_launch.contains_key(name);
            let is_checked_out = |other: &GitDir| other.users.get("HEAD") == Some(&format!("ref: {name}"));
            if is_complete && is_new && is_free(git_dir, name) && !self.repository.git_dirs.iter().any(is_checked_out) {
                changes.push(self.set_ref(git_dir, name, id));
                continue;
            }
            if name.starts_with("refs/remotes/") {
                continue;
            }
            let short = match name.strip_prefix("refs/") {
                Some(rest) => rest.strip_prefix("heads/").unwrap_or(rest).to_owned(),
                None => format!("detached-{}", &id[..8]),
            };
            let branch = format!("corral/{}/{short}", self.overlay.about.session);
            // Only a commit can be on a branch, and a tag may be another kind of object.
            let full_name = if name.starts_with("refs/tags/") {
                format!("refs/tags/{branch}")
            } else {
                format!("refs/heads/{branch}")
            };
            let can_save = is_complete && (is_free(main, &full_name) || main.users.get(&full_name) == Some(id));
            if can_save {
                changes.push(self.set_ref(main, &full_name, id));
            }
            let saved_as = can_save.then_some(branch);
            saved_refs.push(SavedRef { git_dir: git_dir.path.clone(), name: name.clone(), id: id.clone(), saved_as });
        }
        changes
    }

    /// What to make of the job's `change` to the log of the reference `name`.
    pub fn merge_log(
        &self,
        git_dir: &GitDir,
        name: &str,
        change: &Change,
        objects: &Objects,
    ) -> io::Result<Option<Change>> {
        let result = if git_dir.edits.contains(name) { &git_dir.jobs } else { &git_dir.users };
        let exists = result.contains_key(name);
        match change.after {
            Some(Content::File { .. }) if exists => {}
            _ if !exists && git_dir.job_changed(name) && matches!(change.before, Some(Content::File { .. })) => {
                return Ok(Some(self.write(change.path.clone(), None, Stage::RemovedRefs)));
            }
            _ => return Ok(None),
        }
        let mut merged = self.write(change.path.clone(), Some(Vec::new()), Stage::Logs);
        let users = read_if_present(&self.overlay.about.workspace.join(&change.path))?;
        // The stash is its log, so the entries that the job dropped must go. Any other log only grows.
        let kept: &[u8] = match name {
            "refs/stash" if git_dir.job_changed(name) || change.obstacle != Some(Obstacle::Conflict) => &[],
            "refs/stash" => return Ok(None),
            _ => &users,
        };
        let known: HashSet<&[u8]> = lines(kept).collect();
        let mut text = kept.to_vec();
        for line in lines(&read(&self.overlay.upper(&change.path))?) {
            let is_present = |id: &str| !self.repository.format.is_id(id) || objects.contains(id);
            if !known.contains(line) && LogEntry::parse(line).is_some_and(|entry| entry.ids.into_iter().all(is_present))
            {
                text.extend(line);
            }
        }
        if text == users {
            return Ok(None);
        }
        merged.merged = Some(text);
        Ok(Some(merged))
    }

    fn set_ref(&self, git_dir: &GitDir, name: &str, value: &str) -> Change {
        self.write(git_dir.path.join(name), Some(format!("{value}\n").into_bytes()), Stage::Refs)
    }

    /// A change that gives the file at `path` some content, or removes it.
    fn write(&self, path: PathBuf, content: Option<Vec<u8>>, stage: Stage) -> Change {
        let file = Content::File { executable: false };
        let present = self.overlay.about.workspace.join(&path).symlink_metadata().ok().filter(|found| !found.is_dir());
        Change {
            path,
            before: present.is_some().then(|| file.clone()),
            after: content.is_some().then_some(file),
            obstacle: None,
            stage,
            stamp: present.as_ref().map(Stamp::of),
            merged: content,
        }
    }
}

/// Whether the user has no reference called `name`, nor one above or below it.
fn is_free(git_dir: &GitDir, name: &str) -> bool {
    let is_taken = |name: &str| git_dir.users.contains_key(name);
    !is_taken(name)
        && !name.match_indices('/').any(|(end, _)| is_taken(&name[..end]))
        && state::names_below(&git_dir.users, name).is_empty()
}
