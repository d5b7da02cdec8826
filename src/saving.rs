//! Saves and removes Corral's own files, which only their user may read.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

/// Makes its directory too. A reader finds the old content or the new, also after a crash.
pub fn save(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Keeps other processes that lock `path` waiting, for as long as the result is kept.
pub fn lock(path: &Path) -> io::Result<File> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let directory = File::open(directory)?;
    directory.lock()?;
    Ok(directory)
}

/// Removes a tree in which a job may have made directories that their owner cannot enter.
pub fn remove_tree(directory: &Path) -> io::Result<()> {
    restore_owner_access(directory)?;
    fs::remove_dir_all(directory)
}

/// Gives the owner back every right to the directories in a tree.
pub fn restore_owner_access(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, fs::Permissions::from_mode(directory.metadata()?.mode() | 0o700))?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            restore_owner_access(&entry.path())?;
        }
    }
    Ok(())
}
