//! Writes an overlay's changes into the workspace.
//!
//! Each file is replaced in one step and the overlay stays whole until the end. A change that has been made is no
//! change any more, so after an interruption the same command finishes the job.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::changes::{Stage, Stamp};
use super::{Change, Content, Obstacle, Overlay, Review, Time, UNFINISHED};
use crate::git::ledger::Ledger;
use crate::policy::Places;

/// Marks an overlay of which a part may have been applied. It lists the files that the user had removed by then.
const BEGUN: &str = "begun";

impl Overlay {
    /// Makes the changes that have no obstacle, and waits until they are on disk. Returns how many it made.
    pub fn apply(&self, review: &Review, places: &Places) -> io::Result<usize> {
        let workspace = File::open(&self.about.workspace)?;
        self.begin(review)?;
        // The job's commits are about to arrive.
        let mut ledgers = Vec::new();
        for git_dir in review.changes.iter().filter_map(|change| git_dir_of(&change.path)).collect::<BTreeSet<_>>() {
            let git_dir = self.about.workspace.join(git_dir);
            if git_dir.is_dir() {
                ledgers.push(Ledger::of(&places.state_dir, &git_dir)?.begin_job(false)?);
            }
        }
        let left_out = left_out(&review.changes);
        let mut made = 0;
        let mut is_synced = false;
        for change in review.changes.iter().filter(|change| !left_out.contains(&*change.path)) {
            // After a crash, no reference may name an object that did not reach the disk.
            if change.stage > Stage::Files && !is_synced {
                rustix::fs::syncfs(&workspace)?;
                is_synced = true;
            }
            self.make(&workspace, change).map_err(|cause| {
                io::Error::other(format!(
                    "cannot change {}: {cause}. The overlay is kept; fix that, and apply it again",
                    change.path.display()
                ))
            })?;
            made += 1;
        }
        rustix::fs::syncfs(workspace)?;
        Ok(made)
    }

    /// Notes what our own writes will make impossible to tell from the times of files.
    fn begin(&self, review: &Review) -> io::Result<()> {
        review.baseline.save(&self.store)?;
        if self.is_partly_applied() {
            return Ok(());
        }
        let mut removed = Vec::new();
        for change in &review.changes {
            if change.before.is_none() && change.obstacle == Some(Obstacle::Conflict) {
                removed.extend(change.path.as_os_str().as_bytes());
                removed.push(0);
            }
        }
        let unfinished = self.store.join(UNFINISHED);
        fs::write(&unfinished, removed)?;
        fs::rename(unfinished, self.store.join(BEGUN))
    }

    pub fn is_partly_applied(&self) -> bool {
        self.begun().is_some()
    }

    /// When the first attempt to apply it began.
    pub(super) fn begun(&self) -> Option<Time> {
        self.store.join(BEGUN).metadata().ok().map(|mark| (mark.mtime(), mark.mtime_nsec()))
    }

    pub(super) fn removed_before_first_attempt(&self) -> io::Result<Option<BTreeSet<PathBuf>>> {
        if !self.is_partly_applied() {
            return Ok(None);
        }
        let list = fs::read(self.store.join(BEGUN))?;
        Ok(Some(list.split(|byte| *byte == 0).map(|path| OsStr::from_bytes(path).into()).collect()))
    }

    /// Keeps the job's version of each file and link that is not applied. Returns where, if there is any.
    pub fn set_aside(&self, changes: &[Change], places: &Places) -> io::Result<Option<PathBuf>> {
        let place = places.state_dir.join("quarantine").join(&self.about.session);
        let left_out = left_out(changes);
        for change in changes.iter().filter(|change| left_out.contains(&*change.path)) {
            let kept = place.join(&change.path);
            if matches!(change.after, None | Some(Content::Directory)) || kept.symlink_metadata().is_ok() {
                continue;
            }
            DirBuilder::new().recursive(true).mode(0o700).create(kept.parent().unwrap_or(&place))?;
            match &change.merged {
                Some(bytes) => File::create_new(&kept)?.write_all(bytes)?,
                None => fs::hard_link(self.upper(&change.path), &kept)?,
            }
        }
        Ok(place.exists().then_some(place))
    }

    fn make(&self, workspace: &File, change: &Change) -> io::Result<()> {
        let (directory, name) = change.path.parent().zip(change.path.file_name()).ok_or(Errno::INVAL)?;
        // Git makes and removes the directories of its objects and references as it goes, and so do we.
        if change.stage != Stage::Files && change.after.is_some() {
            self.make_directories(workspace, directory)?;
        }
        let parent = open_directory(workspace, directory)?;
        if change.merged.is_some() {
            remove_empty_directories(&self.about.workspace.join(&change.path));
        }
        let _ = rustix::fs::unlinkat(&parent, UNFINISHED, AtFlags::empty());
        match &change.after {
            Some(Content::Link(target)) => rustix::fs::symlinkat(target, &parent, UNFINISHED)?,
            Some(Content::File { .. }) => self.write_unfinished(&parent, change)?,
            None | Some(Content::Directory | Content::Special) => {}
        }

        let is_written = matches!(change.after, Some(Content::File { .. } | Content::Link(_)));
        if change.before == Some(Content::Directory) {
            rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)?;
        } else if self.about.workspace.join(&change.path).symlink_metadata().ok().as_ref().map(Stamp::of)
            != change.stamp
        {
            let _ = rustix::fs::unlinkat(&parent, UNFINISHED, AtFlags::empty());
            return Err(io::Error::other("another program changed it just now"));
        } else if change.before.is_some() && !is_written {
            rustix::fs::unlinkat(&parent, name, AtFlags::empty())?;
        }

        if is_written {
            rustix::fs::renameat(&parent, UNFINISHED, &parent, name)?;
        } else if change.after == Some(Content::Directory) {
            let mode = self.upper(&change.path).metadata()?.mode() & 0o777;
            rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(mode))?;
        }
        Ok(())
    }

    fn write_unfinished(&self, parent: &OwnedFd, change: &Change) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(parent, UNFINISHED, flags, Mode::RUSR | Mode::WUSR)?);
        let mode = match &change.merged {
            Some(bytes) => {
                file.write_all(bytes)?;
                // As in a shared repository, whoever may use the directory may use the file.
                rustix::fs::fstat(parent)?.st_mode & 0o666
            }
            None => {
                let mut source = File::open(self.upper(&change.path))?;
                io::copy(&mut source, &mut file)?;
                source.metadata()?.mode() & 0o777
            }
        };
        file.set_permissions(PermissionsExt::from_mode(mode))
    }

    /// Makes `directory` and those above it, each with the permissions of its parent.
    fn make_directories(&self, workspace: &File, directory: &Path) -> io::Result<()> {
        let Some((above, name)) = directory.parent().zip(directory.file_name()) else { return Ok(()) };
        if self.about.workspace.join(directory).symlink_metadata().is_ok() {
            return Ok(());
        }
        self.make_directories(workspace, above)?;
        let parent = open_directory(workspace, above)?;
        Ok(rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(rustix::fs::fstat(&parent)?.st_mode & 0o777))?)
    }
}

/// The repository whose references `path` is among.
fn git_dir_of(path: &Path) -> Option<&Path> {
    let references =
        path.ancestors().filter(|above| ["refs", "packed-refs", "HEAD"].iter().any(|name| above.ends_with(name)));
    references
        .last()?
        .parent()
        .filter(|directory| directory.iter().any(|name| name == ".git") && !directory.ends_with("logs"))
}

/// The paths of the changes that have an obstacle, and of those that depend on them.
fn left_out(changes: &[Change]) -> BTreeSet<&Path> {
    let mut left_out: BTreeSet<&Path> = BTreeSet::new();
    for change in changes {
        let is_below = change.after.is_some() && change.path.ancestors().any(|above| left_out.contains(above));
        let next = left_out.range(&*change.path..).next();
        let keeps_directory =
            change.before == Some(Content::Directory) && next.is_some_and(|kept| kept.starts_with(&change.path));
        if change.obstacle.is_some() || keeps_directory || is_below {
            left_out.insert(&change.path);
        }
    }
    left_out
}

fn open_directory(workspace: &File, directory: &Path) -> io::Result<OwnedFd> {
    let within = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(workspace, Path::new(".").join(directory), flags, Mode::empty(), within)?)
}

/// Removes the tree at `path` as far as it holds only directories, which deleted references leave behind.
fn remove_empty_directories(path: &Path) {
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return;
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        remove_empty_directories(&entry.path());
    }
    let _ = fs::remove_dir(path);
}
