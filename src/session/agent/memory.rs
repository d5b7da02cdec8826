//! The agent's notes on a project. It works on a private copy of the user's, since plain Claude Code obeys those.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::conversations::{MEMORY, make_below, project_path, shared, users_own};
use crate::claude::layers::Project;
use crate::policy::{Places, Policy};
use crate::saving::save;

/// Where the subagents with `memory: user` keep their notes.
const OF_SUBAGENTS: &str = "agent-memory";
const LARGEST_NOTE: u64 = 1 << 20;
const MOST_NOTES: usize = 2000;

pub struct Memory {
    /// What stands before a note's name for a person.
    pub prefix: &'static Path,
    users: PathBuf,
    private: PathBuf,
    /// The user's notes as they were when the two last agreed. No sandbox sees it.
    base: PathBuf,
}

/// What the agent has done to one note. `None` is no such file.
pub struct Change {
    pub name: PathBuf,
    pub users: Option<Vec<u8>>,
    pub agents: Option<Vec<u8>>,
    /// The user has changed theirs too, or it is no plain file.
    pub is_conflict: bool,
}

fn notes(top: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| {
        let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().ok().filter(|facts| facts.is_file() && facts.len() <= LARGEST_NOTE)?;
        let mut bytes = Vec::new();
        file.take(LARGEST_NOTE).read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    let mut notes = BTreeMap::new();
    let mut pending = vec![PathBuf::new()];
    while notes.len() + pending.len() < MOST_NOTES
        && let Some(directory) = pending.pop()
    {
        for entry in fs::read_dir(top.join(&directory)).into_iter().flatten().flatten().take(MOST_NOTES) {
            let name = directory.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(name);
            } else if name.extension().is_some_and(|ending| ending == "md") {
                notes.extend(read(entry.path()).map(|bytes| (name, bytes)));
            }
        }
    }
    notes
}

fn put(top: &Path, name: &Path, content: Option<&Vec<u8>>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(top)?;
    make_below(top, name.parent().unwrap_or(name))?;
    let Some(content) = content else {
        return fs::remove_file(top.join(name))
            .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
    };
    save(&top.join(name), content)
}

impl Memory {
    /// `state` is the CLI's private state. The worktrees and subdirectories of a repository share its notes.
    pub fn of(policy: &Policy, places: &Places, state: &Path) -> io::Result<Self> {
        let root = Project::of(places).root;
        let users = users_own(policy, places, &root, MEMORY).map_err(io::Error::other)?;
        let private = Self::private_place(places, state)?;
        Ok(Self { prefix: Path::new(""), users, private, base: state.with_file_name(MEMORY) })
    }

    /// The notes that subagents keep for all projects.
    pub fn of_subagents(policy: &Policy, places: &Places, state: &Path) -> io::Result<Self> {
        let prefix = Path::new(OF_SUBAGENTS);
        let users = shared(policy, places, prefix).map_err(io::Error::other)?;
        Ok(Self { prefix, users, private: make_below(state, prefix)?, base: state.with_file_name(prefix) })
    }

    pub fn private_place(places: &Places, state: &Path) -> io::Result<PathBuf> {
        make_below(state, &project_path(&Project::of(places).root).unwrap_or_default().join(MEMORY))
    }

    /// Brings in what the user has changed, except in a note that the agent has changed too.
    pub fn refresh(&self) -> io::Result<()> {
        let (users, private, base) = (notes(&self.users), notes(&self.private), notes(&self.base));
        for name in users.keys().chain(base.keys()).collect::<BTreeSet<_>>() {
            let note = users.get(name);
            if note != base.get(name) && [base.get(name), note].contains(&private.get(name)) {
                put(&self.private, name, note)?;
                put(&self.base, name, note)?;
            }
        }
        Ok(())
    }

    pub fn changes(&self) -> Vec<Change> {
        let (users, private, base) = (notes(&self.users), notes(&self.private), notes(&self.base));
        let mut changes = Vec::new();
        for name in private.keys().chain(base.keys()).collect::<BTreeSet<_>>() {
            let agents = private.get(name);
            if agents != base.get(name) && agents != users.get(name) {
                let is_unread = !users.contains_key(name) && self.users.join(name).symlink_metadata().is_ok();
                let is_conflict = is_unread || users.get(name) != base.get(name);
                changes.push(Change {
                    name: name.clone(),
                    users: users.get(name).cloned(),
                    agents: agents.cloned(),
                    is_conflict,
                });
            }
        }
        changes
    }

    /// Gives plain Claude Code the version that was shown.
    pub fn accept(&self, change: &Change) -> io::Result<()> {
        put(&self.users, &change.name, change.agents.as_ref())?;
        put(&self.base, &change.name, change.agents.as_ref())
    }

    pub fn discard(&self, change: &Change) -> io::Result<()> {
        put(&self.private, &change.name, change.users.as_ref())?;
        put(&self.base, &change.name, change.users.as_ref())
    }
}
