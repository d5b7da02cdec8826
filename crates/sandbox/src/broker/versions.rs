//! Keeps each file's old version before a call first changes it, and notes in the journal what the call has left.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::journal::{Author, BROKERS_PLACE, Content, Journal, Record, State, place_of_result};
use super::protocol::Keeping;
use super::resolve::Entry;
use super::writers::{Closings, Writers};
use crate::{access, sys};

/// How many paths are remembered. Forgetting them costs only a second copy.
const MOST_TRACKED: usize = 200_000;
const CLOSING_PATIENCE: Duration = Duration::from_millis(100);
/// What a kept file takes besides its content.
const BLOCK: u64 = 4096;

/// What a change does to a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It leaves the content as it is.
    Metadata,
    /// It opens the file for writing.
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
    /// The inode that `after` is of.
    inode: Option<u64>,
    may_be_open: bool,
    writers: Writers,
    /// The journal says that it has had another writer.
    is_contested: bool,
    /// The session has what was there when it began.
    has_original: bool,
    author: Author,
}

impl Tracked {
    fn covers(&self, effect: Effect) -> bool {
        effect == Effect::Metadata || self.content != Content::Unchanged || !matches!(self.before, State::File { .. })
    }
}

pub struct Versions {
    store: OwnedFd,
    store_device: u64,
    /// The host's own root. A link to the store can be made only through the mount that the store is on.
    host: OwnedFd,
    journal: Journal,
    keeping: Keeping,
    next_id: u64,
    epoch: u64,
    call: Option<String>,
    /// By the bytes of their paths, which compare faster than components.
    tracked: BTreeMap<OsString, Tracked>,
    /// Those that may still change through a descriptor, or whose result has not been noted.
    unsettled: BTreeSet<OsString>,
    /// Set by each change.
    pub has_changed: bool,
    pub closings: Closings,
    /// By inode: the first name of each file to which the job has given another.
    first_names: HashMap<u64, PathBuf>,
    /// The inodes that had one name until the job linked them.
    linked: HashSet<u64>,
    /// By inode: the name under which the job's writes to any other file with several names are recorded.
    shared_names: HashMap<u64, PathBuf>,
}

fn change_time(found: Option<&Stat>) -> Option<(i64, u64)> {
    found.map(|found| (found.st_ctime, found.st_ctime_nsec))
}

impl Versions {
    pub fn new(store: OwnedFd, host: OwnedFd, keeping: Keeping) -> io::Result<Self> {
        Ok(Self {
            journal: Journal::open(&store)?,
            next_id: u64::from(keeping.broker) << BROKERS_PLACE,
            store_device: rustix::fs::fstat(&store)?.st_dev,
            store,
            host,
            keeping,
            epoch: 0,
            call: None,
            tracked: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            has_changed: false,
            closings: Closings::default(),
            first_names: HashMap::new(),
            linked: HashSet::new(),
            shared_names: HashMap::new(),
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
        let is_as_left = |after: &State| earlier.may_be_open || state_of(entry).is_ok_and(|state| state == *after);
        earlier.epoch == self.epoch && earlier.covers(effect) && earlier.after.as_ref().is_none_or(is_as_left)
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
        if !(effect == Effect::Replace && is_safe && self.link(entry, &place)) {
            self.copy(entry, &place).inspect_err(|_| self.discard(&place))?;
        }
        Ok(content)
    }

    fn link(&self, entry: &Entry, place: &Path) -> bool {
        let on_host = entry.path.strip_prefix("/").unwrap_or(&entry.path);
        if entry.found.is_none_or(|found| found.st_dev != self.store_device)
            || rustix::fs::linkat(&self.host, on_host, &self.store, place, AtFlags::empty()).is_err()
        {
            return false;
        }
        // After a race, the host has another file at that path.
        let identity = |found: Stat| (found.st_dev, found.st_ino);
        let linked = rustix::fs::statat(&self.store, place, AtFlags::SYMLINK_NOFOLLOW).ok();
        let is_same = linked.map(identity) == entry.found.map(identity);
        if !is_same {
            self.discard(place);
        }
        is_same
    }

    fn copy(&self, entry: &Entry, place: &Path) -> io::Result<()> {
        let mut source = File::from(entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(rustix::fs::openat(&self.store, place, flags, Mode::RUSR | Mode::WUSR)?);
        io::copy(&mut source, &mut copy)?;
        // If the list names other users, this fails. The list of the file that is replaced is then used.
        let _ = access::copy_acl(&source, &copy);
        Ok(rustix::fs::fchmod(
            &copy,
            Mode::RUSR | Mode::from_raw_mode(entry.found.map_or(0, |found| found.st_mode & 0o777)),
        )?)
    }

    fn discard(&self, place: &Path) {
        let _ = rustix::fs::unlinkat(&self.store, place, AtFlags::empty());
    }

    fn discard_content(&self, content: Content, id: u64) {
        if let Some(place) = content.place(id) {
            self.discard(&place);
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
            let author = Author { call: self.call.clone(), thread };
            let shared = if effect == Effect::Write { self.shared_inode(entry) } else { None };
            self.open_record(entry, content, author, shared)?;
        }
        if let Some(tracked) = self.tracked.get_mut(key) {
            tracked.after = None;
            tracked.may_be_open |= effect == Effect::Write;
            if effect == Effect::Replace {
                self.closings.forget(&std::mem::take(&mut tracked.writers));
            }
        }
        self.unsettled.insert(key.to_owned());
        self.has_changed = true;
        Ok(())
    }

    fn open_record(&mut self, entry: &Entry, content: Content, author: Author, shared: Option<u64>) -> io::Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        let before = state_of(entry)?;
        // The job may have gone on writing since the last look.
        if let Some(earlier) = self.tracked.get(entry.path.as_os_str()).filter(|earlier| earlier.may_be_open) {
            self.journal.add(&Record::After { id: earlier.id, state: before.clone() });
        }
        let record = Record::Before {
            id,
            path: entry.path.clone(),
            state: before.clone(),
            content,
            author: author.clone(),
            shared,
        };
        if let Err(error) = self.journal.write(&record) {
            self.discard_content(content, id);
            return Err(error);
        }
        let earlier = self.tracked.get(entry.path.as_os_str());
        let tracked = Tracked {
            id,
            epoch: self.epoch,
            content,
            changed_before: change_time(entry.found.as_ref()),
            after: None,
            inode: None,
            may_be_open: earlier.is_some_and(|earlier| earlier.may_be_open),
            writers: earlier.map(|earlier| earlier.writers).unwrap_or_default(),
            is_contested: false,
            has_original: earlier.is_some_and(|earlier| earlier.has_original)
                || content == Content::Kept
                || before == State::Absent,
            before,
            author,
        };
        self.tracked.insert(entry.path.clone().into(), tracked);
        Ok(())
    }

    /// The job is about to open `entry` for writing, which has a record. `was_open` is whether it may have had it open.
    pub fn note_opening(&mut self, entry: &Entry, was_open: bool) {
        let Some(tracked) = self.tracked.get_mut(entry.path.as_os_str()) else { return };
        if was_open {
            return tracked.writers.note_opening();
        }
        let has_writer = with_one_name(entry) && open_to_look(entry).and_then(sys::has_writer) == Some(true);
        tracked.writers = Writers::first(entry.found.filter(|_| has_writer));
        if entry.found.is_some() && !with_one_name(entry) {
            tracked.writers.stop_counting();
        }
    }

    pub fn stop_counting_writers(&mut self, path: &Path) {
        if let Some(tracked) = self.tracked.get_mut(path.as_os_str()) {
            tracked.writers.stop_counting();
        }
    }

    /// The name has been removed, or moved away.
    pub fn note_removal(&mut self, path: &Path) {
        self.unsettled.remove(path.as_os_str());
        if let Some(tracked) = self.tracked.get_mut(path.as_os_str()) {
            tracked.may_be_open = false;
            tracked.after = Some(State::Absent);
            self.journal.add(&Record::After { id: tracked.id, state: State::Absent });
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

    pub fn note_link(&mut self, source: &Entry) {
        self.stop_counting_writers(&source.path);
        self.linked.extend(source.found.filter(|found| found.st_nlink == 1).map(|found| found.st_ino));
        if let Some(found) = source.found
            && !self.has_kept(source)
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
    fn shared_inode(&self, entry: &Entry) -> Option<u64> {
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

    /// Whether the job may hold the file open for writing.
    pub fn may_be_open(&self, path: &Path) -> bool {
        self.tracked.get(path.as_os_str()).is_some_and(|tracked| tracked.may_be_open)
    }

    pub fn set_may_be_open(&mut self, path: &Path) {
        if let Some(tracked) = self.tracked.get_mut(path.as_os_str()) {
            tracked.may_be_open = true;
        }
    }

    pub fn note_all_closed(&mut self) {
        let deadline = Instant::now() + CLOSING_PATIENCE;
        for (path, tracked) in &mut self.tracked {
            // The job's last processes close their files only after they have ended, and those closings count too.
            let has_writer = || Entry::at(path.into()).ok().as_ref().and_then(open_to_look).and_then(sys::has_writer);
            while tracked.may_be_open
                && tracked.writers.is_in_doubt()
                && has_writer() == Some(true)
                && Instant::now() < deadline
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            tracked.may_be_open = false;
        }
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
        self.tracked.remove(key);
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

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Notes what the changes so far have left. Whatever differs from that later is somebody else's work.
    pub fn settle(&mut self) {
        self.closings.count();
        for key in std::mem::take(&mut self.unsettled) {
            if self.settle_one(&key) {
                self.unsettled.insert(key);
            }
        }
        let _ = self.journal.flush();
        if self.tracked.len() > MOST_TRACKED {
            self.tracked.retain(|key, _| self.unsettled.contains(key));
        }
    }

    /// `tree` is about to be covered, after which its files would seem to be gone.
    pub fn let_go_of(&mut self, tree: &Path) {
        self.settle();
        self.unsettled.retain(|key| !Path::new(key).starts_with(tree));
        self.tracked.retain(|key, _| !Path::new(key).starts_with(tree));
    }

    /// Returns whether the file is still open for writing.
    fn settle_one(&mut self, key: &OsStr) -> bool {
        let Some(tracked) = self.tracked.get_mut(key) else { return false };
        let mut entry = Entry::at(key.into());
        let inode = entry.as_ref().ok().and_then(|entry| entry.found).map(|found| found.st_ino);
        if std::mem::replace(&mut tracked.inode, inode) != inode && tracked.after.is_some() {
            // Somebody else has replaced or removed the file that the job has open, as an editor does.
            tracked.may_be_open = false;
            self.closings.forget(&std::mem::take(&mut tracked.writers));
            return false;
        }
        let mut written = None;
        if tracked.may_be_open {
            let file = entry.as_ref().ok().and_then(open_to_look);
            let has_writer = file.as_ref().map_or(Some(false), sys::has_writer);
            tracked.may_be_open = has_writer != Some(false);
            // The last writer may have gone only just now.
            if let (Ok(entry), Some(file)) = (&mut entry, &file) {
                entry.found = rustix::fs::fstat(file).ok();
            }
            written = file.filter(|_| has_writer == Some(true) && entry.as_ref().is_ok_and(with_one_name));
        }
        tracked.writers.look(&mut self.closings, written.as_ref());
        if tracked.writers.has_other && !std::mem::replace(&mut tracked.is_contested, true) {
            self.journal.add(&Record::Contested { id: tracked.id });
        }
        if !tracked.may_be_open {
            self.closings.forget(&std::mem::take(&mut tracked.writers));
        }
        let state = match &entry {
            Ok(entry) => state_of(entry).unwrap_or_default(),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => State::Absent,
            Err(_) => return false,
        };
        let found = entry.as_ref().ok().and_then(|entry| entry.found.as_ref());
        let is_untouched = state == tracked.before && change_time(found) == tracked.changed_before;
        if is_untouched && !tracked.may_be_open && state != State::Absent {
            self.withdraw(key.as_ref());
            return false;
        }
        let id = tracked.id;
        let may_be_open = tracked.may_be_open;
        if tracked.after.replace(state.clone()).as_ref() != Some(&state) {
            self.journal.add(&Record::After { id, state });
            if let Ok(entry) = &entry
                && entry.name() == "index"
                && entry.path.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"))
            {
                let place = place_of_result(id);
                self.discard(&place);
                // Without it, git's refreshing of the index counts as the user's change.
                let _ = self.link(entry, &place) || self.copy(entry, &place).is_ok();
            }
        }
        may_be_open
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

fn open_to_look(entry: &Entry) -> Option<OwnedFd> {
    let is_file = entry.kind() == Some(FileType::RegularFile);
    is_file.then(|| entry.open(OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty()).ok())?
}

/// Writers are counted by name.
fn with_one_name(entry: &Entry) -> bool {
    entry.found.is_some_and(|found| found.st_nlink == 1)
}
