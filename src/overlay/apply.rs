//! Writes an overlay's changes into the workspace.
//!
//! Each file is replaced in one step and the overlay stays whole until the end. A change that has been made is no
//! change any more, so after an interruption the same command finishes the job.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{Change, Content, Overlay};
use crate::policy::Places;

/// The name of a file while it is being written.
pub(super) const UNFINISHED: &str = ".corral-apply";
/// Marks an overlay of which a part may have been applied.
const BEGUN: &str = "begun";

impl Overlay {
    /// Makes the changes that have no obstacle, and waits until they are on disk. Returns how many it made.
    pub fn apply(&self, changes: &[Change]) -> io::Result<usize> {
        let workspace = File::open(&self.about.workspace)?;
        File::options().append(true).create(true).open(self.store.join(BEGUN))?;
        let mut left_out: BTreeSet<&Path> = BTreeSet::new();
        for change in changes {
            let is_below = change.after.is_some() && change.path.ancestors().any(|above| left_out.contains(above));
            let next = left_out.range(&*change.path..).next();
            let keeps_directory =
                change.before == Some(Content::Directory) && next.is_some_and(|kept| kept.starts_with(&change.path));
            if change.obstacle.is_some() || keeps_directory || is_below {
                left_out.insert(&change.path);
                continue;
            }
            self.make(&workspace, change).map_err(|cause| {
                io::Error::other(format!(
                    "cannot change {}: {cause}. The overlay is kept; fix that, and apply it again",
                    change.path.display()
                ))
            })?;
        }
        rustix::fs::syncfs(workspace)?;
        Ok(changes.len() - left_out.len())
    }

    pub fn is_partly_applied(&self) -> bool {
        self.begun().is_some()
    }

    /// When the first attempt to apply it began, by the clock that stamps files.
    pub(super) fn begun(&self) -> Option<(i64, i64)> {
        self.store.join(BEGUN).metadata().ok().map(|mark| (mark.mtime(), mark.mtime_nsec()))
    }

    /// Keeps the job's version of each file that is not applied. Returns where, if there is any.
    pub fn set_aside(&self, changes: &[Change], places: &Places) -> io::Result<Option<PathBuf>> {
        let place = places.state_dir.join("quarantine").join(&self.about.session);
        let blocked: BTreeSet<_> =
            changes.iter().filter(|change| change.obstacle.is_some()).map(|change| &*change.path).collect();
        let files = changes.iter().filter(|change| matches!(change.after, Some(Content::File { .. })));
        for Change { path, .. } in files.filter(|file| file.path.ancestors().any(|above| blocked.contains(above))) {
            let kept = place.join(path);
            DirBuilder::new().recursive(true).mode(0o700).create(kept.parent().unwrap_or(&place))?;
            fs::hard_link(self.upper(path), &kept).or_else(|error| kept.exists().then_some(()).ok_or(error))?;
        }
        Ok(place.exists().then_some(place))
    }

    fn make(&self, workspace: &File, change: &Change) -> io::Result<()> {
        let (parent, name) = change.path.parent().zip(change.path.file_name()).ok_or(Errno::INVAL)?;
        let within = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        let parent: OwnedFd = rustix::fs::openat2(
            workspace,
            Path::new(".").join(parent),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            within,
        )?;
        let _ = rustix::fs::unlinkat(&parent, UNFINISHED, AtFlags::empty());
        let replaced_in_one_step = matches!(change.after, Some(Content::File { .. } | Content::Link(_)));
        match change.before {
            Some(Content::Directory) => rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)?,
            Some(_) if !replaced_in_one_step => rustix::fs::unlinkat(&parent, name, AtFlags::empty())?,
            _ => {}
        }
        let source = self.upper(&change.path);
        match &change.after {
            None | Some(Content::Special) => return Ok(()),
            Some(Content::Directory) => {
                return Ok(rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(source.metadata()?.mode() & 0o777))?);
            }
            Some(Content::Link(target)) => rustix::fs::symlinkat(target, &parent, UNFINISHED)?,
            Some(Content::File { .. }) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let (mut from, mut to) = (
                    File::open(source)?,
                    File::from(rustix::fs::openat(&parent, UNFINISHED, flags, Mode::RUSR | Mode::WUSR)?),
                );
                io::copy(&mut from, &mut to)?;
                to.set_permissions(PermissionsExt::from_mode(from.metadata()?.mode() & 0o777))?;
            }
        }
        Ok(rustix::fs::renameat(&parent, UNFINISHED, &parent, name)?)
    }
}
