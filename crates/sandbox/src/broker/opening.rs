//! The calls that open a file.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::call::Open;
use super::caller::{Caller, errno, own};
use super::context::{Context, Reply, Verdict};
use super::locker;
use super::protocol::{Answer, Operation, Request};
use super::resolve::{Entry, Resolved, kind};
use super::staging::StagedFiles;
use super::trees::Kind;
use super::versions::Effect;
use crate::sys::notify::Giving;
use crate::sys::trace::RESTART_IF_ASKED;

/// An `open` without any of these changes nothing.
pub const CHANGING_FLAGS: libc::c_int = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// The calls that would block: on a named pipe without a reader, or on a lease. The broker must not.
#[derive(Default)]
pub struct Openings(Vec<(Caller, Open)>);

impl Openings {
    pub fn has_waiting(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn open(
        &mut self,
        context: &mut Context,
        staged: &mut StagedFiles,
        caller: Caller,
        open: Open,
    ) -> Result<Reply> {
        let reply = try_open(context, staged, caller, &open)?;
        if matches!(reply, Reply::Waiting) {
            if caller.has_signal()? {
                return Err(Errno::from_raw_os_error(RESTART_IF_ASKED));
            }
            self.0.push((caller, open));
        }
        Ok(reply)
    }

    pub fn retry(&mut self, context: &mut Context, staged: &mut StagedFiles) {
        for (caller, open) in std::mem::take(&mut self.0) {
            if context.listener.is_waiting(caller.id) {
                let reply = self.open(context, staged, caller, open);
                context.reply(caller, reply);
            }
        }
    }
}

fn try_open(context: &mut Context, staged: &mut StagedFiles, caller: Caller, open: &Open) -> Result<Reply> {
    let flags = open.flags;
    if flags.contains(OFlags::PATH) || flags.bits().cast_signed() & CHANGING_FLAGS == 0 {
        return match locker::open_for_reading(context, caller, open)? {
            Some(reply) => Ok(reply),
            None => open_index(context, caller, open),
        };
    }
    if !open.resolve.is_empty() {
        check_way(caller, open)?;
    }
    let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
    // These fail, or make nothing, whatever the path leads to.
    let names_directory =
        open.at.path.as_os_str().as_encoded_bytes().ends_with(b"/") || flags.contains(OFlags::DIRECTORY);
    if names_directory && (flags.contains(OFlags::CREATE) || !flags.contains(OFlags::TMPFILE)) {
        return Ok(Reply::LeaveToKernel);
    }
    let entry = match context.resolve(caller, &open.at, !is_exclusive && !flags.contains(OFlags::NOFOLLOW))? {
        Some(Resolved::Entry(entry)) if context.is_handled(&entry.path) => entry,
        Some(Resolved::Unnamed(file)) => return reopen(context, &file, flags),
        _ => return Ok(Reply::LeaveToKernel),
    };
    let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
    let operation = match entry.kind() {
        Some(FileType::Directory) if flags.contains(OFlags::TMPFILE) => {
            context.umask.adopt(caller)?;
            return Ok(Reply::File(entry.open(flags, open.mode)?, flags.contains(OFlags::CLOEXEC)));
        }
        _ if entry.has_slash || flags.contains(OFlags::DIRECTORY) => return Ok(Reply::LeaveToKernel),
        None if flags.contains(OFlags::CREATE) => Operation::Create,
        None => return Err(Errno::NOENT),
        Some(_) if is_exclusive => return Err(Errno::EXIST),
        Some(FileType::RegularFile) if writes => Operation::Write,
        Some(FileType::RegularFile) => {
            return Ok(Reply::File(
                entry.open(flags - OFlags::CREATE, Mode::empty())?,
                flags.contains(OFlags::CLOEXEC),
            ));
        }
        Some(FileType::Fifo | FileType::Socket) if writes => {
            return give(context, caller, flags, open_at_once(&entry, open));
        }
        _ => return Ok(Reply::LeaveToKernel),
    };
    if operation == Operation::Create {
        context.umask.adopt(caller)?;
    }
    match context.decide(caller, operation, &entry, None)? {
        Verdict::Allow => {
            let opened = context.change(caller, &entry, Effect::Open, || open_at_once(&entry, open));
            give(context, caller, flags, opened)
        }
        Verdict::Stage { at_stat } => staged.begin(context, caller, entry, open, at_stat),
        Verdict::Pretend | Verdict::Install(_) => Err(Errno::ACCESS),
    }
}

/// Fails with `EAGAIN` where the caller would have waited.
fn open_at_once(entry: &Entry, open: &Open) -> Result<OwnedFd> {
    // A new file is no pipe, and has no lease.
    if open.flags.contains(OFlags::NONBLOCK) || open.flags.contains(OFlags::CREATE | OFlags::EXCL) {
        return entry.open(open.flags, open.mode);
    }
    let file = entry.open(open.flags | OFlags::NONBLOCK, open.mode).map_err(|errno| match errno {
        Errno::NXIO if entry.kind() == Some(FileType::Fifo) => Errno::AGAIN,
        other => other,
    })?;
    rustix::fs::fcntl_setfl(&file, open.flags)?;
    Ok(file)
}

fn give(context: &Context, caller: Caller, flags: OFlags, opened: Result<OwnedFd>) -> Result<Reply> {
    let file = match opened {
        Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) => return Ok(Reply::Waiting),
        other => other?,
    };
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    if rustix::fs::fstat(&file)?.st_mode & 0o111 == 0 {
        return Ok(Reply::File(file, close_on_exec));
    }
    // The caller could write it, close it and run it while we still held it, and would get `ETXTBSY`.
    let number = context.listener.give(caller.id, file.as_fd(), Giving::LowestFree, close_on_exec);
    number.map(|number| Reply::Value(number.into())).map_err(Errno::from_raw_os_error)
}

/// Fails if `openat2` would refuse the way to the file.
fn check_way(caller: Caller, open: &Open) -> Result<()> {
    if open.resolve.contains(ResolveFlags::IN_ROOT) {
        return Err(Errno::NOSYS);
    }
    let is_in_cwd = open.at.directory == libc::AT_FDCWD;
    let start = if is_in_cwd { caller.working_directory()? } else { caller.descriptor(open.at.directory)? };
    let flags = OFlags::PATH | OFlags::CLOEXEC | (open.flags & OFlags::NOFOLLOW);
    match rustix::fs::openat2(start, &open.at.path, flags, Mode::empty(), open.resolve) {
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Opens a deleted file of a brokered tree again, as `/dev/stdout` may be.
fn reopen(context: &mut Context, file: &OwnedFd, flags: OFlags) -> Result<Reply> {
    let found = rustix::fs::fstat(file)?;
    let former = std::fs::read_link(own(file)).map_err(errno)?;
    let is_ours = context
        .trees
        .around(&former)
        .next()
        .is_some_and(|tree| tree.device == found.st_dev && tree.kind != Kind::Direct);
    if !is_ours || found.st_nlink > 0 || kind(&found) != FileType::RegularFile {
        return Ok(Reply::LeaveToKernel);
    }
    let reopened = rustix::fs::openat(CWD, own(file), flags | OFlags::CLOEXEC, Mode::empty())?;
    if let Some(versions) = context.versions.as_mut().filter(|_| flags.intersects(OFlags::WRONLY | OFlags::RDWR)) {
        versions.note_opening(&found);
    }
    Ok(Reply::File(reopened, flags.contains(OFlags::CLOEXEC)))
}

/// Lets the supervisor give git another index to read.
fn open_index(context: &mut Context, caller: Caller, open: &Open) -> Result<Reply> {
    if open.flags.is_empty()
        && open.at.path.ends_with("index")
        && let Ok(Some(entry)) = context.entry(caller, &open.at)
        && entry.kind() == Some(FileType::RegularFile)
        && let (Answer::Install, Some(other)) = context.ask(caller, Request::ReadIndex(entry.path), &[])?
    {
        return Ok(Reply::File(other, false));
    }
    Ok(Reply::LeaveToKernel)
}
