//! Reaches the user's files by paths that lead through no symlink, since a job may have planted one.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::sandbox::broker::journal::State;

pub struct Tree(OwnedFd);

/// A name in a directory.
pub struct Place {
    pub directory: OwnedFd,
    pub name: OsString,
}

impl Tree {
    pub fn open(root: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn directory(&self, path: &Path) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let path = Path::new(".").join(path.strip_prefix("/").unwrap_or(path));
        rustix::fs::openat2(&self.0, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    }

    pub fn place(&self, path: &Path) -> Result<Place, Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok(Place { directory: self.directory(parent)?, name: name.to_owned() })
    }

    /// Like [`Self::place`], and makes the directories that are missing.
    pub fn place_anew(&self, path: &Path) -> Result<Place, Errno> {
        if let (Err(Errno::NOENT), Some(parent)) = (self.place(path), path.parent()) {
            let above = self.place_anew(parent)?;
            rustix::fs::mkdirat(&above.directory, &above.name, Mode::from_raw_mode(0o777))?;
        }
        self.place(path)
    }

    pub fn inode(&self, path: &Path) -> Option<u64> {
        let place = self.place(path).ok()?;
        Some(rustix::fs::statat(&place.directory, &place.name, AtFlags::SYMLINK_NOFOLLOW).ok()?.st_ino)
    }

    /// Whether a directory on the way to `path` may not be searched.
    pub fn is_closed(&self, path: &Path) -> bool {
        let found = self.place(path).map_err(io::Error::from).and_then(|place| place.state());
        found.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// `None` if a link, a file or a closed directory is in the way.
    pub fn state(&self, path: &Path) -> Option<State> {
        match self.place(path) {
            Ok(place) => place.state().ok(),
            Err(Errno::NOENT) => Some(State::Absent),
            Err(_) => None,
        }
    }
}

/// Lets the owner change a directory until this is dropped.
pub struct Opened(Option<(OwnedFd, Mode)>);

impl Opened {
    pub fn new(directory: &OwnedFd) -> Self {
        let open = || {
            let mode = Mode::from_raw_mode(rustix::fs::fstat(directory).ok()?.st_mode);
            if mode.contains(Mode::RWXU) {
                return None;
            }
            rustix::fs::chmod(path_of(directory), mode | Mode::RWXU).ok()?;
            Some((directory.try_clone().ok()?, mode))
        };
        Self(open())
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some((directory, mode)) = &self.0 {
            let _ = rustix::fs::chmod(path_of(directory), *mode);
        }
    }
}

/// The path that leads to what a handle is on.
pub fn path_of(handle: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

impl Place {
    pub fn state(&self) -> io::Result<State> {
        match rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => State::of(Some(&found), &self.directory, &self.name),
            Err(Errno::NOENT) => Ok(State::Absent),
            Err(errno) => Err(errno.into()),
        }
    }

    pub fn open(&self, flags: OFlags) -> io::Result<File> {
        self.open_other(&self.name, flags)
    }

    pub fn open_other(&self, name: &OsStr, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }
}
