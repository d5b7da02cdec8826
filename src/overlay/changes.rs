//! Compares an overlay's upper layer with the workspace as it is now. No symlink is followed on either side.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::git::{Baseline, Divergence, SavedRef};
use super::{GitState, Overlay, Time};
use crate::policy::Policy;

/// The note of the inode of each directory that the job changed.
const DIRECTORIES: &str = "directories.json";

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    File {
        executable: bool,
    },
    Link(PathBuf),
    Directory,
    /// A pipe, a socket or a device.
    Special,
}

/// Why a change is not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It could run outside the sandbox, or the policy denies writing it.
    Protected,
    /// The workspace's own file has changed since the session began.
    Conflict,
    /// It is part of a repository's state, and the user's is kept.
    KeptByUser,
}

/// When a change is made. A repository gets its objects first and its references last, so that it is sound throughout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Objects,
    /// Git takes a pack for complete once its index is there.
    PackIndexes,
    /// Everything that is not one of git's own files.
    Files,
    /// The index, and the records of a merge or rebase.
    Checkout,
    RemovedRefs,
    Logs,
    Refs,
    Head,
}

/// Tells one version of a file from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    written: Time,
    size: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), written: (metadata.mtime(), metadata.mtime_nsec()), size: metadata.size() }
    }
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub before: Option<Content>,
    pub after: Option<Content>,
    pub obstacle: Option<Obstacle>,
    pub(super) stage: Stage,
    /// The workspace's file as it was compared.
    pub(super) stamp: Option<Stamp>,
    /// What to write instead of the job's file.
    pub(super) merged: Option<Vec<u8>>,
}

/// What applying an overlay would do.
#[derive(Debug, Default)]
pub struct Review {
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// With any of these, the changes must not be made.
    pub divergences: Vec<Divergence>,
    /// Git's lock files in the repositories that would change.
    pub locks: Vec<PathBuf>,
    /// The job's references that are not applied under their own names.
    pub saved_refs: Vec<SavedRef>,
    pub(super) baseline: Baseline,
}

/// What was noted of the workspace before this comparison.
struct Earlier {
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

pub(super) fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// Whether a directory of the upper layer replaces the workspace's, instead of adding to it.
pub(super) fn is_opaque(directory: &Path) -> bool {
    has_attribute(directory, "user.overlay.opaque", Some(b"y"))
}

/// The owner's right to read is left out, because the job's files are given it here.
fn permissions(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o377
}

fn has_attribute(path: &Path, name: &str, value: Option<&[u8]>) -> bool {
    let mut buffer = [0; 256];
    rustix::fs::lgetxattr(path, name, &mut buffer)
        .is_ok_and(|length| value.is_none_or(|value| buffer[..length] == *value))
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

/// How far the two sides reach at some directory.
#[derive(Clone, Copy)]
struct Sides {
    upper: bool,
    host: bool,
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
        super::open_up(&self.upper(Path::new("")))?;
        let directories: Vec<(OsString, Option<u64>)> = super::read_note(&self.store.join(DIRECTORIES))?;
        let earlier = Earlier {
            directories: directories.into_iter().map(|(path, inode)| (path.into(), inode)).collect(),
            removed: self.removed_before_first_attempt()?,
        };
        let mut changes = Vec::new();
        let everything = Sides { upper: true, host: true, opaque: false, moved: false };
        self.compare(Path::new(""), everything, &earlier, &mut changes)?;

        let held = self.held_paths(policy, own_config);
        let is_protected = |change: &Change| self.is_protected(change, policy, &held);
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
        super::open_up(&self.upper(Path::new("")))?;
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

    fn compare(&self, directory: &Path, sides: Sides, earlier: &Earlier, changes: &mut Vec<Change>) -> io::Result<()> {
        let mut names = BTreeSet::new();
        for (place, _) in
            [(self.upper(directory), sides.upper), (self.about.workspace.join(directory), sides.host && sides.opaque)]
                .iter()
                .filter(|(_, listed)| *listed)
        {
            names.extend(fs::read_dir(place)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?);
        }
        for path in names.into_iter().filter(|name| name != super::apply::UNFINISHED).map(|name| directory.join(name)) {
            let (upper, host) = (self.upper(&path), self.about.workspace.join(&path));
            let new = upper.symlink_metadata().ok().filter(|metadata| sides.upper && !is_whiteout(metadata));
            let old = host.symlink_metadata().ok().filter(|_| sides.host);
            let after = new
                .as_ref()
                .map(|metadata| content(&upper, metadata))
                .transpose()?
                .filter(|after| *after != Content::Special);
            let before = old.as_ref().map(|metadata| content(&host, metadata)).transpose()?;
            let (was_directory, is_directory) = (before == Some(Content::Directory), after == Some(Content::Directory));
            let is_file = matches!(after, Some(Content::File { .. }));
            if is_file && let Some(metadata) = new.as_ref().filter(|metadata| metadata.mode() & 0o400 == 0) {
                fs::set_permissions(&upper, std::os::unix::fs::PermissionsExt::from_mode(metadata.mode() | 0o400))?;
            }

            let moved = match &old {
                Some(old) if was_directory && !sides.moved => {
                    earlier.directories.get(&path).is_some_and(|inode| *inode != Some(old.ino()))
                        || self.may_have_moved(old, directory, sides.opaque)
                }
                _ => sides.moved,
            };
            let is_conflict = match &old {
                Some(metadata) => moved || (!was_directory && (metadata.ctime(), metadata.ctime_nsec()) >= self.since),
                // Once we have begun to apply, the directory's time is ours.
                None if let Some(removed) = &earlier.removed => removed.contains(&path),
                // The job changed a file that the host has since removed. One that it merely moved has this mark too.
                None => {
                    (is_file || is_directory)
                        && sides.host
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
            changes.extend(change.take_if(|_| !was_directory));
            if was_directory || is_directory {
                let opaque = sides.opaque || !is_directory || is_opaque(&upper);
                self.compare(
                    &path,
                    Sides { upper: is_directory, host: was_directory, opaque, moved },
                    earlier,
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
        let (changed, written) =
            ((directory.ctime(), directory.ctime_nsec()), (directory.mtime(), directory.mtime_nsec()));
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
