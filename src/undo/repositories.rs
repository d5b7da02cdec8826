//! What taking a session back must know of git's own files.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::git::{self, ObjectFormat, Repository, index};

/// The outermost `.git` that `path` is in, or a bare repository named like one.
pub fn git_dir_of(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).filter(|above| above.as_os_str().as_encoded_bytes().ends_with(b".git")).last()
}

/// Whether two indexes have the same entries. Git rewrites one whenever it refreshes its file times.
pub fn is_same_index(one: Option<Vec<u8>>, other: Option<Vec<u8>>, git_dir: &Path) -> bool {
    let format = ObjectFormat::of_repository(git_dir);
    one.zip(other).is_some_and(|(one, other)| index::digest(&one, format) == index::digest(&other, format))
}

/// The directory of git's objects that `path` is in.
pub fn objects_around(path: &Path) -> Option<&Path> {
    let git_dir = git_dir_of(path)?;
    let is_reference =
        path.strip_prefix(git_dir).ok()?.iter().take_while(|name| *name != "objects").any(|name| name == "refs");
    let objects = path
        .ancestors()
        .skip(1)
        .take_while(|above| *above != git_dir)
        .filter(|above| above.ends_with("objects"))
        .last();
    if is_reference { None } else { objects }
}

/// The git directories in which somebody has checked out a branch after the job last moved it. `changed` has each file
/// that is to go back, with the time at which the job left it.
pub fn with_branches_taken_up(changed: &BTreeMap<&Path, (i64, i64)>) -> Vec<PathBuf> {
    let git_dirs: BTreeSet<_> = changed.keys().filter_map(|path| git_dir_of(path)).collect();
    let mut taken_up = Vec::new();
    for git_dir in git_dirs {
        let mut heads = vec![git_dir.join("HEAD")];
        for record in std::fs::read_dir(git_dir.join("worktrees")).into_iter().flatten().flatten() {
            heads.push(record.path().join("HEAD"));
        }
        for head in heads.iter().filter(|head| !changed.contains_key(head.as_path())) {
            let (Some(text), Ok(found)) = (git::read(head), head.metadata()) else { continue };
            let Some(branch) = git::written_path(&text, "ref: ") else { continue };
            if changed
                .get(git_dir.join(branch).as_path())
                .is_some_and(|left| *left <= (found.mtime(), found.mtime_nsec()))
            {
                taken_up.push(git_dir.to_owned());
            }
        }
    }
    taken_up
}

/// The directories with one of these names that hold files which git tracks, in the work tree around `workspace`.
pub fn tracked_directories(workspace: &Path, names: &[&str]) -> BTreeSet<String> {
    let mut tracked = BTreeSet::new();
    let Some((top, repository)) = workspace.ancestors().find_map(|top| Some((top, Repository::at(&top.join(".git"))?)))
    else {
        return tracked;
    };
    let file = git::read_index(&repository.git_dir.join("index")).unwrap_or_default();
    for entry in index::entries(&file, ObjectFormat::of_repository(&repository.common_dir)).unwrap_or_default() {
        let path = PathBuf::from(OsString::from_vec(entry.path));
        for directory in path.ancestors().skip(1) {
            if directory.file_name().is_some_and(|own| names.iter().any(|name| own == *name)) {
                tracked.insert(top.join(directory).to_string_lossy().into_owned());
            }
        }
    }
    tracked
}
