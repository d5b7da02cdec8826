//! Sums up a session's steps for people: what each call left different.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::repositories::{git_dir_of, is_same_index};
use super::steps::{Action, Log};
use super::store::Store;
use super::tree::Tree;
use crate::git;
use crate::patch::{Side, patch};
use crate::sandbox::broker::journal::{Content, State, place_of_result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Created,
    Modified,
    Deleted,
    Moved,
}

pub struct Change {
    pub call: Option<String>,
    pub path: PathBuf,
    /// Where it was moved from.
    pub from: Option<PathBuf>,
    before: State,
    after: Option<State>,
    /// The places in the log of its first and last steps.
    first: usize,
    last: usize,
}

/// The changes, in order. The steps of one call at one path make one.
pub fn by_call(store: &Store, log: &Log) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    let mut latest: HashMap<&Path, usize> = HashMap::new();
    for (place, step) in log.steps.iter().enumerate() {
        let call = step.author.call.clone();
        let mut change = Change {
            call,
            path: step.path().into(),
            from: None,
            before: State::Absent,
            after: None,
            first: place,
            last: place,
        };
        match &step.action {
            Action::Moved { from, to, .. } => {
                latest.remove(from.as_path());
                latest.remove(to.as_path());
                change.from = Some(from.clone());
            }
            Action::Changed { path, before, after, .. } => {
                // If its state is another, somebody else has changed it in between.
                let leads_here = |it: &&mut Change| it.call == change.call && it.after.as_ref() == Some(before);
                if let Some(earlier) = latest.get(path.as_path()).map(|place| &mut changes[*place]).filter(leads_here) {
                    earlier.after.clone_from(after);
                    earlier.last = place;
                    continue;
                }
                latest.insert(path, changes.len());
                change.before = before.clone();
                change.after.clone_from(after);
            }
        }
        changes.push(change);
    }
    changes.retain(|change| !change.came_to_nothing(store, log));
    changes
}

/// How many paths are different in the end, apart from directories and git's records of its own work.
pub fn count_files(changes: &[Change]) -> u64 {
    let mut created = HashSet::new();
    let mut paths = HashSet::new();
    for change in changes.iter().filter(|change| !change.is_gits_bookkeeping() && change.is_file()) {
        if paths.insert(&change.path) && change.kind() == Kind::Created {
            created.insert(&change.path);
        } else if change.kind() == Kind::Deleted && created.remove(&change.path) {
            paths.remove(&change.path);
        }
    }
    paths.len() as u64
}

impl Change {
    pub fn kind(&self) -> Kind {
        match (&self.before, &self.after) {
            _ if self.from.is_some() => Kind::Moved,
            (State::Absent, _) => Kind::Created,
            (_, Some(State::Absent)) => Kind::Deleted,
            _ => Kind::Modified,
        }
    }

    pub fn is_file(&self) -> bool {
        let is_file = |state: &State| !matches!(state, State::Absent | State::Directory { .. });
        self.from.is_some() || is_file(&self.before) || self.after.as_ref().is_none_or(is_file)
    }

    /// Whether it is one of git's files that tells a person nothing. Its references and settings are not.
    pub fn is_gits_bookkeeping(&self) -> bool {
        let Some(below) = git_dir_of(&self.path).and_then(|git_dir| self.path.strip_prefix(git_dir).ok()) else {
            return false;
        };
        let is_reference = below.starts_with("refs") && self.is_file();
        !is_reference && !["HEAD", "packed-refs", "config"].iter().any(|name| below == Path::new(name))
    }

    fn came_to_nothing(&self, store: &Store, log: &Log) -> bool {
        if self.from.is_none()
            && self.after.as_ref() == Some(&self.before)
            && !matches!(self.before, State::File { .. })
        {
            return true;
        }
        let (Some(git_dir), true) = (git_dir_of(&self.path), self.path.ends_with("index")) else { return false };
        let before = self.old_content(store, log).and_then(|path| git::read_index(&path));
        is_same_index(before, git::read_index(&store.path.join(place_of_result(log.steps[self.last].id))), git_dir)
    }

    fn old_content(&self, store: &Store, log: &Log) -> Option<PathBuf> {
        self.content_from(self.first, &self.before, store, log)
    }

    /// Whether its old version is missing.
    pub fn is_lost(&self, store: &Store, log: &Log) -> bool {
        let places = log.places_of(&self.path, self.first).iter().take_while(|place| **place <= self.last);
        places.map(|place| &log.steps[*place]).any(|step| match &step.action {
            Action::Changed { content, .. } if self.before != State::Absent => {
                *content == Content::Lost
                    || content.place(step.id).is_some_and(|place| !store.path.join(place).exists())
            }
            _ => false,
        })
    }

    /// Where the content is that the path had, in the state `state`, before the step at `start`.
    fn content_from(&self, mut start: usize, state: &State, store: &Store, log: &Log) -> Option<PathBuf> {
        let mut path = self.path.clone();
        let mut state = state;
        while let Some(&place) = path.ancestors().filter_map(|above| log.places_of(above, start).first()).min() {
            let step = &log.steps[place];
            start = place + 1;
            match &step.action {
                Action::Moved { from, to, .. } => {
                    if let Ok(below) = path.strip_prefix(from) {
                        path = to.iter().chain(below).collect();
                    }
                }
                Action::Changed { path: changed, .. } if *changed != path => {}
                Action::Changed { before, .. } if before != state => return None,
                Action::Changed { after, content: Content::Unchanged, .. } => state = after.as_ref()?,
                Action::Changed { content, .. } => {
                    return Some(store.path.join(content.place(step.id)?)).filter(|kept| kept.exists());
                }
            }
        }
        (Tree::open("/".as_ref()).ok()?.state(&path).as_ref() == Some(state)).then_some(path)
    }

    /// `None` if a version is no longer there. `name` is what to call the file.
    pub fn patch(&self, store: &Store, log: &Log, name: &Path) -> io::Result<Option<String>> {
        let side = |state: &State, start| match state {
            State::File { mode, .. } => {
                self.content_from(start, state, store, log).map(|path| Side::of_file(&path, mode & 0o100 != 0))
            }
            State::Symlink(target) => Some(Ok(Side::of_link(target))),
            _ => Some(Ok(Side::absent())),
        };
        let Some(after) = &self.after else { return Ok(self.from.as_ref().map(|_| String::new())) };
        match side(&self.before, self.first).zip(side(after, self.last + 1)) {
            Some((old, new)) => Ok(Some(patch(name, old?, new?))),
            None => Ok(None),
        }
    }
}
