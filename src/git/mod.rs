//! What Corral must know of git to keep a job from steering the git that runs outside. It never runs git itself.

pub mod config;
pub mod keys;
mod repository;

pub use self::repository::{
    Kind, Repository, Route, dangers, each_name, is_inert_config, is_usual_commondir, routes, tips, work_tree_of,
    written_path,
};

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Far above any real configuration or list of references.
pub const LARGEST_FILE: u64 = 16 << 20;

/// The content of a regular file. A job may have put a pipe there, which must not hang us.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    read_open(File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?)
}

pub fn read_open(mut file: File) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_FILE)?;
    let mut bytes = Vec::new();
    file.by_ref().take(LARGEST_FILE).read_to_end(&mut bytes).ok().map(|_| bytes)
}
