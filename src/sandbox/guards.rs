//! Pins, freezes and hides paths by mounting over them.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::mounts::{self, READ_ONLY};
use super::plan::{Guard, GuardKind, OWN_DIR};
use super::wire::{Error, Step};
use crate::sys;

fn mask(for_directory: bool) -> PathBuf {
    Path::new(OWN_DIR).join(if for_directory { "hidden-directory" } else { "hidden-file" })
}

/// Makes what hidden paths are covered with.
pub(super) fn make_masks() -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o000).open(mask(false))?;
    DirBuilder::new().mode(0o000).create(mask(true))
}

pub(super) fn apply(guards: &[Guard]) -> Result<(), Error> {
    guards.iter().try_for_each(|guard| cover(guard).step(format_args!("protect {}", guard.path.display())))
}

fn cover(guard: &Guard) -> io::Result<()> {
    let target = match mounts::open(&guard.path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => return Ok(()),
        target => target?,
    };
    let cover = match guard.kind {
        GuardKind::Pinned | GuardKind::ReadOnly => mounts::copy(&target)?,
        GuardKind::Hidden => mounts::copy(mounts::open(&mask(mounts::file_type(&target)? == FileType::Directory))?)?,
    };
    if guard.kind != GuardKind::Pinned {
        sys::restrict_mount(&cover, READ_ONLY)?;
    }
    mounts::attach(cover, target)
}
