//! What Corral must know of git to keep a job from steering the git that runs outside. It never runs git itself.

mod address;
pub mod config;
mod hash;
mod head;
pub mod index;
pub mod keys;
pub mod ledger;
pub mod logins;
mod repository;
pub mod settings;
pub mod wire;

pub use self::address::{Address, Transport};
pub use self::hash::ObjectFormat;
pub use self::head::Checkout;
pub use self::repository::{
    Kind, Repository, Route, dangers, each_name, is_inert_config, is_usual_commondir, routes, work_tree_of,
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
    read_within(open(path)?, LARGEST_FILE)
}

pub fn read_index(path: &Path) -> Option<Vec<u8>> {
    read_within(open(path)?, index::LARGEST)
}

pub fn read_open(file: File) -> Option<Vec<u8>> {
    read_within(file, LARGEST_FILE)
}

fn open(path: &Path) -> Option<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()
}

fn read_within(file: File, most: u64) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= most)?;
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Whether a work tree's file has the content of the blob `id`, perhaps with its lines ended as on Windows.
pub fn is_checkout_of(content: &[u8], id: &str, format: ObjectFormat) -> bool {
    ids_of_checkout(content, format).iter().any(|candidate| candidate == id)
}

/// The blobs that git could have made this content from.
pub fn ids_of_checkout(content: &[u8], format: ObjectFormat) -> Vec<String> {
    let mut ids = vec![format.id_of_blob(content)];
    if let Ok(text) = str::from_utf8(content)
        && text.contains("\r\n")
    {
        ids.push(format.id_of_blob(text.replace("\r\n", "\n").as_bytes()));
    }
    ids
}

/// What git would store for a path: a file's bytes, or a link's target.
pub fn read_checkout(path: &Path) -> Option<Vec<u8>> {
    std::fs::read_link(path).map(|target| target.into_os_string().into_encoded_bytes()).ok().or_else(|| read(path))
}
