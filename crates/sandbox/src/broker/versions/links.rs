//! Knows which names the job's writes to a file with several are recorded under.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use rustix::fs::FileType;

use super::super::resolve::Entry;

#[derive(Default)]
pub struct Links {
    /// By inode: the first name of each file to which the job has given another.
    first_names: HashMap<u64, PathBuf>,
    /// The inodes that had one name until the job linked them.
    linked: HashSet<u64>,
    /// By inode: the name under which the job's writes to any other file with several names are recorded.
    shared_names: HashMap<u64, PathBuf>,
}

impl Links {
    /// `is_kept` says that `source` was made, or had its content kept, in this epoch.
    pub fn note_link(&mut self, source: &Entry, is_kept: bool) {
        self.linked.extend(source.found.filter(|found| found.st_nlink == 1).map(|found| found.st_ino));
        if let Some(found) = source.found
            && !is_kept
        {
            self.first_names.entry(found.st_ino).or_insert_with(|| source.path.clone());
        }
    }

    /// The entry whose content changes with that of `entry`, if the job has linked them.
    pub fn first_name_of(&self, entry: &Entry) -> Option<Entry> {
        let inode = entry.found.filter(|found| found.st_nlink > 1)?.st_ino;
        let first = Entry::at(self.first_names.get(&inode)?.clone()).ok()?;
        (first.path != entry.path && first.found?.st_ino == inode).then_some(first)
    }

    /// The inode of a file that had several names before the job came to it.
    pub fn shared_inode(&self, entry: &Entry) -> Option<u64> {
        let found = entry.found?;
        let is_shared = entry.kind() == Some(FileType::RegularFile) && found.st_nlink > 1;
        (is_shared && !self.linked.contains(&found.st_ino) && !self.first_names.contains_key(&found.st_ino))
            .then_some(found.st_ino)
    }

    /// The other name under which a write to such a file is recorded. One record then holds each of its versions.
    pub fn recorded_name_of(&mut self, entry: &Entry) -> Option<Entry> {
        let inode = self.shared_inode(entry)?;
        let first = self.shared_names.get(&inode).and_then(|path| Entry::at(path.clone()).ok());
        match first {
            Some(first) if first.found.is_some_and(|found| found.st_ino == inode) => Some(first),
            _ => {
                self.shared_names.insert(inode, entry.path.clone());
                None
            }
        }
    }
}
