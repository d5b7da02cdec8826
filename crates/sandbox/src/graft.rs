//! Mounts a tree in a running sandbox, or covers one. The keeper does this, for the supervisor alone.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Stat};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, OpenTreeFlags, UnmountFlags};

use super::plan::{Graft, OWN_DIR, Source};
use super::{guards, mounts, tree};
use crate::sys;

/// Without a `tree`, the target is covered by something that nobody may open.
pub(super) fn attach(graft: &Graft, tree: Option<OwnedFd>) -> io::Result<()> {
    detach_removed_files(&graft.target)?;
    let is_writable = graft.is_writable && tree.is_some();
    let tree = match tree {
        Some(tree) => tree,
        None => {
            let is_directory = mounts::file_type(mounts::open(&graft.target)?)? == FileType::Directory;
            mounts::copy(mounts::open(&guards::mask(is_directory))?)?
        }
    };
    if !is_writable {
        sys::seal_mount(&tree)?;
    }
    if !graft.is_executable {
        sys::restrict_mount(&tree, MountAttrFlags::MOUNT_ATTR_NOEXEC)?;
    }
    let mut kept = Vec::new();
    for path in &graft.kept {
        // A guard may have hidden it.
        if let Ok(handle) = mounts::open(path) {
            kept.push((mounts::copy(handle)?, path));
        }
    }
    mounts::attach(&tree, place(&graft.target, mounts::file_type(&tree)?)?)?;
    for (tree, path) in kept {
        // The host has no such name, or a guard hides it there.
        if let Ok(place) = mounts::open(path) {
            mounts::attach(tree, place)?;
        }
    }
    for link in &graft.links {
        if let Source::Symlink(to) = &link.source {
            make_link(to, &link.target)?;
        }
    }
    Ok(())
}

/// Nothing can be mounted on a file that the host has removed or replaced.
fn detach_removed_files(target: &Path) -> io::Result<()> {
    let (parent, name) = target.parent().zip(target.file_name()).ok_or(Errno::INVAL)?;
    let Ok(parent) = mounts::open(parent) else { return Ok(()) };
    let is_removed = |found: Stat| found.st_nlink == 0 && FileType::from_raw_mode(found.st_mode).is_file();
    while rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_removed) {
        rustix::process::fchdir(&parent)?;
        let detached = rustix::mount::unmount(name, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        std::env::set_current_dir("/")?;
        detached?;
    }
    Ok(())
}

/// A writable view of the sealed file system that `path` is in, and the path from there.
fn unsealed(path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    let top = Path::new(if path.starts_with(OWN_DIR) { OWN_DIR } else { "/" });
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    let view = rustix::mount::open_tree(mounts::open(top)?, "", flags)?;
    sys::unseal_mount(&view)?;
    Ok((view, Path::new(".").join(path.strip_prefix(top).unwrap_or(path))))
}

fn is_sealed<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::ROFS))
}

fn place(target: &Path, kind: FileType) -> io::Result<OwnedFd> {
    let made = mounts::open_or_make(target, kind);
    if !is_sealed(&made) {
        return made;
    }
    let (view, below) = unsealed(target)?;
    mounts::open_or_make_in(view.as_fd(), &below, kind)?;
    mounts::open(target)
}

fn make_link(to: &Path, link: &Path) -> io::Result<()> {
    let made = tree::symlink(to, link);
    if !is_sealed(&made) {
        return made;
    }
    let (view, below) = unsealed(link)?;
    let (parent, name) = below.parent().zip(below.file_name()).ok_or(Errno::INVAL)?;
    Ok(rustix::fs::symlinkat(to, mounts::open_or_make_in(view.as_fd(), parent, FileType::Directory)?, name)?)
}
