//! What a git directory says: its references, its index and any merge or rebase, however those are stored.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::git::ObjectFormat;
use crate::git::index;
use crate::overlay::layer::{is_opaque, is_whiteout};
use crate::overlay::{Time, read_note, write_note};

/// The files and directories that say what is checked out and what is under way. The references of a repository in
/// the reftable format cannot be told apart, so they all count as that.
#[rustfmt::skip]
pub const CHECKOUT: &[&str] = &[
    "HEAD", "index", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_START", "BISECT_LOG", "rebase-merge",
    "rebase-apply", "sequencer", "reftable",
];

/// A longer file is known by its digest.
const LONGEST_VALUE: usize = 4096;
/// Stands for a value that was replaced before it could be noted. It equals no other.
pub const UNKNOWN: &str = "\0";
/// How many directories are searched for nested repositories at launch.
const MOST_SEARCHED: usize = 2000;
const BASELINE: &str = "repositories.json";

/// Values by the name of their file or reference.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    files: Values,
    packed_refs: Values,
}

/// A tree that a state is read from.
#[derive(Clone, Copy)]
enum Layer {
    Workspace,
    /// The workspace, where a file that changed since then is not trusted.
    WorkspaceAt(Time),
    Upper,
}

impl State {
    pub fn of(git_dir: &Path, format: ObjectFormat) -> io::Result<Self> {
        Self::default().with_layer(git_dir, Layer::Workspace, format)
    }

    /// What can still be told of the state at `time`.
    pub fn as_it_was(git_dir: &Path, time: Time, format: ObjectFormat) -> io::Result<Self> {
        Self::default().with_layer(git_dir, Layer::WorkspaceAt(time), format)
    }

    /// This state with the job's changes, which are at `git_dir` below `upper`.
    pub fn with_upper(&self, upper: &Path, git_dir: &Path, format: ObjectFormat) -> io::Result<Self> {
        let mut state = self.clone();
        let mut directory = upper.to_owned();
        for name in git_dir {
            directory.push(name);
            match directory.symlink_metadata() {
                Err(_) => return Ok(state),
                Ok(metadata) if !metadata.is_dir() => return Ok(Self::default()),
                Ok(_) if is_opaque(&directory) => state = Self::default(),
                Ok(_) => {}
            }
        }
        state.with_layer(&directory, Layer::Upper, format)
    }

    /// A loose reference hides a packed one.
    pub fn values(&self) -> Values {
        let mut values = self.packed_refs.clone();
        values.extend(self.files.clone());
        values
    }

    fn with_layer(mut self, git_dir: &Path, layer: Layer, format: ObjectFormat) -> io::Result<Self> {
        let names = CHECKOUT.iter().chain(&["refs", "packed-refs", "shallow"]);
        let mut pending: Vec<PathBuf> = names.map(PathBuf::from).collect();
        while let Some(relative) = pending.pop() {
            let path = git_dir.join(&relative);
            let name = relative.to_string_lossy();
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                self.files.remove(&*name);
                if matches!(layer, Layer::Upper) && is_opaque(&path) {
                    self.remove(&name);
                }
                for entry in fs::read_dir(&path)? {
                    let child = entry?.file_name();
                    if !child.as_encoded_bytes().starts_with(b".") && !child.as_encoded_bytes().ends_with(b".lock") {
                        pending.push(relative.join(child));
                    }
                }
            } else if is_whiteout(&metadata) {
                self.remove(&name);
            } else if metadata.is_file() {
                let is_lost =
                    matches!(layer, Layer::WorkspaceAt(time) if (metadata.ctime(), metadata.ctime_nsec()) >= time);
                self.remove(&name);
                self.insert(&name, &super::read(&path)?, is_lost, format);
            }
        }
        Ok(self)
    }

    /// Forgets the file or the directory `name`.
    fn remove(&mut self, name: &str) {
        if name == "packed-refs" {
            self.packed_refs.clear();
        }
        self.files.remove(name);
        for below in names_below(&self.files, name) {
            self.files.remove(&below);
        }
    }

    fn insert(&mut self, name: &str, content: &[u8], is_lost: bool, format: ObjectFormat) {
        if name == "packed-refs" {
            for line in String::from_utf8_lossy(content).lines() {
                if let Some((id, name)) = line.split_once(' ')
                    && name.starts_with("refs/")
                {
                    self.packed_refs.insert(name.to_owned(), if is_lost { UNKNOWN } else { id }.to_owned());
                }
            }
            return;
        }
        let value = if is_lost {
            UNKNOWN.to_owned()
        } else if name == "index" {
            index::digest(content, format)
        } else {
            match str::from_utf8(content) {
                Ok(text) if text.len() <= LONGEST_VALUE => text.trim_end().to_owned(),
                _ => format!("digest {}", hex::encode(Sha256::digest(content))),
            }
        };
        self.files.insert(name.to_owned(), value);
    }
}

/// The names in `values` that are inside the directory `name`.
pub fn names_below(values: &Values, name: &str) -> Vec<String> {
    // `0` is the character after `/`.
    values.range(format!("{name}/")..format!("{name}0")).map(|(name, _)| name.clone()).collect()
}

pub fn is_repository(directory: &Path) -> bool {
    directory.join("HEAD").is_file() && directory.join("objects").is_dir()
}

/// The directories of a repository's linked worktrees, below its own.
pub fn linked_worktrees(git_dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for directory in subdirectories(&git_dir.join("worktrees")) {
        if directory.join("HEAD").is_file() {
            found.extend(directory.strip_prefix(git_dir).map(Path::to_owned));
        }
    }
    found
}

fn subdirectories(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect()
}

/// The state of git directories at launch, by their path in the workspace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Baseline(BTreeMap<String, State>);

impl Baseline {
    /// A repository that this misses or cannot read is judged by the times of its files, which refuses more.
    pub fn of_workspace(workspace: &Path) -> Self {
        let mut baseline = Self::default();
        let mut pending = VecDeque::from([workspace.to_owned()]);
        for _ in 0..MOST_SEARCHED {
            let Some(directory) = pending.pop_front() else { break };
            if !is_repository(&directory) {
                for below in subdirectories(&directory) {
                    // Git's own directories come first, so that submodules are found however large the workspace is.
                    let is_gits =
                        below.strip_prefix(workspace).is_ok_and(|path| path.iter().any(|name| name == ".git"));
                    if is_gits { pending.push_front(below) } else { pending.push_back(below) }
                }
                continue;
            }
            let format = ObjectFormat::of_repository(&directory);
            let worktrees = linked_worktrees(&directory).into_iter().map(|name| directory.join(name));
            for git_dir in worktrees.chain([directory.clone()]) {
                if let (Ok(path), Ok(state)) = (git_dir.strip_prefix(workspace), State::of(&git_dir, format)) {
                    baseline.insert(path, state);
                }
                pending.push_front(git_dir.join("modules"));
            }
        }
        baseline
    }

    pub fn load(store: &Path) -> io::Result<Self> {
        read_note(&store.join(BASELINE))
    }

    pub fn save(&self, store: &Path) -> io::Result<()> {
        write_note(&store.join(BASELINE), self)
    }

    pub(super) fn get(&self, git_dir: &Path) -> Option<&State> {
        self.0.get(git_dir.to_str()?)
    }

    pub(super) fn insert(&mut self, git_dir: &Path, state: State) {
        if let Some(path) = git_dir.to_str() {
            self.0.insert(path.to_owned(), state);
        }
    }

    /// Notes that the job made `git_dir`, so that a half-applied one is not later taken for the user's.
    pub(super) fn add_new(&mut self, git_dir: &Path) {
        self.insert(git_dir, State::default());
    }
}
