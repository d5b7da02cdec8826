//! Works out what taking steps back would do, by playing them in reverse over what is there now.
//!
//! A step is taken back only where its path is as the step left it. Anything else is the user's later work.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::repositories::{self, git_dir_of, is_same_index, objects_around};
use super::steps::{Action, Memory, Step};
use super::store::Store;
use super::tree::Tree;
use crate::git;
use crate::sandbox::broker::journal::{Content, JOURNAL, State, place_of_result};

/// Why a path stays as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    ChangedSince,
    NotKept,
    /// Its directory may not be searched, so nothing is known of it.
    OutOfReach,
    /// Nothing tells its writes from the job's.
    OtherWriter,
    /// The job wrote it and then replaced it, so that nothing leads to the file which it wrote.
    OtherNames,
    /// For a git directory, whose files only make sense together.
    RepositoryMovedOn,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ChangedSince => "it has changed since",
            Self::NotKept => "its old version was not kept",
            Self::OutOfReach => "its directory is closed; undo again once that is open",
            Self::OtherWriter => "something else was writing to it too",
            Self::OtherNames => "its other hard links keep the job's version",
            Self::RepositoryMovedOn => "its branches or its index have changed since",
        })
    }
}

pub enum Operation {
    /// `content` is the old version of a file, unless only its mode or time goes back.
    Put {
        path: PathBuf,
        expected: State,
        state: State,
        content: Option<PathBuf>,
        /// The inode that is to get it, for the sake of its other names.
        shared: Option<u64>,
    },
    Move {
        from: PathBuf,
        to: PathBuf,
        is_exchange: bool,
    },
}

pub struct Plan {
    /// Each with the id of the step that it takes back.
    pub(super) operations: Vec<(u64, Operation)>,
    pub(super) memory: Memory,
    pub obstacles: BTreeMap<PathBuf, Obstacle>,
    /// Where the old versions are of the files that had another writer.
    pub old_versions: BTreeMap<PathBuf, PathBuf>,
}

/// What a path will be once the operations so far have been made.
#[derive(Clone, Default)]
struct Node {
    /// `None` if it is what is at `origin` now.
    state: Option<State>,
    /// The version that the journal has at this point, if that could not be put there.
    lost: Option<State>,
    /// Where it, and what is in it, is now.
    origin: Option<PathBuf>,
    /// The old version that it will hold.
    content: Option<PathBuf>,
}

struct Planner<'a> {
    store: &'a Store,
    tree: &'a Tree,
    nodes: BTreeMap<PathBuf, Node>,
    plan: Plan,
}

impl Plan {
    pub(super) fn make(store: &Store, steps: &[Step], tree: &Tree, memory: Memory) -> Self {
        let made: BTreeSet<_> = steps
            .iter()
            .filter(|step| matches!(step.action, Action::Changed { before: State::Absent, .. }))
            .map(Step::path)
            .collect();
        let mut steps: Vec<_> = steps.iter().filter(|step| !memory.taken_back.contains(&step.id)).collect();
        // A later commit of the user's may need the same objects, and git collects those that nothing needs.
        steps.retain(|step| {
            !made.contains(step.path()) || objects_around(step.path()).is_none_or(|objects| made.contains(objects))
        });
        let plan = Planner::run(store, &steps, tree, memory.clone());
        let is_state = |path: &&PathBuf| {
            let is_old_configuration = path.ends_with(".git/config") && !made.contains(path.as_path());
            !is_old_configuration
                && !["ORIG_HEAD", "FETCH_HEAD", "COMMIT_EDITMSG"].iter().any(|name| path.ends_with(name))
        };
        let conflicts = plan.obstacles.keys().filter(is_state).filter(|path| objects_around(path).is_none());
        let mut moved_on: BTreeSet<_> = conflicts.filter_map(|path| git_dir_of(path)).map(Path::to_owned).collect();
        moved_on.extend(repositories::with_branches_taken_up(&plan.files_and_times()));
        if moved_on.is_empty() {
            return plan;
        }
        steps.retain(|step| !moved_on.iter().any(|git_dir| step.path().starts_with(git_dir)));
        let mut plan = Planner::run(store, &steps, tree, memory);
        plan.obstacles.extend(moved_on.into_iter().map(|git_dir| (git_dir, Obstacle::RepositoryMovedOn)));
        plan
    }

    /// The files that are to be replaced or removed, each with its present time.
    fn files_and_times(&self) -> BTreeMap<&Path, (i64, i64)> {
        let mut files = BTreeMap::new();
        for (_, operation) in &self.operations {
            if let Operation::Put { path, expected: State::File { modified, .. }, .. } = operation {
                files.entry(path.as_path()).or_insert(*modified);
            }
        }
        files
    }

    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// What will happen to each path, as a verb, with where it comes from if it moves. Directories are left out unless
    /// nothing else happens in them.
    pub fn summary(&self) -> Vec<(&'static str, PathBuf, Option<&Path>)> {
        let mut ends: BTreeMap<PathBuf, (&State, &State)> = BTreeMap::new();
        let mut summary = Vec::new();
        for (_, operation) in &self.operations {
            match operation {
                Operation::Put { path, expected, state, .. } => {
                    ends.entry(path.clone()).or_insert((expected, state)).1 = state
                }
                Operation::Move { from, to, .. } => {
                    // Each path is listed where it ends up, so what is brought back needs no move.
                    let is_brought_back = ends.get(from).is_some_and(|(now, _)| **now == State::Absent);
                    if !is_brought_back {
                        summary.push(("move", to.clone(), Some(from.as_path())));
                    }
                    for (below, (now, then)) in remove_below(&mut ends, from) {
                        ends.entry(to.iter().chain(&below).collect()).or_insert((now, then)).1 = then;
                    }
                }
            }
        }
        ends.retain(|_, (now, then)| now != then || matches!(now, State::File { .. }));
        let mut paths = ends.iter().peekable();
        while let Some((path, (_, then))) = paths.next() {
            if !paths.peek().is_some_and(|(next, _)| next.starts_with(path)) {
                summary.push((if **then == State::Absent { "remove" } else { "restore" }, path.clone(), None));
            }
        }
        summary
    }
}

impl<'a> Planner<'a> {
    fn run(store: &'a Store, steps: &[&Step], tree: &'a Tree, memory: Memory) -> Plan {
        let plan = Plan { operations: Vec::new(), memory, obstacles: BTreeMap::new(), old_versions: BTreeMap::new() };
        let mut planner = Self { store, tree, nodes: BTreeMap::new(), plan };
        for step in steps.iter().rev() {
            match &step.action {
                Action::Changed { path, before, after, content, .. } if step.is_contested => {
                    if after.as_ref() != Some(before) {
                        planner.plan.obstacles.insert(path.clone(), Obstacle::OtherWriter);
                        let kept = content.place(step.id).map(|place| store.path.join(place));
                        planner.plan.old_versions.extend(kept.map(|kept| (path.clone(), kept)));
                    }
                }
                Action::Changed { path, before, after, content, shared } => {
                    planner.change(step.id, path, before, after.as_ref(), *content, *shared)
                }
                Action::Moved { from, to, is_exchange, file } => {
                    planner.move_back(step.id, from, to, *is_exchange, file.as_ref())
                }
            }
        }
        planner.plan
    }

    fn node(&self, path: &Path) -> Node {
        for above in path.ancestors() {
            match self.nodes.get(above) {
                Some(node) if above == path => return node.clone(),
                Some(Node { origin: Some(origin), .. }) => {
                    return Node {
                        origin: Some(origin.join(path.strip_prefix(above).unwrap_or(path))),
                        ..Node::default()
                    };
                }
                Some(_) => return Node { state: Some(State::Absent), ..Node::default() },
                None => {}
            }
        }
        Node { origin: Some(path.to_owned()), ..Node::default() }
    }

    fn state(&self, node: &Node) -> Option<State> {
        node.state.clone().or_else(|| self.tree.state(node.origin.as_ref()?))
    }

    fn is_as_left(
        &self,
        id: u64,
        path: &Path,
        node: &Node,
        now: &State,
        before: &State,
        after: Option<&State>,
    ) -> bool {
        match (now, after) {
            (State::Directory { .. }, Some(State::Directory { .. })) if !matches!(before, State::Directory { .. }) => {
                true
            }
            (_, Some(after)) => self.plan.memory.is_same(now, after) || self.is_refreshed_index(id, path, node),
            // The broker was killed. It had written to the journal until about then.
            (State::File { modified, .. }, None) => {
                let written = self.store.path.join(JOURNAL).metadata().and_then(|journal| journal.modified()).ok();
                written
                    .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
                    .is_some_and(|time| modified.0 <= time.as_secs() as i64 + 1)
            }
            (_, None) => true,
        }
    }

    fn is_refreshed_index(&self, id: u64, path: &Path, node: &Node) -> bool {
        let Some(result) = git::read_index(&self.store.path.join(place_of_result(id))) else { return false };
        let now = node.content.as_ref().or(node.origin.as_ref()).and_then(|file| git::read_index(file));
        git_dir_of(path).is_some_and(|git_dir| is_same_index(Some(result), now, git_dir))
    }

    fn change(
        &mut self,
        id: u64,
        path: &Path,
        before: &State,
        after: Option<&State>,
        content: Content,
        shared: Option<u64>,
    ) {
        let node = self.node(path);
        let Some(actual) = self.state(&node) else {
            let is_closed = node.origin.is_some_and(|origin| self.tree.is_closed(&origin));
            self.plan
                .obstacles
                .insert(path.to_owned(), if is_closed { Obstacle::OutOfReach } else { Obstacle::ChangedSince });
            return;
        };
        let now = node.lost.as_ref().unwrap_or(&actual);
        if !self.is_as_left(id, path, &node, now, before, after) && !self.plan.memory.half_written.contains(&id) {
            if !self.plan.memory.is_same(now, before) {
                self.plan.obstacles.entry(path.to_owned()).or_insert(Obstacle::ChangedSince);
            } else if node.lost.is_none() {
                self.plan.obstacles.remove(path);
            }
            return;
        }
        let kept = content.place(id).map(|place| self.store.path.join(place));
        let is_lost = match (before, &kept) {
            // A program that had it open may have added to a file which was kept by a link.
            (State::File { size, .. }, Some(kept)) => !kept.metadata().is_ok_and(|file| file.len() >= *size),
            (State::File { .. }, None) => {
                content == Content::Lost || node.lost.is_some() || !matches!(actual, State::File { .. })
            }
            _ => false,
        };
        if is_lost {
            self.plan.obstacles.insert(path.to_owned(), Obstacle::NotKept);
            self.nodes.insert(path.to_owned(), Node { lost: Some(before.clone()), ..node });
            return;
        }
        self.plan.obstacles.remove(path);
        if *before == State::Absent && matches!(actual, State::Directory { .. }) {
            self.note_later_git_files(path, &node);
        }
        let stays_directory = matches!((&actual, before), (State::Directory { .. }, State::Directory { .. }));
        let origin = if stays_directory { node.origin } else { None };
        self.nodes
            .insert(path.to_owned(), Node { state: Some(before.clone()), lost: None, origin, content: kept.clone() });
        let put =
            Operation::Put { path: path.to_owned(), expected: actual, state: before.clone(), content: kept, shared };
        self.plan.operations.push((id, put));
    }

    /// What is left in a directory that the job made in a repository is later work, which may need the job's.
    fn note_later_git_files(&mut self, directory: &Path, node: &Node) {
        let (Some(origin), Some(_)) = (&node.origin, git_dir_of(&directory.join("any"))) else { return };
        for entry in std::fs::read_dir(origin).into_iter().flatten().flatten() {
            let path = directory.join(entry.file_name());
            if self.state(&self.node(&path)) != Some(State::Absent) {
                self.plan.obstacles.entry(path).or_insert(Obstacle::ChangedSince);
            }
        }
    }

    /// `file` is the state of what was moved, if that was a file which nobody was writing.
    fn move_back(&mut self, id: u64, from: &Path, to: &Path, is_exchange: bool, file: Option<&State>) {
        let [is_at_source, is_at_target] =
            [from, to].map(|path| self.state(&self.node(path)).map(|state| state != State::Absent));
        if is_at_target != Some(true) || is_at_source != Some(is_exchange) {
            if is_exchange || is_at_source != Some(true) || is_at_target != Some(false) {
                self.plan.obstacles.insert(to.to_owned(), Obstacle::ChangedSince);
            }
            return;
        }
        let node = self.node(to);
        if let Some((file, now)) = file.zip(node.lost.clone().or_else(|| self.state(&node)))
            && !self.plan.memory.is_same(&now, file)
        {
            self.plan.obstacles.insert(to.to_owned(), Obstacle::ChangedSince);
            return;
        }
        let [source, target] = [from, to].map(|path| self.take_below(path));
        for (nodes, place) in [(target, from), (source, to)] {
            self.nodes.extend(nodes.into_iter().map(|(below, node)| (place.iter().chain(&below).collect(), node)));
        }
        self.plan.operations.push((id, Operation::Move { from: to.to_owned(), to: from.to_owned(), is_exchange }));
    }

    /// Takes out the nodes at and below `path`, by their paths below it.
    fn take_below(&mut self, path: &Path) -> Vec<(PathBuf, Node)> {
        let mut taken = vec![(PathBuf::new(), self.node(path))];
        taken.extend(remove_below(&mut self.nodes, path));
        taken
    }
}

/// Takes out the values at and below `path`, by their paths below it.
fn remove_below<T>(map: &mut BTreeMap<PathBuf, T>, path: &Path) -> Vec<(PathBuf, T)> {
    let keys: Vec<_> =
        map.range(path.to_owned()..).map(|(key, _)| key.clone()).take_while(|key| key.starts_with(path)).collect();
    keys.iter().filter_map(|key| Some((key.strip_prefix(path).ok()?.to_owned(), map.remove(key)?))).collect()
}
