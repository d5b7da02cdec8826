//! Reads a journal into the steps that a session took.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::store::{BLOCK, Store};
use crate::sandbox::broker::journal::{Author, BROKERS_PLACE, Content, JOURNAL, Record, State};

#[derive(Clone, Debug)]
pub struct Step {
    pub id: u64,
    pub author: Author,
    pub action: Action,
    /// Something else had the file open for writing too.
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
        let mut log = Self::default();
        let mut void = HashSet::new();
        let mut contested = HashSet::new();
        // The place in `steps` of each change that is still the latest to its path.
        let mut latest: HashMap<PathBuf, usize> = HashMap::new();
        let mut open: HashMap<u64, usize> = HashMap::new();
        // For each change, its latest result and the number of that line.
        let mut last_noted = HashMap::new();
        for (number, line) in BufReader::new(journal).split(b'\n').enumerate() {
            // A full disk may have cut a line short. Its change was not made.
            let Ok(record) = serde_json::from_slice(&line?) else { continue };
            match record {
                Record::Before { id, path, state, content, author, shared } => {
                    if let Some(earlier) = latest.insert(path.clone(), log.steps.len()) {
                        // Another broker may note its result only after this change has been made.
                        open.remove(&log.steps[earlier].id);
                        if let Action::Changed { after, .. } = &mut log.steps[earlier].action {
                            after.get_or_insert_with(|| state.clone());
                        }
                    }
                    open.insert(id, log.steps.len());
                    log.steps.push(Step {
                        id,
                        author,
                        action: Action::Changed { path, before: state, after: None, content, shared },
                        is_contested: false,
                    });
                }
                Record::After { id, state } => {
                    last_noted.insert(id, (number, state.clone()));
                    if let Some(Action::Changed { after, .. }) =
                        open.get(&id).map(|place| &mut log.steps[*place].action)
                    {
                        *after = Some(state);
                    }
                }
                Record::Moved { id, from, to, is_exchange, file, author } => {
                    log.steps.push(Step {
                        id,
                        author,
                        action: Action::Moved { from, to, is_exchange, file },
                        is_contested: false,
                    });
                }
                Record::Contested { id } => drop(contested.insert(id)),
                Record::Void { id } => drop(void.insert(id)),
                Record::TookBack { session, id } if session == store.about.session => drop(void.insert(id)),
                Record::TookBack { session, id } => log.took_back.push((session, id)),
                Record::Rewriting { session, id } => log.rewriting.push((session, id)),
                Record::Renewed { state, was } => log.renewed.push((state, was)),
            }
        }
        if !contested.is_empty() {
            for step in &mut log.steps {
                step.is_contested = contested.contains(&step.id);
            }
            log.join_own_writers(&last_noted);
        }
        log.steps.retain(|step| !void.contains(&step.id) && !step.came_to_nothing());
        Ok(log)
    }

    /// To one sandbox's broker, another sandbox of the session is an outside writer. Their steps make one history.
    fn join_own_writers(&mut self, last_noted: &HashMap<u64, (usize, State)>) {
        let mut by_path: HashMap<PathBuf, Vec<&mut Step>> = HashMap::new();
        for step in self.steps.iter_mut().filter(|step| matches!(step.action, Action::Changed { .. })) {
            by_path.entry(step.path().into()).or_default().push(step);
        }
        for steps in by_path.into_values() {
            let is_shared = steps.iter().any(|step| step.id >> BROKERS_PLACE != steps[0].id >> BROKERS_PLACE);
            if !is_shared || !steps.iter().any(|step| step.is_contested) {
                continue;
            }
            let results = steps.iter().filter_map(|step| last_noted.get(&step.id));
            let mut next_state = results.max_by_key(|(number, _)| number).map(|(_, state)| state.clone());
            for step in steps.into_iter().rev() {
                step.is_contested = false;
                if let Action::Changed { before, after, .. } = &mut step.action {
                    *after = next_state.replace(before.clone()).or(after.take());
                }
            }
        }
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
        let mut bytes = 0;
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
