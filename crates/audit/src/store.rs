//! Where readers find the files of a trail.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// The files of one or more trails, read-only.
///
/// A trail is `index`, `SESSION.jsonl` and `policies/DIGEST.toml`. The system daemon keeps one for each user, and
/// their names start with `UID/`.
pub trait Store {
    /// The name of every file, in any order.
    fn names(&self) -> io::Result<Vec<String>>;

    /// Opens one of [`Self::names`], at its start.
    fn open(&self, name: &str) -> io::Result<File>;

    /// Where the file of this name is, for messages.
    fn path(&self, name: &str) -> PathBuf;
}

/// A trail in a directory, or the daemon's directory of trails. One that does not exist is empty.
#[derive(Clone, Debug)]
pub struct Directory(pub PathBuf);

impl Directory {
    fn collect(&self, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
        let entries = match fs::read_dir(self.0.join(prefix)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            if !entry.file_type()?.is_dir() {
                names.push(format!("{prefix}{name}"));
            } else if name == "policies" || (prefix.is_empty() && name.parse::<u32>().is_ok()) {
                self.collect(&format!("{prefix}{name}/"), names)?;
            }
        }
        Ok(())
    }
}

impl Store for Directory {
    fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        self.collect("", &mut names).map(|()| names)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        if !Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return Err(io::Error::other("that name leads out of the audit directory"));
        }
        // A pipe in a copy from elsewhere must not make a reader wait.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOFOLLOW;
        let file = File::from(rustix::fs::open(self.path(name), flags, Mode::empty())?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

/// The trails of several machines. The names of each start with its place in the list.
pub struct Fleet(pub Vec<Directory>);

impl Fleet {
    fn member<'a>(&self, name: &'a str) -> Option<(&Directory, &'a str)> {
        let (place, name) = name.split_once('/')?;
        Some((self.0.get(place.parse::<usize>().ok()?)?, name))
    }
}

impl Store for Fleet {
    fn names(&self) -> io::Result<Vec<String>> {
        let mut all = Vec::new();
        for (place, directory) in self.0.iter().enumerate() {
            all.extend(directory.names()?.iter().map(|name| format!("{place}/{name}")));
        }
        Ok(all)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let (directory, name) = self.member(name).ok_or(io::ErrorKind::NotFound)?;
        directory.open(name)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.member(name).map_or_else(|| name.into(), |(directory, name)| directory.path(name))
    }
}
