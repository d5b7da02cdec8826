//! Pins, freezes and hides paths by mounting over them, and again when the host has replaced one.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Statx, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::mounts::{self, READ_ONLY};
use super::plan::{Guard, GuardKind, OWN_DIR, link_for};
use super::wire::{Error, Step};
use crate::sys;

pub(super) fn mask(for_directory: bool) -> PathBuf {
    Path::new(OWN_DIR).join(if for_directory { "hidden-directory" } else { "hidden-file" })
}

/// Makes what hidden paths are covered with.
pub(super) fn make_masks(for_pins: OwnedFd) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(mask(false))?;
    DirBuilder::new().mode(0o000).create(mask(true))?;
    DirBuilder::new().mode(0o000).create(pins().parent().unwrap_or(&pins()))?;
    mounts::place(for_pins, &pins())
}

/// No job can pass through the directory above this one.
fn pins() -> PathBuf {
    Path::new(OWN_DIR).join("closed/pins")
}

/// The kernel will not rename or remove a directory that has a mount on it anywhere in the namespace. So the mount
/// goes on a second view of it: one in its own place would make every move into or out of it fail with `EXDEV`.
fn pin_directory(target: &OwnedFd, facts: &Statx) -> io::Result<()> {
    // The second view keeps the inode alive, so its number is not used again.
    let place = pins().join(format!("{}-{}-{}", facts.stx_dev_major, facts.stx_dev_minor, facts.stx_ino));
    if place.try_exists()? {
        return Ok(());
    }
    let view = mounts::copy(target)?;
    mounts::place(&view, &place)?;
    mounts::attach(mounts::copy(mounts::open(&mask(true))?)?, view)
}

pub(super) fn apply(guards: &[Guard]) -> Result<(), Error> {
    for guard in guards {
        cover(guard, false).step(format_args!("protect {}", guard.path.display()))?;
    }
    Ok(())
}

/// Keeps the guards in place: the kernel takes a mount away when the host replaces or removes its file.
///
/// The kernel says when a mount goes, but not when a missing file comes back or a file is moved aside, so the paths are
/// also looked at on a timer. An inotify instance would do that better, but a user may have only 128 of them.
#[derive(Default)]
pub(super) struct Renewal {
    guards: Vec<Guard>,
    /// How many paths were missing at the last look.
    missing: usize,
    pause: Duration,
    due: Option<Instant>,
}

impl Renewal {
    const LONGEST_PAUSE: Duration = Duration::from_millis(250);

    pub fn of(guards: Vec<Guard>) -> Self {
        let due = if guards.is_empty() { None } else { Some(Instant::now() + Self::LONGEST_PAUSE) };
        Self { guards, missing: 0, pause: Self::LONGEST_PAUSE, due }
    }

    /// Puts further guards in place.
    pub fn add(&mut self, guards: Vec<Guard>) -> io::Result<()> {
        let new: Vec<_> = guards.into_iter().filter(|guard| !self.guards.contains(guard)).collect();
        self.guards.extend(new);
        if self.guards.is_empty() { Ok(()) } else { self.renew() }
    }

    /// When to look next. `None` if there are no guards.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn renew(&mut self) -> io::Result<()> {
        let mut missing = 0;
        for guard in &self.guards {
            missing += usize::from(!cover(guard, true)?);
        }
        // Looking at thousands of paths four times a second would be felt.
        let longest = Self::LONGEST_PAUSE.max(Duration::from_millis(self.guards.len().min(2000) as u64));
        self.pause = if missing > self.missing { Duration::from_millis(1) } else { longest.min(self.pause * 2) };
        self.missing = missing;
        self.due = Some(Instant::now() + self.pause);
        Ok(())
    }
}

/// Returns whether the path is there.
fn cover(guard: &Guard, only_if_bare: bool) -> io::Result<bool> {
    let attach = || {
        let target = mounts::open(&guard.path)?;
        let facts = rustix::fs::statx(&target, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::INO)?;
        if only_if_bare && facts.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Ok(());
        }
        let is_directory = FileType::from_raw_mode(facts.stx_mode.into()) == FileType::Directory;
        let cover = match guard.kind {
            GuardKind::Pinned if is_directory => return pin_directory(&target, &facts),
            GuardKind::Replaced { number, .. } => mounts::copy(replacement(number, is_directory)?)?,
            GuardKind::Hidden => mounts::copy(mounts::open(&mask(is_directory))?)?,
            _ => mounts::copy(&target)?,
        };
        if !matches!(guard.kind, GuardKind::Pinned | GuardKind::Replaced { writable: true, .. }) {
            sys::restrict_mount(&cover, READ_ONLY)?;
        }
        mounts::attach(cover, target)
    };
    match attach() {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS)
            ) =>
        {
            Ok(false)
        }
        attached => attached.map(|()| true),
    }
}

/// Something of the other kind cannot be covered by the replacement, so it is hidden.
fn replacement(number: usize, for_directory: bool) -> io::Result<OwnedFd> {
    let source = mounts::open(&link_for(number))?;
    let is_directory = mounts::file_type(&source)? == FileType::Directory;
    if is_directory == for_directory { Ok(source) } else { mounts::open(&mask(for_directory)) }
}
