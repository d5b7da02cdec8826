//! Notes in the journal what each change has left. Whatever differs from that later is somebody else's work.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::super::journal::{Record, State, place_of_result};
use super::super::resolve::Entry;
use super::writers::{Inode, open_to_look};
use super::{Tracked, Versions, change_time, state_of};
use crate::sys;

/// How many paths are remembered. Forgetting them costs only a second copy.
const MOST_TRACKED: usize = 200_000;

/// A file that still had a writer when the job moved, replaced or removed it. Whose that was shows only later.
pub struct Departed {
    /// The change under its former name.
    id: u64,
    inode: Inode,
    file: OwnedFd,
    other_writers: u32,
}

impl Versions {
    /// Hears what has become of the watched files. This comes before each change.
    pub fn count_closings(&mut self) {
        self.writers.count_closings();
    }

    /// Notes the results if it is time. Returns how long it is until the next.
    pub fn settle_if_due(&mut self) -> Option<Duration> {
        if self.pace.time_left()?.is_zero() {
            let began = Instant::now();
            self.writers.rest();
            self.settle();
            self.pace.note_look(began.elapsed(), !self.unsettled.is_empty() || !self.writers.is_resting());
        }
        self.pace.time_left()
    }

    pub fn settle(&mut self) {
        self.is_in_doubt = false;
        for key in std::mem::take(&mut self.unsettled) {
            if self.settle_one(&key) {
                self.unsettled.insert(key);
            }
        }
        for departed in std::mem::take(&mut self.departed) {
            self.follow(departed);
        }
        let _ = self.journal.flush();
        let named = self.unsettled.iter().filter_map(|key| self.tracked.get(key)?.watched);
        let open: HashSet<_> = named.chain(self.departed.iter().map(|departed| departed.inode)).collect();
        self.writers.retain(|inode| open.contains(inode));
        if self.tracked.len() > MOST_TRACKED {
            self.tracked.retain(|key, _| self.unsettled.contains(key));
        }
    }

    /// The job is about to take its name from the file at `entry`.
    pub(super) fn note_departure(&mut self, entry: &Entry) {
        let Some(tracked) = self.tracked.get(entry.path.as_os_str()) else { return };
        if let Some((inode, file)) = tracked.watched.and_then(|inode| Some((inode, open_to_look(entry)?))) {
            self.follow(Departed { id: tracked.id, inode, file, other_writers: tracked.other_writers });
        }
    }

    fn follow(&mut self, mut departed: Departed) {
        let Departed { id, inode, file, other_writers } = &mut departed;
        if self.look(*id, *inode, sys::has_writer(file), other_writers) == Some(true) {
            self.departed.push(departed);
        }
    }

    /// Records the other writers of the change `id`, beyond those `recorded`. Returns whether the file is open, unless it is gone.
    fn look(&mut self, id: u64, inode: Inode, has_writer: Option<bool>, recorded: &mut u32) -> Option<bool> {
        let look = self.writers.look(inode, has_writer)?;
        if look.others > *recorded {
            *recorded = look.others;
            self.journal.add(&Record::OtherWriters { id, count: look.others });
        }
        self.is_in_doubt |= look.is_in_doubt;
        Some(look.is_open)
    }

    /// The job's last process has gone.
    pub fn settle_at_end(&mut self) {
        self.writers.note_end_of_job();
        self.settle();
        while self.is_in_doubt {
            std::thread::sleep(Duration::from_millis(2));
            self.settle();
        }
        self.let_go_of("/".as_ref());
    }

    /// Takes a last look at `tree`. Once that is covered, its files would seem to be gone.
    pub fn let_go_of(&mut self, tree: &Path) {
        self.settle();
        for key in self.unsettled.extract_if(.., |key| Path::new(key).starts_with(tree)) {
            if let Some(tracked) = self.tracked.get(&key) {
                self.journal.add(&Record::Unwatched { id: tracked.id });
            }
        }
        let _ = self.journal.flush();
        self.tracked.retain(|key, _| !Path::new(key).starts_with(tree));
    }

    /// Returns whether the file is still open for writing.
    pub(super) fn settle_one(&mut self, key: &OsStr) -> bool {
        let Some(&Tracked { id, watched, mut other_writers, .. }) = self.tracked.get(key) else { return false };
        let mut entry = Entry::at(key.into());
        let mut is_open = false;
        if let Some(inode) = watched {
            let has_writer = entry.as_mut().ok().and_then(refresh);
            let is_there = entry.as_ref().is_ok_and(|entry| self.writers.is_at(entry, inode));
            let Some(has_writer) = self.look(id, inode, has_writer, &mut other_writers).filter(|_| is_there) else {
                // Somebody else has replaced or removed it, as an editor does.
                self.journal.add(&Record::Unwatched { id });
                self.tracked.remove(key);
                return false;
            };
            is_open = has_writer;
        }
        let Some(tracked) = self.tracked.get_mut(key) else { return false };
        tracked.other_writers = other_writers;
        tracked.has_had_others |= other_writers > 0;
        let has_been_closed = !is_open && tracked.watched.is_some();
        if has_been_closed {
            tracked.watch(None);
        }
        let state = match &entry {
            Ok(entry) => state_of(entry).unwrap_or_default(),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => State::Absent,
            Err(_) => return false,
        };
        let found = entry.as_ref().ok().and_then(|entry| entry.found.as_ref());
        if found.is_some_and(|found| self.writers.note_mode(found)) {
            self.journal.add(&Record::OtherMode { id });
        }
        let is_untouched = state == tracked.before && change_time(found) == tracked.changed_before;
        if is_untouched && !is_open && state != State::Absent {
            self.withdraw(key.as_ref());
            return false;
        }
        if tracked.after.replace(state.clone()).as_ref() != Some(&state) || has_been_closed {
            self.journal.add(&Record::After { id, state, is_open });
            if let Ok(entry) = &entry {
                self.keep_index(entry, id);
            }
        }
        is_open
    }

    /// Without the version that the job left, git's refreshing of the index counts as the user's change.
    fn keep_index(&self, entry: &Entry, id: u64) {
        if entry.name() == "index" && entry.path.iter().any(|name| name.as_encoded_bytes().ends_with(b".git")) {
            let place = place_of_result(id);
            self.store.discard(&place);
            let _ = self.store.put(entry, &place, true);
        }
    }
}

/// Brings `entry` up to date. Returns whether it had a writer then, if the kernel says.
fn refresh(entry: &mut Entry) -> Option<bool> {
    let file = open_to_look(entry)?;
    let has_writer = sys::has_writer(&file);
    entry.found = rustix::fs::fstat(&file).ok();
    has_writer
}
