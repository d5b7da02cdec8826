//! Where readers find the files of a trail.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::session_of;

const LARGEST_POLICY: u64 = 16 << 20;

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

/// Those of `logs` that hold nothing but what another starts with, as copies of one trail from two days do. Two that
/// merely have one name both count, so that neither can hide the other.
pub(super) fn copies(store: &dyn Store, logs: &[String]) -> Vec<String> {
    let mut by_session = HashMap::<_, Vec<&String>>::new();
    for name in logs {
        by_session.entry(session_of(name)).or_default().push(name);
    }
    let mut found = Vec::new();
    for mut names in by_session.into_values().filter(|names| names.len() > 1) {
        names.sort_by_cached_key(|name| store.open(name).and_then(|file| file.metadata()).map_or(0, |it| it.len()));
        let Some(longest) = names.pop() else { continue };
        found.extend(names.into_iter().filter(|name| is_start_of(store, name, longest).unwrap_or(false)).cloned());
    }
    found
}

fn is_start_of(store: &dyn Store, short: &str, long: &str) -> io::Result<bool> {
    let (mut short, mut long) = (store.open(short)?, store.open(long)?);
    let (mut ours, mut theirs) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    loop {
        let length = short.read(&mut ours)?;
        long.read_exact(&mut theirs[..length])?;
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(length == 0);
        }
    }
}

/// The redacted listing that a trail keeps of the policy with this digest.
pub fn kept_policy(store: &dyn Store, digest: &str) -> Option<String> {
    let name = store.names().ok()?.into_iter().find(|name| name.ends_with(&format!("policies/{digest}.toml")))?;
    io::read_to_string(store.open(&name).ok()?.take(LARGEST_POLICY)).ok()
}
