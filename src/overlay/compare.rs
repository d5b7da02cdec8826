//! Compares an overlay's upper layer with the workspace as it is now. No symlink is followed on either side.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::changes::{Change, Content, Obstacle, Stage, Stamp};
use super::layer::{has_attribute, is_opaque, is_whiteout};
use super::{GitState, Overlay, Review, UNFINISHED};
use crate::policy::Policy;

/// The note of the inode of each directory that the job changed.
const DIRECTORIES: &str = "directories.json";

/// What was noted of the workspace before this comparison.
struct WorkspaceNotes {
    /// The inodes of directories when the job ended; `None` where there was no directory.
    directories: BTreeMap<PathBuf, Option<u64>>,
    /// What the user had removed when an interrupted `apply` began; `None` if none did.
    removed: Option<BTreeSet<PathBuf>>,
}

fn content(path: &Path, metadata: &Metadata) -> io::Result<Content> {
    Ok(match metadata.file_type() {
        kind if kind.is_dir() => Content::Directory,
        kind if kind.is_file() => Content::File { executable: metadata.mode() & 0o100 != 0 },
        kind if kind.is_symlink() => Content::Link(fs::read_link(path)?),
        _ => Content::Special,
    })
}

/// The owner's right to read is left out, because the job's files are given it here.
fn permissions(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o377
}

fn names_in(directory: &Path) -> io::Result<Vec<OsString>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name())).collect()
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let mut a = BufReader::new(File::open(a)?);
    let mut b = BufReader::new(File::open(b)?);
    loop {
        let left = a.fill_buf()?;
        let right = b.fill_buf()?;
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

/// What the upper layer and the workspace have at the directory that is being compared.
#[derive(Clone, Copy)]
struct DirectoryState {
    in_upper: bool,
    on_host: bool,
    /// What the upper layer lacks here is deleted.
    opaque: bool,
    /// The user may have moved the host's directory here, which leaves the times of what is in it as they were.
    moved: bool,
}

impl Overlay {
    pub fn upper(&self, path: &Path) -> PathBuf {
        self.store.join("upper").join(path)
    }

    /// Works out what applying the overlay would do. `own_config` is the user's git configuration.
    pub fn review(&self, policy: &Policy, own_config: &[PathBuf], git_state: GitState) -> io::Result<Review> {
        crate::saving::restore_owner_access(&self.upper(Path::new("")))?;
        let directories: Vec<(OsString, Option<u64>)> = super::read_note(&self.store.join(DIRECTORIES))?;
        let notes = WorkspaceNotes {
            directories: directories.into_iter().map(|(path, inode)| (path.into(), inode)).collect(),
            removed: self.removed_before_first_attempt()?,
        };
        let mut changes = Vec::new();
        let everything = DirectoryState { in_upper: true, on_host: true, opaque: false, moved: false };
        self.compare(Path::new(""), everything, &notes, &mut changes)?;

        let protected_paths = self.protected_paths(policy, own_config)?;
        let is_protected = |change: &Change| self.is_protected(change, policy, &protected_paths);
        let mut review = self.merge_repositories(changes, git_state, &is_protected)?;
        for change in &mut review.changes {
            if is_protected(change) {
                change.obstacle = Some(Obstacle::Protected);
            }
        }
        review.changes.sort_by_key(|change| change.stage);
        Ok(review)
    }

    /// Notes which of the workspace's directories the job's changes are about, so that a swap shows later.
    pub(super) fn record_directories(&self) -> io::Result<()> {
        crate::saving::restore_owner_access(&self.upper(Path::new("")))?;
        let mut inodes: Vec<(OsString, Option<u64>)> = Vec::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(self.upper(&directory))? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                let is_directory = entry.file_type()?.is_dir();
                let host = self.about.workspace.join(&path).symlink_metadata().ok().filter(Metadata::is_dir);
                if is_directory && host.is_some() {
                    pending.push(path.clone());
                }
                if is_directory || host.is_some() {
                    inodes.push((path.into(), host.map(|host| host.ino())));
                }
            }
        }
        super::write_note(&self.store.join(DIRECTORIES), &inodes)
    }

    fn compare(
        &self,
        directory: &Path,
        state: DirectoryState,
        notes: &WorkspaceNotes,
        changes: &mut Vec<Change>,
    ) -> io::Result<()> {
        let mut names = BTreeSet::new();
        if state.in_upper {
            names.extend(names_in(&self.upper(directory))?);
        }
        if state.on_host && state.opaque {
            names.extend(names_in(&self.about.workspace.join(directory))?);
        }
        for path in names.into_iter().filter(|name| name != UNFINISHED).map(|name| directory.join(name)) {
            let upper = self.upper(&path);
            let host = self.about.workspace.join(&path);
            let new = upper.symlink_metadata().ok().filter(|metadata| state.in_upper && !is_whiteout(metadata));
            let old = if state.on_host { host.symlink_metadata().ok() } else { None };
            let after = new
                .as_ref()
                .map(|metadata| content(&upper, metadata))
                .transpose()?
                .filter(|after| *after != Content::Special);
            let before = old.as_ref().map(|metadata| content(&host, metadata)).transpose()?;
            let was_directory = before == Some(Content::Directory);
            let is_directory = after == Some(Content::Directory);
            let is_file = matches!(after, Some(Content::File { .. }));
            if is_file && let Some(metadata) = new.as_ref().filter(|metadata| metadata.mode() & 0o400 == 0) {
                fs::set_permissions(&upper, std::os::unix::fs::PermissionsExt::from_mode(metadata.mode() | 0o400))?;
            }

            let moved = match &old {
                Some(old) if was_directory && !state.moved => {
                    notes.directories.get(&path).is_some_and(|inode| *inode != Some(old.ino()))
                        || self.may_have_moved(old, directory, state.opaque)
                }
                _ => state.moved,
            };
            let is_conflict = match &old {
                Some(metadata) => moved || (!was_directory && (metadata.ctime(), metadata.ctime_nsec()) >= self.since),
                // Once we have begun to apply, the directory's time is ours.
                None if let Some(removed) = &notes.removed => removed.contains(&path),
                // The job changed a file that the host has since removed. One that it merely moved has this mark too.
                None => {
                    (is_file || is_directory)
                        && state.on_host
                        && has_attribute(&upper, "user.overlay.origin", None)
                        && self.was_removed(directory)
                }
            };
            let has_other_permissions = new.as_ref().map(permissions) != old.as_ref().map(permissions);
            let differs = before != after || (is_file && (has_other_permissions || !have_same_bytes(&upper, &host)?));
            let mut change = differs.then_some(Change {
                path: path.clone(),
                before,
                after,
                obstacle: is_conflict.then_some(Obstacle::Conflict),
                stage: Stage::Files,
                stamp: old.as_ref().map(Stamp::of),
                merged: None,
            });
            // A directory is made before what is in it, and removed after that.
            if !was_directory {
                changes.extend(change.take());
            }
            if was_directory || is_directory {
                let opaque = state.opaque || !is_directory || is_opaque(&upper);
                self.compare(
                    &path,
                    DirectoryState { in_upper: is_directory, on_host: was_directory, opaque, moved },
                    notes,
                    changes,
                )?;
            }
            changes.extend(change);
        }
        Ok(())
    }

    /// Whether a directory may have come into `parent` during the session. A move stamps the parent and the directory's
    /// ctime. So does work in both, which stamps its mtime too: that counts only where the job removed all of `parent`.
    fn may_have_moved(&self, directory: &Metadata, parent: &Path, parent_is_removed: bool) -> bool {
        let changed = (directory.ctime(), directory.ctime_nsec());
        let written = (directory.mtime(), directory.mtime_nsec());
        let parent = || self.about.workspace.join(parent).symlink_metadata();
        changed >= self.since
            && parent().is_ok_and(|parent| (parent.ctime(), parent.ctime_nsec()) >= self.since)
            && (changed != written || (parent_is_removed && self.begun().is_none_or(|begun| changed < begun)))
    }

    /// Whether the host may have removed something from `directory`.
    fn was_removed(&self, directory: &Path) -> bool {
        self.about
            .workspace
            .join(directory)
            .symlink_metadata()
            .is_ok_and(|metadata| (metadata.ctime(), metadata.ctime_nsec()) >= self.since)
    }
}
