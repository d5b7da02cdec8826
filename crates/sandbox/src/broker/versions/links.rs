//! Knows which names the job's writes to a file with several are recorded under.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::super::resolve::Entry;

/// How many of one file's names are followed. To undo, a further one seems to have been changed by somebody else.
const MOST_NAMES: usize = 64;

#[derive(Default)]
pub struct Links {
    /// By inode: the names that the job has linked.
    names: HashMap<u64, Vec<PathBuf>>,
    /// The same, by name.
    inodes: BTreeMap<PathBuf, u64>,
    /// The inodes whose names each get records of their own.
    linked: HashSet<u64>,
    /// By inode: the name under which the job's writes to any other file with several names are recorded.
    shared_names: HashMap<u64, PathBuf>,
}

impl Links {
    /// `is_kept` says that `source` was made, or had its content kept, in this epoch.
    pub fn note_link(&mut self, source: &Entry, target: &Entry, is_kept: bool) {
        let Some(found) = source.found else { return };
        if found.st_nlink == 1 {
            // The number may have been another file's.
            self.names.remove(&found.st_ino);
        }
        if found.st_nlink == 1 || !is_kept {
            self.linked.insert(found.st_ino);
        }
        let names = self.names.entry(found.st_ino).or_default();
        for path in [&source.path, &target.path] {
            if !names.contains(path) && names.len() < MOST_NAMES {
                names.push(path.clone());
                self.inodes.insert(path.clone(), found.st_ino);
            }
        }
    }

    /// What was at and below `from` is now at `to`, and perhaps the other way round.
    pub fn note_move(&mut self, from: &Path, to: &Path, is_exchange: bool) {
        let mut moved = Vec::new();
        for (from, to) in [(from, to), (to, from)].into_iter().take(1 + usize::from(is_exchange)) {
            for (name, inode) in self.inodes.range(from.to_owned()..).take_while(|(name, _)| name.starts_with(from)) {
                let below = name.strip_prefix(from).unwrap_or(name);
                moved.push((name.clone(), to.iter().chain(below).collect::<PathBuf>(), *inode));
            }
        }
        for (old, _, inode) in &moved {
            self.inodes.remove(old);
            self.names.entry(*inode).or_default().retain(|name| name != old);
        }
        for (_, new, inode) in moved {
            self.names.entry(inode).or_default().push(new.clone());
            self.inodes.insert(new, inode);
        }
    }

    /// The entries that change with `entry`, since the job has linked them.
    pub fn other_names_of(&self, entry: &Entry) -> Vec<Entry> {
        let inode = entry.found.filter(|found| found.st_nlink > 1).map(|found| found.st_ino);
        let names = inode.filter(|inode| self.linked.contains(inode)).and_then(|inode| self.names.get(&inode));
        let others =
            names.into_iter().flatten().filter(|path| **path != entry.path).flat_map(|path| Entry::at(path.clone()));
        others.filter(|other| other.found.map(|found| found.st_ino) == inode).collect()
    }

    /// The inode of a file that had several names before the job came to it.
    pub fn shared_inode(&self, entry: &Entry) -> Option<u64> {
        let found = entry.found?;
        let is_shared = entry.kind() == Some(FileType::RegularFile) && found.st_nlink > 1;
        (is_shared && !self.linked.contains(&found.st_ino)).then_some(found.st_ino)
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
