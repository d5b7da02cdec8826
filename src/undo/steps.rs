//! Reads a journal into the steps that a session took.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::store::{BLOCK, Store};
use super::watches::Watches;
use crate::sandbox::broker::journal::{Author, Content, JOURNAL, Record, State};

#[derive(Clone, Debug)]
pub struct Step {
    pub id: u64,
    pub author: Author,
    pub action: Action,
    /// Something else wrote the file before the result was noted.
    pub is_contested: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// `after` is `None` if the broker was killed before it could note that.
    Changed {
        path: PathBuf,
        before: State,
        after: Option<State>,
        content: Content,
        /// The inode of a file with other names, which was written in place.
        shared: Option<u64>,
    },
    Moved {
        from: PathBuf,
        to: PathBuf,
        is_exchange: bool,
        file: Option<State>,
    },
}

impl Step {
    pub fn path(&self) -> &Path {
        match &self.action {
            Action::Changed { path, .. } | Action::Moved { to: path, .. } => path,
        }
    }

    fn has_result(&self) -> bool {
        !matches!(self.action, Action::Changed { after: None, .. })
    }

    fn set_result(&mut self, state: State) {
        if let Action::Changed { after, .. } = &mut self.action {
            *after = Some(state);
        }
    }

    fn came_to_nothing(&self) -> bool {
        match &self.action {
            // A file may have been written and given its old time again.
            Action::Changed { before, after, content, .. } => {
                after.as_ref() == Some(before) && *content == Content::Unchanged
            }
            Action::Moved { .. } => false,
        }
    }
}

#[derive(Default)]
pub struct Log {
    pub steps: Vec<Step>,
    journal_bytes: u64,
    /// For each path, the places in `steps` of those that change it or move it away.
    places: OnceCell<HashMap<PathBuf, Vec<usize>>>,
    /// The steps that it took back, of other sessions, and the new states that it gave files.
    took_back: Vec<(String, u64)>,
    renewed: Vec<(State, State)>,
    /// Those that it began to take back in place.
    rewriting: Vec<(String, u64)>,
}

impl Log {
    /// Reads from the offset `start`. What the session itself has taken back is left out.
    pub fn read(store: &Store, start: u64) -> io::Result<Self> {
        let mut journal = File::open(store.path.join(JOURNAL))?;
        journal.seek(SeekFrom::Start(start))?;
        let mut reading = Reading::default();
        reading.log.journal_bytes = journal.metadata()?.len();
        for line in BufReader::new(journal).split(b'\n') {
            // A full disk may have cut a line short. Its change was not made.
            if let Ok(record) = serde_json::from_slice(&line?) {
                reading.add(record, &store.about.session);
            }
        }
        let Reading { mut log, void, contested, .. } = reading;
        log.steps.retain(|step| !void.contains(&step.id) && !step.came_to_nothing());
        for step in &mut log.steps {
            step.is_contested = contested.contains(&step.id);
        }
        Ok(log)
    }

    /// The places of the steps, from `start` on, that change `path` or move it away.
    pub fn places_of(&self, path: &Path, start: usize) -> &[usize] {
        let all = self.places.get_or_init(|| {
            let mut all: HashMap<_, Vec<_>> = HashMap::new();
            for (place, step) in self.steps.iter().enumerate() {
                let (Action::Changed { path, .. } | Action::Moved { from: path, .. }) = &step.action;
                all.entry(path.clone()).or_default().push(place);
            }
            all
        });
        let places = all.get(path).map_or(&[][..], Vec::as_slice);
        &places[places.partition_point(|place| *place < start)..]
    }

    pub fn kept_bytes(&self) -> u64 {
        let mut bytes = self.journal_bytes;
        for step in &self.steps {
            if let Action::Changed {
                before: State::File { size, .. },
                content: Content::Kept | Content::KeptAsBuildOutput,
                ..
            } = step.action
            {
                bytes += size + BLOCK;
            }
        }
        bytes
    }
}

/// A log, as far as its journal has been read.
#[derive(Default)]
struct Reading {
    log: Log,
    void: HashSet<u64>,
    contested: HashSet<u64>,
    histories: Vec<History>,
    /// The place in `histories` of each path.
    paths: HashMap<PathBuf, usize>,
    /// The places of each change, in the log's steps and in `histories`.
    changes: HashMap<u64, (usize, usize)>,
}

/// How things stand at one path.
#[derive(Default)]
struct History {
    /// The place of the latest change, unless its file has been moved away.
    latest: Option<usize>,
    watches: Watches,
}

impl Reading {
    fn add(&mut self, record: Record, own_session: &str) {
        if let Record::Void { id } = record {
            self.void.insert(id);
        }
        match record {
            Record::Before { id, path, state, content, author, shared } => {
                let history = self.end_latest(&path, &state);
                self.histories[history].latest = Some(self.log.steps.len());
                self.histories[history].watches.join(id);
                self.changes.insert(id, (self.log.steps.len(), history));
                let action = Action::Changed { path, before: state, after: None, content, shared };
                self.log.steps.push(Step { id, author, action, is_contested: false });
            }
            Record::Moved { id, from, to, is_exchange, file, author } => {
                if let Some(state) = &file {
                    self.end_latest(&from, state);
                }
                let action = Action::Moved { from, to, is_exchange, file };
                self.log.steps.push(Step { id, author, action, is_contested: false });
            }
            Record::After { id, .. }
            | Record::Removed { id }
            | Record::Opened { id }
            | Record::OtherWriters { id, .. }
            | Record::OtherMode { id }
            | Record::Unwatched { id }
            | Record::Void { id } => self.add_to_change(id, record),
            Record::TookBack { session, id } if session == own_session => drop(self.void.insert(id)),
            Record::TookBack { session, id } => self.log.took_back.push((session, id)),
            Record::Rewriting { session, id } => self.log.rewriting.push((session, id)),
            Record::Renewed { state, was } => self.log.renewed.push((state, was)),
        }
    }

    fn add_to_change(&mut self, id: u64, record: Record) {
        let Some(&(place, history)) = self.changes.get(&id) else { return };
        let History { latest, watches } = &mut self.histories[history];
        let steps = &mut self.log.steps;
        match record {
            Record::After { state, is_open, .. } => {
                // The writes of two sandboxes to one file make one history, whichever of their brokers looks last.
                let is_shared = matches!(state, State::File { .. }) && watches.has(id);
                if let Some(latest) = latest.filter(|latest| is_shared || *latest == place) {
                    steps[latest].set_result(state);
                }
                if is_open { watches.join(id) } else { watches.end(id) }
            }
            Record::Opened { .. } => watches.note_opening(id),
            Record::OtherWriters { count, .. } => self.contested.extend(watches.contested_by(id, count)),
            // Another sandbox's change would have a record.
            Record::OtherMode { .. } => self.contested.extend((*latest == Some(place)).then_some(id)),
            Record::Removed { .. } => {
                steps[place].set_result(State::Absent);
                watches.end(id);
            }
            // Somebody else replaced the file before anything was known of the job's version.
            Record::Unwatched { .. } if !steps[place].has_result() => {
                self.contested.insert(id);
                watches.end(id);
            }
            _ => watches.end(id),
        }
    }

    /// The next step finds `state` at `path`. While a broker watches the file, that is the work of the latest. Returns the
    /// place of the path's history.
    fn end_latest(&mut self, path: &Path, state: &State) -> usize {
        let place = *self.paths.entry(path.into()).or_insert(self.histories.len());
        if place == self.histories.len() {
            self.histories.push(History::default());
        }
        let History { latest, watches } = &mut self.histories[place];
        if let Some(latest) = latest.take().map(|latest| &mut self.log.steps[latest])
            && !(latest.has_result() && watches.is_empty())
        {
            latest.set_result(state.clone());
        }
        place
    }
}

/// What earlier runs of `corral undo` have done.
#[derive(Clone, Default)]
pub struct Memory {
    /// The steps of one session that are taken back already.
    pub taken_back: HashSet<u64>,
    /// Those whose file an interruption has left half written.
    pub half_written: HashSet<u64>,
    renewed: HashMap<State, State>,
}

impl Memory {
    /// `stores` are oldest first.
    pub fn of(stores: &[Store], session: &str) -> io::Result<Self> {
        let mut memory = Self::default();
        let mut reversed = HashSet::new();
        let mut renewed = Vec::new();
        for store in stores.iter().rev() {
            let Some(undone) = &store.about.undoes else { continue };
            let log = Log::read(store, 0)?;
            renewed.push(log.renewed);
            let unfinished = log.rewriting.iter().filter(|step| step.0 == session && !log.took_back.contains(step));
            memory.half_written.extend(unfinished.map(|(_, id)| *id));
            if !reversed.contains(&store.about.session) {
                reversed.insert(undone.clone());
                memory.taken_back.extend(log.took_back.into_iter().filter(|(of, _)| of == session).map(|(_, id)| id));
            }
        }
        for (state, was) in renewed.into_iter().rev().flatten() {
            memory.note_renewal(state, &was);
        }
        Ok(memory)
    }

    pub fn note_renewal(&mut self, state: State, was: &State) {
        let first = self.first_state(was).clone();
        self.renewed.insert(state, first);
    }

    fn first_state<'a>(&'a self, state: &'a State) -> &'a State {
        self.renewed.get(state).unwrap_or(state)
    }

    /// Whether these are one version of a file.
    pub fn is_same(&self, one: &State, other: &State) -> bool {
        self.first_state(one) == self.first_state(other)
    }
}
