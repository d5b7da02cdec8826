//! Remembers every tree that a job has been able to write, so that a link which it left there is never trusted.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::policy::Places;

const DIRECTORY: &str = "written";

/// The empty file that stands for `tree`.
fn mark(places: &Places, tree: &Path) -> PathBuf {
    places.state_entry(DIRECTORY, tree.as_os_str().as_bytes())
}

pub fn remember(places: &Places, trees: &[PathBuf]) -> io::Result<()> {
    for mark in trees.iter().map(|tree| mark(places, tree)).filter(|mark| !mark.exists()) {
        DirBuilder::new().recursive(true).mode(0o700).create(places.state_dir.join(DIRECTORY))?;
        File::create(mark)?;
    }
    Ok(())
}

pub fn covers(places: &Places, path: &Path) -> bool {
    path.ancestors().any(|tree| mark(places, tree).exists())
}
