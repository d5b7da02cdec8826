//! Mount operations on descriptors. No symlink is ever followed, so a job cannot redirect one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_SETUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

/// Takes a handle on `path`. A symlink in the last place gives a handle on the link.
pub fn open(path: &Path) -> io::Result<OwnedFd> {
    open_in(CWD, path)
}

pub fn open_in(directory: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(directory, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

pub fn file_type(handle: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(handle)?.st_mode))
}

/// A detached copy of the tree at `handle`, with the mounts below it.
pub fn copy(handle: impl AsFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(rustix::mount::open_tree(handle, "", flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH)?)
}

/// A new, detached file system. An option with no value is a flag.
pub fn create(kind: &str, options: &[(&str, &str)], attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in options {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *key)?,
            value => rustix::mount::fsconfig_set_string(&context, *key, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes | NO_SETUID)?)
}

pub fn create_memory(mode: u32) -> io::Result<OwnedFd> {
    create("tmpfs", &[("mode", &format!("{mode:o}"))], NO_DEVICES)
}

pub fn attach(tree: impl AsFd, onto: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", onto, "", flags)?)
}

/// Attaches `tree` at `target`, making a place for it if there is none.
pub fn place(tree: impl AsFd, target: &Path) -> io::Result<()> {
    let onto = open_or_make(target, file_type(&tree)?)?;
    attach(tree, onto)
}

/// Takes a handle on `path`, first making it and its parents if they are missing.
pub fn open_or_make(path: &Path, kind: FileType) -> io::Result<OwnedFd> {
    open_or_make_in(CWD, path, kind)
}

pub fn open_or_make_in(directory: BorrowedFd<'_>, path: &Path, kind: FileType) -> io::Result<OwnedFd> {
    let (parent, name) = match (open_in(directory, path), path.parent().zip(path.file_name())) {
        (Err(error), Some(parts)) if error.kind() == io::ErrorKind::NotFound => parts,
        (opened, _) => return opened,
    };
    let parent = open_or_make_in(directory, parent, FileType::Directory)?;
    let made = match kind {
        FileType::Directory => rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o755)),
        _ => rustix::fs::mknodat(&parent, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
    };
    match made {
        // Sessions that share a private home race to make the same places.
        Ok(()) | Err(Errno::EXIST) => open_in(parent, name.as_ref()),
        Err(errno) => Err(errno.into()),
    }
}
