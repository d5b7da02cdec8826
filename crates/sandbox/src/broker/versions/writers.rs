//! Notices when something else writes to a file between a change of the job's and the noting of its result.
//!
//! The kernel does not say who writes. It says whether anybody has a file open for that, and when one of them closes it.
//! The broker knows how often the job has opened it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{FileType, Mode, OFlags, Stat};

use super::super::caller::own;
use super::super::resolve::Entry;
use crate::sys;

/// A closing is reported before it takes effect, and a process closes its files after it has ended.
const LONGEST_CLOSING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode(u64, u64);

impl Inode {
    pub fn of(found: &Stat) -> Self {
        Self(found.st_dev, found.st_ino)
    }
}

/// What is known of one file's writers, since it has been watched.
#[derive(Default)]
struct Count {
    /// `None` if the user has no inotify watches left. Its closings are then not known.
    watch: Option<i32>,
    /// That of its directory, whose events come between its own. The kernel would fold two closings in a row into one.
    separator: Option<i32>,
    /// Its permissions, as they were last seen.
    mode: u32,
    /// By the job.
    opened: u32,
    /// By anybody.
    closed: u32,
    /// Something else had it open at first, or closings have been missed.
    had_other: bool,
    /// The job had it open at first, as it may have one of the caller's streams. That need not be closed at its end.
    is_shared_with_caller: bool,
    /// Since when it has had a writer, though the job had closed it or had ended.
    given_up_at: Option<Instant>,
}

/// What a look at a watched file has shown.
pub struct Look {
    pub is_open: bool,
    /// How many writers it is known to have had besides the job.
    pub others: u32,
    /// It is too soon to say whether its writer is the job, which is closing it.
    pub is_in_doubt: bool,
}

#[derive(Default)]
pub struct Writers {
    inotify: Option<OwnedFd>,
    counts: HashMap<Inode, Count>,
    watches: HashMap<i32, Inode>,
    separators: HashSet<i32>,
    job_has_ended: bool,
}

impl Writers {
    pub fn count_closings(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                for count in self.counts.values_mut() {
                    count.had_other = true;
                }
            }
            let Some(inode) = self.watches.get(&event.wd()) else { continue };
            if event.events().contains(ReadFlags::IGNORED) {
                // The file is gone, and another may get its number.
                self.counts.remove(inode);
                self.watches.remove(&event.wd());
            } else if event.events().contains(ReadFlags::CLOSE_WRITE)
                && let Some(count) = self.counts.get_mut(inode)
            {
                count.closed = count.closed.saturating_add(1);
            }
        }
    }

    /// Starts to count the writers of `found`, which is at `entry`, unless they are counted. `is_new` says that the job
    /// has just made it.
    pub fn watch(&mut self, entry: &Entry, found: &Stat, is_new: bool) -> Inode {
        let inode = Inode::of(found);
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let directory = PathBuf::from(own(&entry.directory));
        let separator = self.add_watch(&directory, WatchFlags::empty());
        let watch = self.add_watch(&directory.join(entry.name()), WatchFlags::DONT_FOLLOW);
        self.separators.extend(separator);
        if let Some(count) = self.counts.get_mut(&inode).filter(|count| count.watch == watch || watch.is_none()) {
            count.separator = separator;
            return inode;
        }
        let has_writer = !is_new && open_to_look(entry).and_then(sys::has_writer) == Some(true);
        let is_shared_with_caller = has_writer && is_held_by_job(inode);
        let had_other = has_writer && !is_shared_with_caller;
        let count = Count {
            watch,
            separator,
            mode: found.st_mode & 0o777,
            opened: is_shared_with_caller.into(),
            had_other,
            is_shared_with_caller,
            ..Count::default()
        };
        if let Some(earlier) = self.counts.insert(inode, count).and_then(|earlier| earlier.watch) {
            self.watches.remove(&earlier);
        }
        self.watches.extend(watch.map(|watch| (watch, inode)));
        inode
    }

    fn add_watch(&self, path: &Path, flags: WatchFlags) -> Option<i32> {
        inotify::add_watch(self.inotify.as_ref()?, path, flags | WatchFlags::CLOSE_WRITE).ok()
    }

    pub fn note_opening(&mut self, inode: Inode) {
        if let Some(count) = self.counts.get_mut(&inode) {
            count.opened = count.opened.saturating_add(1);
            count.given_up_at = None;
        }
    }

    /// Returns whether the permissions of a watched file have changed.
    pub fn note_mode(&mut self, found: &Stat) -> bool {
        let mode = found.st_mode & 0o777;
        self.counts.get_mut(&Inode::of(found)).is_some_and(|count| std::mem::replace(&mut count.mode, mode) != mode)
    }

    /// Whether a watched file is known to have had a writer besides the job.
    pub fn has_others(&self, inode: Inode) -> bool {
        self.counts.get(&inode).is_some_and(|count| count.had_other || count.closed > count.opened)
    }

    pub fn note_end_of_job(&mut self) {
        self.job_has_ended = true;
    }

    /// Whether `entry` is the file that is watched as `inode`.
    pub fn is_at(&self, entry: &Entry, inode: Inode) -> bool {
        entry.found.as_ref().map(Inode::of) == Some(inode) && self.counts.contains_key(&inode)
    }

    /// Counts the writers of a watched file until now. `has_writer` is what the kernel has just said, if anything. `None` if
    /// the file is gone.
    pub fn look(&mut self, inode: Inode, has_writer: Option<bool>) -> Option<Look> {
        self.count_closings();
        let count = self.counts.get_mut(&inode)?;
        let has_closed_all = count.watch.is_some() && count.closed >= count.opened;
        let is_given_up = has_closed_all || (self.job_has_ended && !count.is_shared_with_caller);
        let is_suspect = is_given_up && has_writer == Some(true);
        let has_other = is_suspect && count.given_up_at.get_or_insert_with(Instant::now).elapsed() >= LONGEST_CLOSING;
        let others = count.closed.saturating_sub(count.opened).saturating_add(has_other.into());
        Some(Look {
            is_open: has_writer.unwrap_or(!is_given_up),
            others: others.max(count.had_other.into()),
            is_in_doubt: is_suspect && !has_other,
        })
    }

    /// Stops counting for all other files.
    pub fn retain(&mut self, is_wanted: impl Fn(&Inode) -> bool) {
        self.counts.retain(|inode, _| is_wanted(inode));
        let Some(inotify) = &self.inotify else { return };
        let wanted: HashSet<_> =
            self.counts.values().flat_map(|count| [count.watch, count.separator]).flatten().collect();
        let files = self.watches.extract_if(|watch, _| !wanted.contains(watch)).map(|(watch, _)| watch);
        for watch in files.chain(self.separators.extract_if(|watch| !wanted.contains(watch))) {
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    /// Gives up the inotify instance, of which a user has few, if nothing is watched.
    pub fn rest(&mut self) {
        self.inotify.take_if(|_| self.counts.is_empty());
    }

    pub fn is_resting(&self) -> bool {
        self.inotify.is_none()
    }
}

/// If the file has no writer, asking [`sys::has_writer`] lets none open it until this is closed.
pub fn open_to_look(entry: &Entry) -> Option<OwnedFd> {
    let may_be_file = entry.kind().is_none_or(|kind| kind == FileType::RegularFile);
    may_be_file.then(|| entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).ok())?
}

/// Whether a process of the sandbox has the file open for writing. The working directory is `/proc`, and the kernel shows
/// the broker no other process's files.
fn is_held_by_job(inode: Inode) -> bool {
    let processes = fs::read_dir(".").into_iter().flatten().flatten();
    let mut descriptors = processes.flat_map(|process| fs::read_dir(process.path().join("fd"))).flatten().flatten();
    descriptors.any(|link| {
        link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && fs::metadata(link.path()).is_ok_and(|open| Inode(open.dev(), open.ino()) == inode)
    })
}
