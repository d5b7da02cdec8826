//! The calls that make, link, remove and rename entries.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::call::{Location, NewEntry, Subject};
use super::caller::{Caller, errno, own};
use super::context::{Context, DONE, Reply, Verdict};
use super::protocol::Operation;
use super::resolve::{Entry, Resolved, existing, name_of};
use super::staging::install;
use super::trees::Kind;
use super::versions::Effect;
use crate::paths::normalize;

pub fn make(context: &mut Context, caller: Caller, at: &Location, new: NewEntry) -> Result<Reply> {
    let Some(entry) = context.entry(caller, at)? else { return Ok(Reply::LeaveToKernel) };
    if entry.found.is_some() {
        return Err(if matches!(new, NewEntry::Socket(_)) { Errno::ADDRINUSE } else { Errno::EXIST });
    }
    let operation = match &new {
        NewEntry::Directory(_) => Operation::MakeDirectory,
        NewEntry::Symlink(target) => Operation::Symlink(target.clone()),
        NewEntry::Node(mode)
            if matches!(FileType::from_raw_mode(*mode), FileType::CharacterDevice | FileType::BlockDevice) =>
        {
            return Err(Errno::PERM);
        }
        NewEntry::Node(_) | NewEntry::Socket(_) => Operation::MakeNode,
    };
    if !matches!(new, NewEntry::Symlink(_)) {
        context.umask.adopt(caller)?;
    }
    let Verdict::Allow = context.decide(caller, operation, &entry, None)? else { return Ok(DONE) };
    let name = entry.name_as_written();
    let address = matches!(new, NewEntry::Socket(_)).then(|| socket_path(context, at, &entry));
    let made = context.change(caller, &entry, Effect::Replace, || match &new {
        NewEntry::Directory(mode) => rustix::fs::mkdirat(&entry.directory, name, *mode),
        NewEntry::Symlink(target) => rustix::fs::symlinkat(target, &entry.directory, name),
        NewEntry::Node(mode) => {
            let kind = if mode & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(*mode) };
            rustix::fs::mknodat(&entry.directory, name, kind, Mode::from_raw_mode(*mode), 0)
        }
        NewEntry::Socket(number) => bind(caller, *number, address.as_ref().ok_or(Errno::INVAL)?),
    });
    if address.is_some() {
        rustix::process::fchdir(&context.proc)?;
    }
    made.map(|()| DONE)
}

/// The directory to bind from, and the path below it. A socket reports the path that it was bound by, so that is the
/// caller's own, unless it passes where the job could make it lead elsewhere meanwhile.
fn socket_path(context: &Context, at: &Location, entry: &Entry) -> (PathBuf, PathBuf) {
    let depth = at.path.iter().filter(|name| *name != ".").count();
    let above = || entry.path.ancestors().nth(depth).unwrap_or("/".as_ref()).to_owned();
    let start = entry.climbs_from.clone().unwrap_or_else(above);
    let is_open_to_job = |way: &Path| context.trees.kind_of(&normalize(&start.join(way))) == Some(Kind::Direct);
    if entry.has_links || at.path.ancestors().any(is_open_to_job) {
        return (entry.path.parent().unwrap_or(&entry.path).to_owned(), entry.name().into());
    }
    (start, at.path.clone())
}

/// This changes the working directory.
fn bind(caller: Caller, number: i32, (directory, path): &(PathBuf, PathBuf)) -> Result<()> {
    let socket = caller.descriptor(number)?;
    rustix::process::chdir(directory)?;
    rustix::net::bind(socket, &SocketAddrUnix::new(path)?)
}

pub fn link(context: &mut Context, caller: Caller, from: Subject, to: &Location) -> Result<Reply> {
    let source = match from {
        Subject::Path { at, follow } => existing(caller, &at, follow),
        Subject::Descriptor { number, .. } => caller.descriptor(number).and_then(name_of),
    };
    let Some(target) = context.entry(caller, to).transpose() else { return Ok(Reply::LeaveToKernel) };
    let source = source?;
    let entry = target?;
    let (handle, verdict) = match source {
        _ if entry.found.is_some() => return Err(Errno::EXIST),
        Resolved::Entry(source) if !context.is_handled(&source.path) => return Err(Errno::XDEV),
        Resolved::Entry(source) => {
            let verdict = context.decide(caller, Operation::Link(source.path.clone()), &entry, Some(&source))?;
            if let Some(versions) = context.versions_of(caller, &source) {
                let is_kept = versions.has_kept(&source);
                versions.links.note_link(&source, &entry, is_kept);
            }
            (source.handle()?, verdict)
        }
        // One that has a name elsewhere could be a protected file.
        Resolved::Unnamed(file) if rustix::fs::fstat(&file)?.st_nlink > 0 => return Err(Errno::XDEV),
        Resolved::Unnamed(file) => (file, context.decide(caller, Operation::MakeNode, &entry, None)?),
    };
    let Verdict::Allow = verdict else { return Ok(DONE) };
    let name = entry.name_as_written();
    let act = || rustix::fs::linkat(CWD, own(&handle), &entry.directory, name, AtFlags::SYMLINK_FOLLOW);
    context.change(caller, &entry, Effect::Replace, act).map(|()| DONE)
}

pub fn remove(context: &mut Context, caller: Caller, at: &Location, flags: AtFlags) -> Result<Reply> {
    let Some(entry) = context.entry(caller, at)? else { return Ok(Reply::LeaveToKernel) };
    let act = || rustix::fs::unlinkat(&entry.directory, entry.name_as_written(), flags);
    let operation = match (entry.kind(), flags.contains(AtFlags::REMOVEDIR)) {
        (None, _) => return Err(Errno::NOENT),
        (Some(FileType::Directory), true) => Operation::RemoveDirectory,
        (Some(FileType::Directory), false) if entry.has_slash => return Err(Errno::ISDIR),
        (Some(FileType::Directory), false) => return check_writable(&entry.directory).and(Err(Errno::ISDIR)),
        (Some(_), true) => return check_writable(&entry.directory).and(Err(Errno::NOTDIR)),
        (Some(_), false) => Operation::Remove,
    };
    let Verdict::Allow = context.decide(caller, operation, &entry, None)? else { return Ok(DONE) };
    context.change(caller, &entry, Effect::Replace, act)?;
    context.note_removal(caller, &entry);
    Ok(DONE)
}

/// The kernel checks this before the kind of what is to be removed.
fn check_writable(directory: &OwnedFd) -> Result<()> {
    rustix::fs::accessat(directory, ".", Access::WRITE_OK, AtFlags::EACCESS)
}

pub fn rename(
    context: &mut Context,
    caller: Caller,
    from: &Location,
    to: &Location,
    flags: RenameFlags,
) -> Result<Reply> {
    let Some(source) = context.entry(caller, from)? else { return Ok(Reply::LeaveToKernel) };
    let Some(target) = context.entry(caller, to)? else { return Ok(Reply::LeaveToKernel) };
    let is_exchange = flags.contains(RenameFlags::EXCHANGE);
    let identity = |entry: &Entry| entry.found.map(|found| (found.st_dev, found.st_ino));
    let tree = |entry: &Entry| context.trees.around(&entry.path).next().map(|tree| tree.path.clone());
    if flags.contains(RenameFlags::WHITEOUT) || tree(&source) != tree(&target) {
        return Ok(Reply::LeaveToKernel);
    }
    if source.found.is_none() || (is_exchange && target.found.is_none()) {
        return Err(Errno::NOENT);
    }
    if flags.contains(RenameFlags::NOREPLACE) && target.found.is_some() {
        return Err(Errno::EXIST);
    }
    let act = || {
        let [old, new] = [&source, &target].map(Entry::name_as_written);
        rustix::fs::renameat_with(&source.directory, old, &target.directory, new, flags)
    };
    if source.path == target.path {
        return act().map(|()| DONE);
    }
    let operation = if is_exchange { Operation::Exchange } else { Operation::Rename }(source.path.clone());
    match context.decide(caller, operation, &target, Some(&source))? {
        Verdict::Allow => {}
        Verdict::Install(content) => return replace(context, caller, &source, &target, content),
        Verdict::Pretend | Verdict::Stage { .. } => return remove_source(context, caller, &source),
    }
    // Two names of one file both stay.
    if identity(&source) == identity(&target) {
        return act().map(|()| DONE);
    }
    move_with_record(context, caller, [&source, &target], is_exchange, act)?;
    if let Some(versions) = &mut context.versions {
        versions.links.note_move(&source.path, &target.path, is_exchange);
    }
    let is_tree = [&source, &target].iter().any(|entry| entry.kind() == Some(FileType::Directory));
    context.list_change(&source.path, is_tree);
    context.list_change(&target.path, is_tree);
    Ok(DONE)
}

fn move_with_record(
    context: &mut Context,
    caller: Caller,
    [source, target]: [&Entry; 2],
    is_exchange: bool,
    act: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(versions) = context.versions_of(caller, source) else { return act() };
    if versions.has_kept(source) && !is_exchange {
        context.change(caller, target, Effect::Replace, act)?;
        context.note_removal(caller, source);
        return Ok(());
    }
    let open = versions.close_below(&source.path);
    let act = |context: &mut Context| context.move_entry(caller, [source, target], is_exchange, !open.is_empty(), act);
    let mut open_at_target = Vec::new();
    let moved = if is_exchange || target.found.is_none() {
        open_at_target = versions.close_below(&target.path);
        act(context)
    } else {
        context.keep_and_change(caller, target, Effect::Replace, act).inspect(|()| context.note_removal(caller, target))
    };
    if let Some(versions) = context.versions_of(caller, source).filter(|_| moved.is_ok()) {
        versions.close_below(&target.path);
    }
    for (open, from, to) in [(&open, source, target), (&open_at_target, target, source)] {
        let place = if moved.is_ok() { &to.path } else { &from.path };
        for below in open.iter().filter_map(|path| path.strip_prefix(&from.path).ok()) {
            context.keep_open_file(place.iter().chain(below).collect(), caller.thread);
        }
    }
    moved
}

/// Installs the bytes that were checked. The job may still hold the source open.
fn replace(context: &mut Context, caller: Caller, source: &Entry, target: &Entry, content: OwnedFd) -> Result<Reply> {
    let content = File::from(content);
    // Git writes its configuration again whenever it deletes a branch.
    if !holds(target, &content).unwrap_or(false) {
        let act = || install(&target.directory, target.name(), &content).map(drop).map_err(errno);
        context.change(caller, target, Effect::Replace, act)?;
    }
    remove_source(context, caller, source)
}

/// Whether `entry` is a configuration with these very bytes.
fn holds(entry: &Entry, content: &File) -> std::io::Result<bool> {
    let length = content.metadata()?.len();
    if entry.name() != "config" || entry.found.is_none_or(|found| found.st_size as u64 != length) {
        return Ok(false);
    }
    let (mut old, mut new) = (vec![0; length as usize], vec![0; length as usize]);
    File::from(entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?).read_exact_at(&mut old, 0)?;
    content.read_exact_at(&mut new, 0).map(|()| old == new)
}

fn remove_source(context: &mut Context, caller: Caller, source: &Entry) -> Result<Reply> {
    let act = || rustix::fs::unlinkat(&source.directory, source.name(), AtFlags::empty());
    context.change(caller, source, Effect::Replace, act)?;
    context.note_removal(caller, source);
    Ok(DONE)
}
