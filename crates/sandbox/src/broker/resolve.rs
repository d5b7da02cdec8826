//! Finds the directory and name that a call means.
//!
//! The broker follows each link itself, and opens the directory by a path that has none. So whatever the job does
//! meanwhile, the path that is decided on is the one that is changed.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use super::call::Location;
use super::caller::{Caller, errno, own};

const MOST_LINKS: usize = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a directory.
pub struct Entry {
    pub directory: OwnedFd,
    pub path: PathBuf,
    pub found: Option<Stat>,
    /// The caller wrote a slash after it.
    pub has_slash: bool,
    /// The caller wrote it as `.` or `..`.
    pub is_dots: bool,
    /// Where the caller's path started, if it has a `..` and is relative.
    pub climbs_from: Option<PathBuf>,
    pub has_links: bool,
}

#[expect(clippy::large_enum_variant, reason = "nearly every one is an entry, and none is stored")]
pub enum Resolved {
    Entry(Entry),
    /// A file that has no path in the sandbox: a pipe, a deleted file, or one of the host's that the job was given open.
    Unnamed(OwnedFd),
}

pub fn kind(found: &Stat) -> FileType {
    FileType::from_raw_mode(found.st_mode)
}

impl Entry {
    /// `path` is absolute, and leads through no symlink.
    pub fn at(path: PathBuf) -> Result<Self> {
        let directory = open_directory(path.parent().unwrap_or(&path))?;
        let mut entry = Self {
            directory,
            path,
            found: None,
            has_slash: false,
            is_dots: false,
            climbs_from: None,
            has_links: false,
        };
        entry.found = match rustix::fs::statat(&entry.directory, entry.name(), AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => Some(found),
            Err(Errno::NOENT) => None,
            Err(errno) => return Err(errno),
        };
        Ok(entry)
    }

    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(OsStr::new("."))
    }

    /// The name as the caller ended it, for the calls that follow no link even so.
    pub fn name_as_written(&self) -> OsString {
        [self.name(), OsStr::new(if self.has_slash { "/" } else { "" })].into_iter().collect()
    }

    pub fn kind(&self) -> Option<FileType> {
        self.found.as_ref().map(kind)
    }

    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
        rustix::fs::openat(
            &self.directory,
            self.name(),
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY,
            mode,
        )
    }

    pub fn handle(&self) -> Result<OwnedFd> {
        self.open(HANDLE, Mode::empty())
    }
}

fn open_directory(path: &Path) -> Result<OwnedFd> {
    let open = |from: &dyn AsFd, path: &Path| {
        rustix::fs::openat2(from, path, HANDLE | OFlags::DIRECTORY, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    match (open(&CWD, path), path.parent().zip(path.file_name())) {
        (Err(Errno::NAMETOOLONG), Some((parent, name))) => open(&open_directory(parent)?, name.as_ref()),
        (opened, _) => opened,
    }
}

/// The entry that an open file has in the sandbox, if the path that the kernel gives for it leads to that very file.
pub fn name_of(file: OwnedFd) -> Result<Resolved> {
    let wanted = rustix::fs::fstat(&file)?;
    let path = std::fs::read_link(own(&file)).map_err(errno)?;
    if path.is_absolute()
        && let Ok(entry) = Entry::at(path)
        && entry.found.is_some_and(|found| (found.st_dev, found.st_ino) == (wanted.st_dev, wanted.st_ino))
    {
        return Ok(Resolved::Entry(entry));
    }
    Ok(Resolved::Unnamed(file))
}

/// The names in a path, last first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let names = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    names.map(|name| OsString::from_vec(name.to_vec()))
}

fn ends_in_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// With `follow`, a link in the last place is followed too.
pub fn resolve(caller: Caller, at: &Location, follow: bool) -> Result<Resolved> {
    if at.path.as_os_str().is_empty() {
        return Err(Errno::NOENT);
    }
    let start = if at.path.is_absolute() { PathBuf::from("/") } else { caller.path_of(at.directory)? };
    if !start.is_absolute() {
        return Err(Errno::NOTDIR);
    }
    let pending: Vec<_> = names(&at.path).collect();
    let climbs = at.path.is_relative() && pending.iter().any(|name| name == "..");
    let climbs_from = if climbs { Some(start.clone()) } else { None };
    let mut walk = Walk { caller, path: start, pending, links: 0, has_slash: ends_in_slash(&at.path), is_dots: true };
    Ok(match walk.run(follow)? {
        Resolved::Entry(entry) => Resolved::Entry(Entry {
            has_slash: walk.has_slash,
            is_dots: walk.is_dots,
            has_links: walk.links > 0,
            climbs_from,
            ..entry
        }),
        unnamed => unnamed,
    })
}

/// What a path names, which must exist.
pub fn existing(caller: Caller, at: &Location, follow: bool) -> Result<Resolved> {
    match resolve(caller, at, follow || ends_in_slash(&at.path))? {
        Resolved::Entry(Entry { found: None, .. }) => Err(Errno::NOENT),
        Resolved::Entry(entry) if entry.has_slash && entry.kind() != Some(FileType::Directory) => Err(Errno::NOTDIR),
        resolved => Ok(resolved),
    }
}

struct Walk {
    caller: Caller,
    /// A directory, whose path has no link.
    path: PathBuf,
    pending: Vec<OsString>,
    links: usize,
    has_slash: bool,
    is_dots: bool,
}

impl Walk {
    fn run(&mut self, follow: bool) -> Result<Resolved> {
        if let Some(entry) = self.in_one_step()?
            && !(follow && entry.kind() == Some(FileType::Symlink))
        {
            self.is_dots = false;
            return Ok(Resolved::Entry(entry));
        }
        while let Some(name) = self.pending.pop() {
            self.is_dots = name == "." || name == "..";
            if self.is_dots {
                // This needs the right to search the directory, as the kernel's step would.
                rustix::fs::statat(open_directory(&self.path)?, ".", AtFlags::empty())?;
                if name == ".." {
                    self.path.pop();
                }
                continue;
            }
            let is_last = self.pending.is_empty();
            let entry = Entry::at(self.path.join(name))?;
            match entry.kind() {
                Some(FileType::Symlink) if follow || !is_last => {
                    if let Some(unnamed) = self.follow(&entry)? {
                        return Ok(unnamed);
                    }
                }
                _ if is_last => return Ok(Resolved::Entry(entry)),
                Some(FileType::Directory) => self.path = entry.path,
                Some(_) => return Err(Errno::NOTDIR),
                None => return Err(Errno::NOENT),
            }
        }
        self.is_dots = true;
        Entry::at(self.path.clone()).map(Resolved::Entry)
    }

    /// Most paths have no link and no `..`.
    fn in_one_step(&self) -> Result<Option<Entry>> {
        if self.pending.first().is_none_or(|last| last == ".") || self.pending.iter().any(|name| name == "..") {
            return Ok(None);
        }
        let mut path = self.path.clone();
        path.extend(self.pending.iter().rev().filter(|name| *name != "."));
        match Entry::at(path) {
            Err(Errno::LOOP) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Puts a link's target ahead of the pending names. Returns the file, if it is the last and has no path.
    fn follow(&mut self, link: &Entry) -> Result<Option<Resolved>> {
        self.links += 1;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        let target: PathBuf = if link.path == Path::new("/proc/self") {
            self.caller.status()?.field("NStgid")?.into()
        } else if link.path == Path::new("/proc/thread-self") {
            let status = self.caller.status()?;
            [status.field("NStgid")?, "task", status.field("NSpid")?].iter().collect()
        } else if self.path.starts_with("/proc") && self.path != Path::new("/proc") {
            // These lead to an open file, whatever their text says.
            match name_of(rustix::fs::openat(&link.directory, link.name(), HANDLE, Mode::empty())?)? {
                Resolved::Entry(entry) => entry.path,
                unnamed if self.pending.is_empty() => return Ok(Some(unnamed)),
                Resolved::Unnamed(_) => return Err(Errno::NOENT),
            }
        } else {
            OsString::from_vec(rustix::fs::readlinkat(&link.directory, link.name(), Vec::new())?.into_bytes()).into()
        };
        if target.is_absolute() {
            self.path = PathBuf::from("/");
        }
        self.has_slash |= self.pending.is_empty() && ends_in_slash(&target);
        self.pending.extend(names(&target));
        Ok(None)
    }
}
