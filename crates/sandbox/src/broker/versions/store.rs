//! Puts old versions beside the journal, by a link where that is safe and otherwise by a copy.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags};

use super::super::resolve::Entry;
use super::writers::Inode;

pub struct Store {
    directory: OwnedFd,
    device: u64,
    /// The host's own root. A link to the store can be made only through the mount that the store is on.
    host: OwnedFd,
}

impl Store {
    pub fn new(directory: OwnedFd, host: OwnedFd) -> io::Result<Self> {
        Ok(Self { device: rustix::fs::fstat(&directory)?.st_dev, directory, host })
    }

    pub fn put(&self, entry: &Entry, place: &Path, may_link: bool) -> io::Result<()> {
        if may_link && self.link(entry, place) {
            return Ok(());
        }
        self.copy(entry, place).inspect_err(|_| self.discard(place))
    }

    fn link(&self, entry: &Entry, place: &Path) -> bool {
        let on_host = entry.path.strip_prefix("/").unwrap_or(&entry.path);
        if entry.found.is_none_or(|found| found.st_dev != self.device)
            || rustix::fs::linkat(&self.host, on_host, &self.directory, place, AtFlags::empty()).is_err()
        {
            return false;
        }
        // After a race, the host has another file at that path.
        let is_same = self.has_link(entry, place);
        if !is_same {
            self.discard(place);
        }
        is_same
    }

    fn copy(&self, entry: &Entry, place: &Path) -> io::Result<()> {
        let mut source = File::from(entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?);
        let mut copy = self.create(place)?;
        io::copy(&mut source, &mut copy)?;
        let mode = Mode::from_raw_mode(entry.found.map_or(0, |found| found.st_mode & 0o777));
        Ok(rustix::fs::fchmod(&copy, Mode::RUSR | mode)?)
    }

    pub fn has_link(&self, entry: &Entry, place: &Path) -> bool {
        let kept = rustix::fs::statat(&self.directory, place, AtFlags::SYMLINK_NOFOLLOW).ok();
        kept.as_ref().map(Inode::of) == entry.found.as_ref().map(Inode::of)
    }

    pub fn create(&self, place: &Path) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.directory, place, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    pub fn discard(&self, place: &Path) {
        let _ = rustix::fs::unlinkat(&self.directory, place, AtFlags::empty());
    }
}
