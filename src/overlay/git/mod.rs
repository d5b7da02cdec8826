//! Applies a job's work in git to each repository as a whole.
//!
//! Git's files only make sense together, and git rewrites them without changing what they say. So what the job made of
//! a repository is compared with what it held at launch and with what it holds now. The job's files are not trusted,
//! and git is never run on them.

mod merge;
mod objects;
mod part;
mod reflog;
mod refs;
mod repository;
mod state;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use self::repository::Repository;
pub use self::state::Baseline;
use super::{Change, Content, Overlay, Review};

/// No log or list of references is read beyond this.
const LARGEST_FILE: u64 = 1 << 30;

/// What becomes of `HEAD`, the index and the branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitState {
    /// The job's changes to them are applied.
    Merge,
    /// They stay as the user has them.
    KeepUsers,
}

/// A reason why the job's work cannot be applied to a repository.
#[derive(Debug)]
pub struct Divergence {
    git_dir: PathBuf,
    cause: String,
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.git_dir.display(), self.cause)
    }
}

/// Where one of the job's references can be found, since it was not applied.
#[derive(Debug)]
pub struct SavedRef {
    git_dir: PathBuf,
    name: String,
    id: String,
    /// `None` if a reference to it could have damaged the repository.
    saved_as: Option<String>,
}

impl fmt::Display for SavedRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { git_dir, name, id, saved_as } = self;
        write!(f, "{}: the job's {name} is ", git_dir.display())?;
        match saved_as {
            Some(other) => write!(f, "saved as {other}"),
            None => {
                write!(f, "at {id}. If `git rev-list --objects {id}` finds all of it, `git branch NAME {id}` keeps it")
            }
        }
    }
}

impl Overlay {
    /// Replaces the changes inside each of the workspace's repositories by those that merge the job's work into it.
    pub(super) fn merge_repositories(
        &self,
        changes: Vec<Change>,
        git_state: GitState,
        is_protected: &dyn Fn(&Change) -> bool,
    ) -> io::Result<Review> {
        let mut review = Review { baseline: Baseline::load(&self.store)?, ..Review::default() };
        // A change keeps its place in the order, because a directory is made before its files and removed after them.
        let mut places: Vec<Option<Change>> = Vec::new();
        let mut inside: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
        let mut known = HashMap::new();
        for change in changes {
            let git_dir = self.repository_around(&change.path, &mut known);
            if change.path.ends_with("HEAD")
                && change.before.is_none()
                && matches!(change.after, Some(Content::File { .. }))
                && let Some(directory) = change.path.parent()
                && git_dir != Some(directory)
            {
                review.baseline.add_new(directory);
            }
            if let Some(git_dir) = git_dir {
                inside.entry(git_dir.to_owned()).or_default().push(places.len());
            }
            places.push(Some(change));
        }
        for (git_dir, positions) in inside {
            let repository = Repository::open(self, &git_dir, &mut review.baseline)?;
            merge::Merge { overlay: self, repository: &repository, git_state, is_protected }.run(
                &mut places,
                &positions,
                &mut review,
            )?;
        }
        review.changes = places.into_iter().flatten().collect();
        Ok(review)
    }

    /// The innermost of the workspace's git directories that holds `path`.
    fn repository_around<'p>(&self, path: &'p Path, known: &mut HashMap<PathBuf, bool>) -> Option<&'p Path> {
        for directory in path.ancestors().skip(1) {
            let host = self.about.workspace.join(directory);
            let is_repository = known
                .entry(directory.to_owned())
                .or_insert_with(|| state::is_repository(&host) && host.canonicalize().is_ok_and(|real| real == host));
            if *is_repository {
                return Some(directory);
            }
        }
        None
    }
}

/// Opens a regular file. A job may have put a link or a pipe there.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", path.display())));
    }
    Ok(file)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other(format!("{} is larger than 1 GiB", path.display())));
    }
    Ok(bytes)
}

/// Reads one of the user's files, which is empty if git has not made it.
fn read_if_present(path: &Path) -> io::Result<Vec<u8>> {
    if path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) { read(path) } else { Ok(Vec::new()) }
}
