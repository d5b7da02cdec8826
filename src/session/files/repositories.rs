//! What a session knows of the repositories that its job can change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::git::ledger::{JobAtWork, Ledger};
use crate::git::{self, ObjectFormat, Repository, index};
use crate::planner::Protection;

/// Each takes a descriptor. One that is closed early is opened again at the next change.
const MOST_LEDGERS: usize = 256;

#[derive(Default)]
pub struct Repositories {
    /// The git directories of the workspace and of the tops of the grants. They cannot be moved or removed.
    own: BTreeSet<PathBuf>,
    /// The git directories that the job has made.
    made: BTreeSet<PathBuf>,
    /// The tops of the other work trees that were there before the job's first change.
    nested: BTreeSet<PathBuf>,
    /// The protected files that go with a nested work tree, with the blob that each must still hold.
    disposable: BTreeMap<PathBuf, String>,
    /// Each path with a blob that has been there, or that a person has approved for it.
    known_versions: BTreeSet<(PathBuf, String)>,
    /// The lock files of configurations that the job holds.
    pub locks: BTreeSet<PathBuf>,
    ledgers: BTreeMap<PathBuf, JobAtWork>,
    /// The git directories in which the job has begun a rebase.
    rebases: BTreeSet<PathBuf>,
}

fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.to_owned(), |below| to.iter().chain(below).collect())
}

impl Repositories {
    pub fn learn(&mut self, protection: &Protection) {
        let policy = &protection.scope.policy;
        let is_top = |top: &Path| {
            top == policy.anchors.workspace
                || protection.scope.trees.iter().chain(&policy.setup.repository).any(|tree| tree == top)
        };
        for entry in protection.repositories.iter().filter(|entry| entry.ends_with(".git")) {
            let (Some(top), Some(repository)) = (entry.parent(), Repository::at(entry)) else { continue };
            if self.is_made(&repository.git_dir) {
                continue;
            }
            if is_top(top) {
                self.own.extend([repository.git_dir, repository.common_dir]);
            } else if self.nested.insert(top.to_owned()) {
                self.note_tracked(protection, top, &repository);
            }
        }
    }

    fn note_tracked(&mut self, protection: &Protection, top: &Path, repository: &Repository) {
        let found: Vec<_> = protection.found.range(top.to_owned()..).take_while(|path| path.starts_with(top)).collect();
        if found.is_empty() {
            return;
        }
        let file = git::read_index(&repository.git_dir.join("index")).unwrap_or_default();
        for entry in index::entries(&file, ObjectFormat::of_repository(&repository.common_dir)).unwrap_or_default() {
            let path = top.join(OsStr::from_bytes(&entry.path));
            if found.iter().any(|protected| path.starts_with(protected)) {
                self.disposable.insert(path, entry.id);
            }
        }
    }

    pub fn own(&self) -> impl Iterator<Item = &PathBuf> {
        self.own.iter()
    }

    pub fn is_made(&self, git_dir: &Path) -> bool {
        git_dir.ancestors().any(|above| self.made.contains(above) && (above == git_dir || above.ends_with(".git")))
    }

    /// Whether it is one of the session's own, or a submodule's in one.
    pub fn is_pinned(&self, git_dir: &Path) -> bool {
        !self.is_made(git_dir) && self.own.iter().any(|own| own == git_dir || git_dir.starts_with(own.join("modules")))
    }

    pub fn note_made(&mut self, git_dir: &Path) {
        self.made.insert(git_dir.to_owned());
    }

    pub fn note_removed(&mut self, git_dir: &Path) {
        self.made.remove(git_dir);
        if let Some(ledger) = self.ledgers.remove(git_dir) {
            ledger.forget();
        }
    }

    pub fn note_move(&mut self, from: &Path, to: &Path) {
        self.ledgers.retain(|git_dir, _| !git_dir.starts_with(from));
        for paths in [&mut self.made, &mut self.nested, &mut self.rebases] {
            *paths = paths.iter().map(|path| moved(path, from, to)).collect();
        }
        self.disposable = self.disposable.iter().map(|(path, id)| (moved(path, from, to), id.clone())).collect();
    }

    /// Whether the protected file at `path` moves with a whole work tree when `directory` does.
    pub fn moves_whole(&self, path: &Path, directory: &Path) -> bool {
        let mut above = path.ancestors().take_while(|above| above.starts_with(directory));
        above.any(|top| self.nested.contains(top) || (self.is_installed_below(path) && top.join(".git").exists()))
    }

    fn is_installed_below(&self, path: &Path) -> bool {
        self.disposable.range(path.to_owned()..).next().is_some_and(|(file, _)| file.starts_with(path))
    }

    pub fn note_disposable(&mut self, path: &Path, id: String) {
        self.disposable.insert(path.to_owned(), id);
    }

    pub fn is_disposable(&self, path: &Path, content: &[u8]) -> bool {
        let formats = [ObjectFormat::Sha1, ObjectFormat::Sha256];
        self.disposable
            .get(path)
            .is_some_and(|id| formats.iter().any(|format| git::is_checkout_of(content, id, *format)))
    }

    pub fn note_version(&mut self, path: &Path, content: &[u8]) {
        self.known_versions.insert((path.to_owned(), ObjectFormat::Sha256.id_of_blob(content)));
    }

    pub fn knows_version(&self, path: &Path, content: &[u8]) -> bool {
        self.known_versions.contains(&(path.to_owned(), ObjectFormat::Sha256.id_of_blob(content)))
    }

    /// From now on, what the references in `common_dir` come to hold is a job's.
    pub fn begin_job(&mut self, state_dir: &Path, common_dir: &Path) -> io::Result<()> {
        if !self.ledgers.contains_key(common_dir) {
            if self.ledgers.len() == MOST_LEDGERS {
                self.ledgers.pop_last();
            }
            let job = Ledger::of(state_dir, common_dir)?.begin_job(self.is_made(common_dir))?;
            self.ledgers.insert(common_dir.to_owned(), job);
        }
        Ok(())
    }

    pub fn note_rebase(&mut self, git_dir: &Path) {
        self.rebases.insert(git_dir.to_owned());
    }

    /// The lists from which `git rebase --continue` would run a command.
    pub fn unfinished_rebases(&self) -> Vec<PathBuf> {
        self.rebases.iter().filter_map(|git_dir| Repository::at(git_dir)?.pending_commands()).collect()
    }
}
