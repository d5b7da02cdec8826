//! The calls that change a file's mode, owner, times, attributes or length.
//!
//! Landlock does not cover these on every kernel, so the broker makes them all, wherever the file is.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::{Errno, Result};

use super::call::{Location, Metadata, Subject};
use super::caller::{Caller, own};
use super::context::{Context, DONE, Reply, Verdict};
use super::protocol::{Operation, Ownership, Request};
use super::resolve::{Resolved, existing, kind, name_of};
use super::versions::Effect;
use crate::access::{self, ACL};

/// Fails if a file without a path in the sandbox may be one of the host's that has a name there.
fn check_unnamed(file: &OwnedFd) -> Result<()> {
    let found = rustix::fs::fstat(file)?;
    let is_stored = matches!(kind(&found), FileType::RegularFile | FileType::Directory | FileType::Symlink);
    if is_stored && found.st_nlink > 0 { Err(Errno::ACCESS) } else { Ok(()) }
}

pub fn truncate(context: &mut Context, caller: Caller, at: &Location, length: u64) -> Result<Reply> {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    match existing(caller, at, true)? {
        _ if length.cast_signed() < 0 => return Err(Errno::INVAL),
        Resolved::Unnamed(file) => {
            check_unnamed(&file)?;
            let opened = rustix::fs::openat(CWD, own(&file), flags, Mode::empty())?;
            if let Some(versions) = &mut context.versions {
                versions.note_opening(&rustix::fs::fstat(&opened)?);
            }
            rustix::fs::ftruncate(opened, length)?;
        }
        Resolved::Entry(entry) if entry.kind() == Some(FileType::Directory) => return Err(Errno::ISDIR),
        Resolved::Entry(entry) if entry.kind() != Some(FileType::RegularFile) => return Err(Errno::INVAL),
        Resolved::Entry(entry) => {
            if let Verdict::Allow = context.decide(caller, Operation::Truncate, &entry, None)? {
                context.change(caller, &entry, Effect::Open, || {
                    rustix::fs::ftruncate(entry.open(flags, Mode::empty())?, length)
                })?;
            }
        }
    }
    Ok(DONE)
}

pub fn change(context: &mut Context, caller: Caller, subject: Subject, change: &Metadata) -> Result<Reply> {
    let resolved = match subject {
        Subject::Path { at, follow } => existing(caller, &at, follow)?,
        Subject::Descriptor { number, needs_open } => {
            let file = caller.descriptor(number)?;
            let flags = rustix::fs::fcntl_getfl(&file)?;
            if needs_open && flags.contains(OFlags::PATH) {
                return Err(Errno::BADF);
            }
            // It was decided on and kept when it was opened, and no open file ever becomes a protected one.
            if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
                let applied = apply(&file, change);
                return finish(context, caller, &file, change, applied).map(|()| DONE);
            }
            name_of(file)?
        }
    };
    match resolved {
        Resolved::Unnamed(file) => check_unnamed(&file).and_then(|()| apply(&file, change))?,
        Resolved::Entry(entry) => {
            let handle = entry.handle()?;
            let closes = entry.kind() == Some(FileType::Directory) && may_close(change);
            let operation = if closes { Operation::MakeUnsearchable } else { Operation::Metadata };
            if let Verdict::Allow = context.decide(caller, operation, &entry, None)? {
                // Afterwards, what is in it could not be looked at.
                if let Some(versions) = context.versions.as_mut().filter(|_| closes) {
                    versions.settle();
                }
                let applied = context.change(caller, &entry, Effect::Metadata, || apply(&handle, change));
                finish(context, caller, &handle, change, applied)?;
            }
        }
    }
    Ok(DONE)
}

fn finish(context: &mut Context, caller: Caller, file: &OwnedFd, change: &Metadata, applied: Result<()>) -> Result<()> {
    let applied = applied.or_else(|errno| with_host_ids(context, caller, file, change, errno));
    if let Some(versions) = context.versions.as_mut().filter(|_| !matches!(change, Metadata::Times(_))) {
        versions.note_mode(&rustix::fs::fstat(file)?);
    }
    applied
}

/// Whether it takes the right to read or search from the owner, whose entry is the first in a list.
fn may_close(change: &Metadata) -> bool {
    match change {
        Metadata::Mode(mode) => !mode.contains(Mode::RUSR | Mode::XUSR),
        Metadata::SetAttribute { name, value, .. } => name == ACL && value.get(6).is_none_or(|rights| rights & 5 != 5),
        _ => false,
    }
}

/// `file` may be only a handle, and a symlink's.
fn apply(file: &OwnedFd, change: &Metadata) -> Result<()> {
    match change {
        Metadata::Mode(_) if kind(&rustix::fs::fstat(file)?) == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Metadata::Mode(mode) => rustix::fs::chmod(own(file), *mode),
        Metadata::Owner(user, group) => {
            let user = if *user == u32::MAX { None } else { Some(Uid::from_raw(*user)) };
            let group = if *group == u32::MAX { None } else { Some(Gid::from_raw(*group)) };
            rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Metadata::Times(times) => rustix::fs::utimensat(CWD, own(file), times, AtFlags::empty()),
        Metadata::SetAttribute { name, value, flags } => rustix::fs::setxattr(own(file), name, value, *flags),
        Metadata::RemoveAttribute(name) => rustix::fs::removexattr(own(file), name),
    }
}

/// Other users and groups have no ids in the sandbox, so `cp -p` and `sed -i` cannot pass on a group or an access
/// control list that names them. Such a program still has the original open, and the supervisor can copy from that.
fn with_host_ids(context: &mut Context, caller: Caller, file: &OwnedFd, change: &Metadata, errno: Errno) -> Result<()> {
    let (what, wanted_group, wanted_acl) = match change {
        _ if errno != Errno::INVAL => return Err(errno),
        Metadata::Owner(user, group) if [u32::MAX, rustix::process::geteuid().as_raw()].contains(user) => {
            (Ownership::Group, Some(*group), None)
        }
        // The kernel calls these ids invalid, where on the host it would have refused them.
        Metadata::Owner(..) => return Err(Errno::PERM),
        Metadata::SetAttribute { name, value, .. } if name == ACL => (Ownership::Acl, None, Some(value)),
        _ => return Err(errno),
    };
    let identity = rustix::fs::fstat(file)?.st_ino;
    for number in caller.descriptors().into_iter().rev() {
        let Ok(open) = caller.descriptor(number).map(File::from) else { continue };
        let found = rustix::fs::fstat(&open)?;
        let is_original = match what {
            Ownership::Group => Some(found.st_gid) == wanted_group,
            _ => access::acl_of(&open).as_ref() == wanted_acl,
        };
        if is_original && found.st_ino != identity && kind(&found) == FileType::RegularFile {
            return context.ask(caller, Request::Copy(what), &[open.as_fd(), file.as_fd()]).map(drop);
        }
    }
    // Without any list, the mode that the program sets next would give the group what only the named users had.
    let Some(acl) = wanted_acl else { return Err(Errno::PERM) };
    rustix::fs::setxattr(own(file), ACL, &access::without_unknown_ids(acl), rustix::fs::XattrFlags::empty())?;
    Err(errno)
}
