//! Keeps a job's private copy of each git configuration in step with the real one.
//!
//! The host's changes reach the copy. Of the job's changes, only harmless keys reach the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};

use super::Session;
use crate::audit::NoticeKind;
use crate::git::config::{self, Entry, Key};
use crate::git::{self, keys};
use crate::planner::{ConfigCopy, copies_dir};

/// How far a job can make a real configuration grow. It is well short of the size at which launches are refused.
const LARGEST_SAVED: usize = 4 << 20;

#[derive(Default)]
pub struct Copies {
    /// The sandbox's directory of copies. The job can write anything there.
    directory: Option<OwnedFd>,
    pairs: Vec<Pair>,
}

struct Pair {
    real: PathBuf,
    /// Under an overlay nothing reaches the host before it has been reviewed.
    is_live: bool,
    /// Below the directory of copies.
    copy: PathBuf,
    /// Each side as it was when they were last reconciled.
    real_text: Vec<u8>,
    copy_text: Vec<u8>,
    /// The user's own. What they fetch and push, and where, is not for a job to change.
    remotes: BTreeSet<Option<Rc<str>>>,
}

impl Copies {
    pub fn new(directory: Option<OwnedFd>, copies: Vec<ConfigCopy>, is_live: bool) -> Self {
        let pair = |ConfigCopy { real, directory, text }| Pair {
            real,
            is_live,
            copy: directory.strip_prefix(copies_dir()).unwrap_or(&directory).join("config"),
            remotes: entries(&text)
                .into_iter()
                .filter(|entry| &*entry.key.section == "remote")
                .map(|entry| entry.key.subsection)
                .collect(),
            real_text: text.clone(),
            copy_text: text,
        };
        Self { directory, pairs: copies.into_iter().map(pair).collect() }
    }

    /// Whether the stand-in for git was killed while it had marks in an index. The job has ended.
    pub fn has_marks_left(&self) -> bool {
        let list = |directory: &OwnedFd| fs::read_dir(format!("/proc/self/fd/{}", directory.as_raw_fd())).ok();
        let mut entries = self.directory.iter().filter_map(list).flatten().flatten();
        entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"marks-"))
    }

    /// Returns what could not be saved, which has been recorded too.
    pub fn reconcile(&mut self, session: &Session) -> Vec<String> {
        let Some(directory) = &self.directory else { return Vec::new() };
        let messages: Vec<_> = self.pairs.iter_mut().filter_map(|pair| pair.reconcile(directory)).collect();
        messages.iter().for_each(|message| session.log.notice(NoticeKind::Protected, message.clone()));
        messages
    }
}

fn entries(text: &[u8]) -> Vec<Entry> {
    config::parse(text).unwrap_or_default()
}

type ByKey<'a> = BTreeMap<&'a Key, Vec<&'a Entry>>;

fn by_key(entries: &[Entry]) -> ByKey<'_> {
    let mut grouped = ByKey::new();
    entries.iter().for_each(|entry| grouped.entry(&entry.key).or_default().push(entry));
    grouped
}

/// In order.
fn changed_keys(sides: [&ByKey<'_>; 2]) -> Vec<Key> {
    let values = |side: usize, key| sides[side].get(key).into_iter().flatten().map(|entry| &entry.value);
    let keys: BTreeSet<&Key> = sides.into_iter().flat_map(BTreeMap::keys).copied().collect();
    keys.into_iter().filter(|key| values(0, *key).ne(values(1, *key))).cloned().collect()
}

impl Pair {
    fn reconcile(&mut self, directory: &OwnedFd) -> Option<String> {
        const MOST_KEYS: usize = 1000;
        let (copy_text, real_text) = (read_below(directory, &self.copy)?, git::read(&self.real)?);
        if copy_text == self.copy_text && real_text == self.real_text {
            return None;
        }
        let new = (copy_text.len() <= LARGEST_SAVED).then(|| config::parse(&copy_text)).flatten();
        let (old, new) = (entries(&self.copy_text), new.filter(|new| new.len() <= 10 * MOST_KEYS));
        let (before, after) = (by_key(&old), by_key(new.as_deref().unwrap_or_default()));
        let changed = changed_keys([&before, &after]);
        let Some(new) = new.as_deref().filter(|_| changed.len() <= MOST_KEYS) else {
            let is_news = std::mem::replace(&mut self.copy_text, copy_text) != self.copy_text;
            return is_news.then(|| {
                format!(
                    "a change to {} was not saved, because git could not read it or it is too large",
                    self.real.display()
                )
            });
        };
        let real_entries = entries(&real_text);
        let mut hosts_keys = changed_keys([&by_key(&entries(&self.real_text)), &by_key(&real_entries)]);
        self.remotes
            .extend(hosts_keys.iter().filter(|key| &*key.section == "remote").map(|key| key.subsection.clone()));
        let may_save = |key: &Key| {
            let is_users = &*key.section == "remote" && self.remotes.contains(&key.subsection);
            let values = after.get(key).map(Vec::as_slice).or_else(|| before.get(key)?.get(..1)).unwrap_or_default();
            self.is_live && !is_users && values.iter().copied().all(keys::may_be_saved)
        };
        let (saved, mut unsaved): (Vec<_>, Vec<_>) = changed.into_iter().partition(may_save);
        let why = if self.is_live {
            "such a key could make git run a program, overwrite your work or send it elsewhere"
        } else {
            "the workspace is an overlay"
        };
        let mut cause = format!("{why}. The change holds in this session only; make it yourself if you want it");

        hosts_keys.retain(|key| saved.binary_search(key).is_err());
        self.copy_text = copy_text;
        if hosts_keys.is_empty() {
            self.real_text = real_text;
        } else if let Some(text) = config::with_keys(&self.copy_text, &hosts_keys, &real_entries)
            && replace_copy(directory, &self.copy, &self.copy_text, &text).is_some()
        {
            (self.copy_text, self.real_text) = (text, real_text);
        }
        match save(&self.real, &saved, new) {
            Ok(()) if saved.is_empty() => {}
            // The next round must not take what we wrote for the host's change, and put it over a newer one.
            Ok(()) => self.real_text = config::with_keys(&self.real_text, &saved, new).unwrap_or_default(),
            Err(error) => {
                cause = error.to_string();
                unsaved.extend(saved);
            }
        }
        let names: Vec<_> = unsaved.iter().take(10).map(Key::to_string).collect();
        (!names.is_empty())
            .then(|| format!("the change to {} was not saved to {}: {cause}", names.join(", "), self.real.display()))
    }
}

fn open_below(directory: &OwnedFd, path: &Path, flags: OFlags) -> Option<OwnedFd> {
    let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::openat2(directory, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
}

/// A copy that is too large reads as a text that git refuses, so that its loss is reported.
fn read_below(directory: &OwnedFd, path: &Path) -> Option<Vec<u8>> {
    let file = File::from(open_below(directory, path, OFlags::RDONLY)?);
    if file.metadata().ok()?.len() > git::LARGEST_FILE { Some(vec![0]) } else { git::read_open(file) }
}

/// Replaces a copy as git would, under its lock, unless the job has changed it since it held `old`.
fn replace_copy(directory: &OwnedFd, copy: &Path, old: &[u8], new: &[u8]) -> Option<()> {
    let (parent, name) = (open_below(directory, copy.parent()?, OFlags::DIRECTORY)?, Path::new(copy.file_name()?));
    let (lock, flags) =
        (name.with_added_extension("lock"), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
    let mut file = File::from(rustix::fs::openat(&parent, &lock, flags, Mode::RUSR | Mode::WUSR).ok()?);
    let is_replaced = read_below(&parent, name).is_some_and(|text| text == old)
        && file.write_all(new).is_ok()
        && rustix::fs::renameat(&parent, &lock, &parent, name).is_ok();
    if !is_replaced {
        let _ = rustix::fs::unlinkat(&parent, &lock, AtFlags::empty());
    }
    is_replaced.then_some(())
}

/// Writes under git's own lock, and in place: a new file would not have the sandbox's guard on it.
fn save(real: &Path, keys: &[Key], from: &[Entry]) -> io::Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let lock = real.with_added_extension("lock");
    let take = || File::options().write(true).create_new(true).open(&lock);
    (0..50)
        .map(|attempt| take().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(attempt / 5))))
        .find(Result::is_ok)
        .unwrap_or_else(take)?;
    let write = || {
        let file =
            File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(real)?;
        let text = git::read_open(file.try_clone()?).and_then(|text| config::with_keys(&text, keys, from));
        let mut text = text.ok_or_else(|| io::Error::other("git could not read it"))?;
        let (length, old_length) = (text.len(), file.metadata()?.len() as usize);
        if length > old_length.max(LARGEST_SAVED) {
            return Err(io::Error::other(format!("it would be larger than {} MiB", LARGEST_SAVED >> 20)));
        }
        // Padded first, so that the file is whole at every moment.
        text.resize(length.max(old_length), b'\n');
        file.write_all_at(&text, 0)?;
        file.set_len(length as u64)
    };
    write().and(fs::remove_file(&lock))
}
