//! Notices when something else has a file open for writing while the job has.
//!
//! The kernel does not say who writes. It says whether anybody has a file open for that, and when one of them closes it.
//! The broker knows how often the job has opened it.

use std::collections::HashMap;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::Stat;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::caller::own;

/// Counts how often writers close the files that stay open.
#[derive(Default)]
pub struct Closings {
    /// Made on first use, since closing it takes milliseconds.
    inotify: Option<OwnedFd>,
    counts: HashMap<i32, u32>,
}

impl Closings {
    /// Once this is readable, [`Self::count`] must be called soon. The kernel folds events that are not read.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn count(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::CLOSE_WRITE) {
                *self.counts.entry(event.wd()).or_default() += 1;
            }
        }
    }

    fn watch(&mut self, file: &OwnedFd) -> Option<i32> {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let watch = inotify::add_watch(self.inotify.as_ref()?, own(file), WatchFlags::CLOSE_WRITE).ok()?;
        self.count();
        self.counts.insert(watch, 0);
        Some(watch)
    }

    pub fn forget(&mut self, writers: &Writers) {
        if let Some((inotify, watch)) = self.inotify.as_ref().zip(writers.watch) {
            let _ = inotify::remove_watch(inotify, watch);
            self.count();
            self.counts.remove(&watch);
        }
    }
}

/// What is known of one file's writers, since it last had none.
#[derive(Clone, Copy, Default)]
pub struct Writers {
    /// How often the job has opened it. With none, they are not known, and nothing is concluded.
    opened: u32,
    watch: Option<i32>,
    /// It was open at the last look.
    was_open: bool,
    /// The job had closed it by then, as often as it had opened it.
    was_given_up: bool,
    pub has_other: bool,
}

impl Writers {
    /// The job is about to open a file that it is not known to have open. `written` is that, if it has a writer.
    pub fn first(written: Option<Stat>) -> Self {
        if written.as_ref().is_some_and(is_held_by_job) {
            return Self::default();
        }
        Self { opened: 1, has_other: written.is_some(), ..Self::default() }
    }

    /// The file has got another name, under which its openings are not counted.
    pub fn stop_counting(&mut self) {
        self.opened = 0;
    }

    /// Whether another closing could show that it has had another writer.
    pub fn is_in_doubt(&self) -> bool {
        self.watch.is_some() && !self.has_other
    }

    pub fn note_opening(&mut self) {
        self.opened = self.opened.saturating_add(u32::from(self.opened > 0));
        self.was_given_up = false;
    }

    /// `open` is the file, if it is known to have a writer now and has only one name.
    pub fn look(&mut self, closings: &mut Closings, open: Option<&OwnedFd>) {
        if self.opened == 0 {
            return;
        }
        let closed = self.watch.and_then(|watch| closings.counts.get(&watch).copied()).unwrap_or(0);
        // A closing is reported a moment before it takes effect, so one look is not enough.
        let is_given_up = closed == self.opened && open.is_some();
        self.has_other |= closed > self.opened || (is_given_up && self.was_given_up);
        self.was_given_up = is_given_up;
        if let (Some(file), true, None) = (open, self.was_open, self.watch) {
            self.watch = closings.watch(file);
        }
        self.was_open = open.is_some();
    }
}

/// Whether a process of the sandbox has the file open for writing, as one of the caller's streams may be. The working
/// directory is `/proc`, and the kernel shows the broker no other process's files.
fn is_held_by_job(file: &Stat) -> bool {
    let processes = fs::read_dir(".").into_iter().flatten().flatten();
    let mut descriptors = processes.flat_map(|process| fs::read_dir(process.path().join("fd"))).flatten().flatten();
    descriptors.any(|link| {
        link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && fs::metadata(link.path()).is_ok_and(|open| (open.dev(), open.ino()) == (file.st_dev, file.st_ino))
    })
}
