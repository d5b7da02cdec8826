//! Keeps each file's old version before a call first changes it, and records the change in the journal.

mod links;
mod pace;
mod results;
mod store;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Stat};

use self::links::Links;
use self::pace::Pace;
use self::results::Departed;
use self::store::Store;
use self::writers::{Inode, Writers};
use super::caller::own;
use super::journal::{Author, BROKERS_PLACE, Content, Journal, Record, State, place_of_sharing};
use super::protocol::Keeping;
use super::resolve::{Entry, kind};
use crate::access::Sharing;

/// What a kept file takes besides its content.
const BLOCK: u64 = 4096;

/// What a change does to a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It leaves the content as it is.
    Metadata,
    /// It opens the file for writing.
    Open,
    /// The content may change through another name, or a descriptor that the job has.
    Write,
    /// It makes, removes or replaces the name.
    Replace,
}

/// What must be found before a change can be made.
pub struct Need {
    pub bytes: u64,
    pub is_expendable: bool,
}

/// The latest change to a path.
struct Tracked {
    id: u64,
    /// Changes within one epoch share a record.
    epoch: u64,
    content: Content,
    before: State,
    changed_before: Option<(i64, u64)>,
    /// `None` until it has been noted.
    after: Option<State>,
    /// The file that the change has left, until it is found to have no writer.
    watched: Option<Inode>,
    /// As the journal has it.
    other_writers: u32,
    /// It has had some, so what is at its path may not all be the job's.
    has_had_others: bool,
    is_sharing_kept: bool,
    /// The session has what was there when it began.
    has_original: bool,
    author: Author,
}

impl Tracked {
    fn covers(&self, effect: Effect) -> bool {
        effect == Effect::Metadata || self.content != Content::Unchanged || !matches!(self.before, State::File { .. })
    }

    fn watch(&mut self, inode: Option<Inode>) {
        if std::mem::replace(&mut self.watched, inode) != inode {
            self.other_writers = 0;
        }
    }
}

pub struct Versions {
    store: Store,
    journal: Journal,
    keeping: Keeping,
    next_id: u64,
    epoch: u64,
    call: Option<String>,
    /// By the bytes of their paths, which compare faster than components.
    tracked: BTreeMap<OsString, Tracked>,
    /// Those that may still change through a descriptor, or whose result has not been noted.
    unsettled: BTreeSet<OsString>,
    pace: Pace,
    writers: Writers,
    departed: Vec<Departed>,
    /// At the last settling, some file had a writer that may be the job, which is closing it.
    is_in_doubt: bool,
    pub links: Links,
}

fn change_time(found: Option<&Stat>) -> Option<(i64, u64)> {
    found.map(|found| (found.st_ctime, found.st_ctime_nsec))
}

impl Versions {
    pub fn new(store: OwnedFd, host: OwnedFd, keeping: Keeping) -> io::Result<Self> {
        Ok(Self {
            journal: Journal::open(&store)?,
            next_id: u64::from(keeping.broker) << BROKERS_PLACE,
            store: Store::new(store, host)?,
            keeping,
            epoch: 0,
            call: None,
            tracked: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            pace: Pace::default(),
            writers: Writers::default(),
            departed: Vec::new(),
            is_in_doubt: false,
            links: Links::default(),
        })
    }

    pub fn set_keeping(&mut self, keeping: Keeping) {
        self.keeping = keeping;
    }

    pub fn follows(&self, thread: u32) -> bool {
        self.keeping.threads.as_ref().is_none_or(|threads| threads.contains(&thread))
    }

    /// A directory counts as what is in it does.
    fn is_build_output(&self, entry: &Entry, root: &Path) -> bool {
        let inside = (entry.kind() == Some(FileType::Directory)).then(|| entry.path.join("any"));
        self.keeping.build_output.around(inside.as_ref().unwrap_or(&entry.path), root).is_some()
    }

    /// Whether the record of an earlier change in this epoch can stand for this one too.
    fn is_covered(&self, entry: &Entry, effect: Effect) -> bool {
        let Some(earlier) = self.tracked.get(entry.path.as_os_str()) else { return false };
        let is_as_left = match (earlier.watched, &earlier.after) {
            (Some(inode), _) => self.writers.is_at(entry, inode),
            (None, Some(after)) => state_of(entry).is_ok_and(|state| state == *after),
            (None, None) => true,
        };
        let has_others = earlier.has_had_others || earlier.watched.is_some_and(|inode| self.writers.has_others(inode));
        let loses_others_work = has_others && effect == Effect::Replace;
        earlier.epoch == self.epoch && earlier.covers(effect) && is_as_left && !loses_others_work
    }

    /// `None` if the change needs no room.
    pub fn need(&self, entry: &Entry, root: &Path, effect: Effect) -> Option<Need> {
        let found = entry.found?;
        if effect == Effect::Metadata || entry.kind() != Some(FileType::RegularFile) || self.is_covered(entry, effect) {
            return None;
        }
        Some(Need { bytes: found.st_size as u64 + BLOCK, is_expendable: self.is_expendable(entry, root) })
    }

    /// Whether it is build output, or the session has an earlier version.
    pub fn is_expendable(&self, entry: &Entry, root: &Path) -> bool {
        let has_original = self.tracked.get(entry.path.as_os_str()).is_some_and(|earlier| earlier.has_original);
        has_original || self.is_build_output(entry, root)
    }

    /// Keeps the content for the next record.
    pub fn keep(&mut self, entry: &Entry, root: &Path, effect: Effect) -> io::Result<Content> {
        let content = if self.is_build_output(entry, root) { Content::KeptAsBuildOutput } else { Content::Kept };
        let place = content.place(self.next_id).unwrap_or_default();
        // Through another name, the job could still change a file that is kept by a link.
        let is_safe = entry.found.is_some_and(|found| found.st_nlink == 1) || content == Content::KeptAsBuildOutput;
        // What somebody else writes during the copy may not be in it.
        self.watch_content(entry, effect);
        self.store.put(entry, &place, effect == Effect::Replace && is_safe).map(|()| content)
    }

    fn watch_content(&mut self, entry: &Entry, effect: Effect) -> Option<Inode> {
        let found = entry.found.filter(|found| effect != Effect::Replace && kind(found) == FileType::RegularFile)?;
        Some(self.writers.watch(entry, &found, false))
    }

    fn discard_content(&self, content: Content, id: u64) {
        if let Some(place) = content.place(id) {
            self.store.discard(&place);
        }
    }

    /// Records that `entry` is about to change. `content` is what [`Self::keep`] has done, if there was a need.
    pub fn begin(&mut self, entry: &Entry, effect: Effect, content: Content, thread: u32) -> io::Result<()> {
        let key = entry.path.as_os_str();
        if entry.kind() == Some(FileType::Directory) {
            // Changes are taken back in reverse order, so this one must come after those inside the directory.
            self.close(key);
        }
        if !self.is_covered(entry, effect) {
            self.open_record(entry, effect, content, thread)?;
        } else if let Some(tracked) = self.tracked.get(key).filter(|_| effect == Effect::Open) {
            let _ = self.journal.write(&Record::Opened { id: tracked.id });
        }
        let watched = self.watch_content(entry, effect);
        if let Some(tracked) = self.tracked.get_mut(key) {
            tracked.after = None;
            tracked.watch(watched.or(tracked.watched));
        }
        if effect == Effect::Replace {
            self.note_departure(entry);
        }
        self.unsettled.insert(key.to_owned());
        self.pace.note_change();
        Ok(())
    }

    fn open_record(&mut self, entry: &Entry, effect: Effect, content: Content, thread: u32) -> io::Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        let before = state_of(entry)?;
        let earlier = self.tracked.get(entry.path.as_os_str());
        let watched = earlier.and_then(|earlier| earlier.watched).filter(|inode| self.writers.is_at(entry, *inode));
        match earlier {
            Some(replaced) if replaced.watched != watched => self.journal.add(&Record::Unwatched { id: replaced.id }),
            Some(earlier) if watched.is_some() => {
                self.journal.add(&Record::After { id: earlier.id, state: before.clone(), is_open: true });
            }
            _ => {}
        }
        let author = Author { call: self.call.clone(), thread };
        let shared = self.links.shared_inode(entry).filter(|_| matches!(effect, Effect::Open | Effect::Write));
        let path = entry.path.clone();
        let records = [
            Record::Before { id, path, state: before.clone(), content, author: author.clone(), shared },
            Record::Opened { id },
        ];
        if let Err(error) = self.journal.write_together(if effect == Effect::Open { &records } else { &records[..1] }) {
            self.discard_content(content, id);
            return Err(error);
        }
        let tracked = Tracked {
            id,
            epoch: self.epoch,
            content,
            changed_before: change_time(entry.found.as_ref()),
            after: None,
            watched,
            other_writers: 0,
            has_had_others: false,
            is_sharing_kept: false,
            has_original: earlier.is_some_and(|earlier| earlier.has_original)
                || content == Content::Kept
                || before == State::Absent,
            before,
            author,
        };
        self.tracked.insert(entry.path.clone().into(), tracked);
        Ok(())
    }

    /// If the record that [`Self::begin`] has made needs the group and the lists of `entry`: a handle on that, and the file
    /// for them.
    pub fn place_for_sharing(&mut self, entry: &Entry) -> io::Result<Option<(OwnedFd, File)>> {
        let Some(tracked) = self.tracked.get_mut(entry.path.as_os_str()) else { return Ok(None) };
        if std::mem::replace(&mut tracked.is_sharing_kept, true)
            || !matches!(tracked.before, State::File { .. } | State::Directory { .. })
            || tracked.content.place(tracked.id).is_some_and(|place| self.store.has_link(entry, &place))
        {
            return Ok(None);
        }
        let handle = entry.handle()?;
        if Sharing::of(own(&handle).as_ref())? == Sharing::plain() {
            return Ok(None);
        }
        Ok(Some((handle, self.store.create(&place_of_sharing(tracked.id))?)))
    }

    /// The change that [`Self::begin`] recorded has been made.
    pub fn finish(&mut self, entry: &Entry, effect: Effect) {
        let Some(tracked) = self.tracked.get_mut(entry.path.as_os_str()) else { return };
        if effect == Effect::Replace || entry.kind() != Some(FileType::RegularFile) {
            let found = rustix::fs::statat(&entry.directory, entry.name(), AtFlags::SYMLINK_NOFOLLOW).ok();
            let file = found.filter(|found| kind(found) == FileType::RegularFile);
            tracked.watch(file.map(|file| self.writers.watch(entry, &file, effect == Effect::Open)));
            // Nothing is watched but files, and nothing else can change further.
            if file.is_none()
                && found.is_some()
                && let Ok(state) = State::of(found.as_ref(), &entry.directory, entry.name())
            {
                self.unsettled.remove(entry.path.as_os_str());
                tracked.after = Some(state.clone());
                self.journal.add(&Record::After { id: tracked.id, state, is_open: false });
            }
        }
        if let Some(inode) = tracked.watched.filter(|_| effect == Effect::Open) {
            self.writers.note_opening(inode);
        }
    }

    /// The job may have changed this file's permissions.
    pub fn note_mode(&mut self, file: &Stat) {
        self.writers.note_mode(file);
    }

    /// The job has opened this file, which has no name, for writing.
    pub fn note_opening(&mut self, file: &Stat) {
        self.writers.note_opening(Inode::of(file));
    }

    /// The name has been removed, or moved away.
    pub fn note_removal(&mut self, path: &Path) {
        self.unsettled.remove(path.as_os_str());
        if let Some(tracked) = self.tracked.get_mut(path.as_os_str()) {
            tracked.watch(None);
            tracked.after = Some(State::Absent);
            self.journal.add(&Record::Removed { id: tracked.id });
        }
    }

    /// The change that needed this content has failed. A link to a file that is still there would keep nothing.
    pub fn withdraw(&mut self, path: &Path) {
        self.unsettled.remove(path.as_os_str());
        if let Some(tracked) = self.tracked.remove(path.as_os_str()) {
            self.discard_content(tracked.content, tracked.id);
            self.journal.add(&Record::Void { id: tracked.id });
        }
    }

    /// Whether the file at `path` was made, or had its content kept, in this epoch.
    pub fn has_kept(&self, entry: &Entry) -> bool {
        entry.kind() != Some(FileType::Directory) && self.is_covered(entry, Effect::Replace)
    }

    /// Ends the records at and below `path`, which is about to move. Returns the files that are still open.
    pub fn close_below(&mut self, path: &Path) -> Vec<PathBuf> {
        let mut end = path.as_os_str().to_owned();
        // This byte comes after the slash.
        end.push("0");
        let range = self.tracked.range(path.as_os_str().to_owned()..end);
        let keys: Vec<_> = range.map(|(key, _)| key).filter(|key| Path::new(key).starts_with(path)).cloned().collect();
        let mut open = Vec::new();
        for key in keys {
            if self.close(&key) {
                open.push(PathBuf::from(key));
            }
        }
        open
    }

    /// Returns whether the file is still open.
    fn close(&mut self, key: &OsStr) -> bool {
        let is_open = self.unsettled.remove(key) && self.settle_one(key);
        if let Some(entry) = is_open.then(|| Entry::at(key.into()).ok()).flatten() {
            self.note_departure(&entry);
        }
        if let Some(tracked) = self.tracked.remove(key).filter(|_| is_open) {
            self.journal.add(&Record::Unwatched { id: tracked.id });
        }
        is_open
    }

    /// Records that `source` is about to move, and returns the record's id.
    pub fn begin_move(
        &mut self,
        source: &Entry,
        to: &Path,
        is_exchange: bool,
        is_open: bool,
        thread: u32,
    ) -> io::Result<u64> {
        // A file with another name can change through that.
        let is_at_rest = !is_open && source.found.is_some_and(|found| found.st_nlink == 1);
        let file =
            if is_at_rest && source.kind() == Some(FileType::RegularFile) { state_of(source).ok() } else { None };
        let author = Author { call: self.call.clone(), thread };
        let id = self.next_id;
        self.next_id += 1;
        let moved = Record::Moved { id, from: source.path.clone(), to: to.into(), is_exchange, file, author };
        self.journal.write(&moved).map(|()| id)
    }

    pub fn withdraw_move(&mut self, id: u64) {
        self.journal.add(&Record::Void { id });
        // If the disk is full, the record waits for the next write.
        let _ = self.journal.flush();
    }

    /// Has each file kept anew from now on. Returns those that are still open, with the threads that opened them.
    pub fn begin_epoch(&mut self) -> Vec<(PathBuf, u32)> {
        self.settle();
        self.epoch += 1;
        let mut open = Vec::new();
        for key in &self.unsettled {
            let Some(tracked) = self.tracked.get_mut(key) else { continue };
            // What was kept of an idle file is still its latest version.
            if tracked.after.as_ref() == Some(&tracked.before) {
                tracked.epoch = self.epoch;
            } else {
                open.push((PathBuf::from(key), tracked.author.thread));
            }
        }
        open
    }

    pub fn set_call(&mut self, call: Option<String>) {
        self.call = call;
    }
}

fn state_of(entry: &Entry) -> io::Result<State> {
    State::of(entry.found.as_ref(), &entry.directory, entry.name())
}
