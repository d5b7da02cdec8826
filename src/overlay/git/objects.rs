//! Tells whether a repository holds an object, from the names of its loose objects and the indexes of its packs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Git follows alternates this deep.
const DEEPEST_ALTERNATE: usize = 5;
const PACK_INDEX_HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
/// The header is followed by 256 counts, and those by the sorted ids.
const FIRST_ID: u64 = 8 + 256 * 4;

#[derive(Default)]
pub struct Objects {
    directories: Vec<PathBuf>,
    pack_indexes: Vec<File>,
    /// The loose objects that the job adds.
    added: HashSet<String>,
    has_additions: bool,
}

impl Objects {
    /// The objects in one of the user's `objects` directories, and in its alternates.
    pub fn in_directory(directory: &Path) -> Self {
        let mut objects = Self::default();
        objects.add_directory(directory, 0);
        objects
    }

    fn add_directory(&mut self, directory: &Path, depth: usize) {
        let Ok(directory) = directory.canonicalize() else { return };
        if depth > DEEPEST_ALTERNATE || self.directories.contains(&directory) {
            return;
        }
        self.directories.push(directory.clone());
        for entry in fs::read_dir(directory.join("pack")).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == "idx") && path.with_extension("pack").exists() {
                self.pack_indexes.extend(super::open(&path));
            }
        }
        let alternates = crate::git::read(&directory.join("info/alternates")).unwrap_or_default();
        for line in String::from_utf8_lossy(&alternates).lines() {
            if !line.is_empty() && !line.starts_with('#') {
                self.add_directory(&directory.join(line), depth + 1);
            }
        }
    }

    /// Adds the job's `file`, which is called `name` below `objects`.
    pub fn add(&mut self, name: &str, file: &Path) -> io::Result<()> {
        self.has_additions = true;
        if name.ends_with(".idx") {
            self.pack_indexes.push(super::open(file)?);
        } else {
            self.added.insert(name.replace('/', ""));
        }
        Ok(())
    }

    pub fn has_additions(&self) -> bool {
        self.has_additions
    }

    pub fn contains(&self, id: &str) -> bool {
        let (Ok(bytes), Some((first, rest))) = (hex::decode(id), id.split_at_checked(2)) else { return false };
        self.added.contains(id)
            || self.directories.iter().any(|directory| directory.join(first).join(rest).exists())
            || self.pack_indexes.iter().any(|index| is_in_pack(index, &bytes).unwrap_or(false))
    }
}

/// Searches a pack's index, of version 2. See gitformat-pack(5).
fn is_in_pack(index: &File, id: &[u8]) -> io::Result<bool> {
    let mut header = [0; 8];
    index.read_exact_at(&mut header, 0)?;
    if header != *PACK_INDEX_HEADER {
        return Ok(false);
    }
    let mut count = [0; 4];
    index.read_exact_at(&mut count, FIRST_ID - 4)?;
    let mut range = 0..u64::from(u32::from_be_bytes(count));
    let mut found = vec![0; id.len()];
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        index.read_exact_at(&mut found, FIRST_ID + middle * id.len() as u64)?;
        match found.as_slice().cmp(id) {
            std::cmp::Ordering::Equal => return Ok(true),
            std::cmp::Ordering::Less => range.start = middle + 1,
            std::cmp::Ordering::Greater => range.end = middle,
        }
    }
    Ok(false)
}
