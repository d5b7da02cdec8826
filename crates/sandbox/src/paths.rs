//! Works out which file a path names.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// The kernel gives up with `ELOOP` after following this many links.
const MOST_LINKS: usize = 40;

/// Resolves the symlinks in an absolute path as the kernel would, except that no part of it need exist.
///
/// A dangling link is followed, because a write through it creates its target.
pub fn resolve(path: &Path) -> PathBuf {
    resolve_with_links(path).0
}

/// Like [`resolve`], and also returns each link that was followed.
pub fn resolve_with_links(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    if has_no_links(path) {
        return (normalize(path), Vec::new());
    }
    resolve_name_by_name(path)
}

/// Like [`resolve_with_links`], without `openat2`, which in a sandbox goes to the file broker.
pub(crate) fn resolve_name_by_name(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let mut resolved = PathBuf::from("/");
    let mut pending: Vec<OsString> = steps(path).collect();
    let mut links = Vec::new();
    while let Some(step) = pending.pop() {
        if step == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(step);
        if links.len() < MOST_LINKS
            && let Ok(target) = fs::read_link(&resolved)
        {
            links.push(resolved.clone());
            resolved.pop();
            if target.is_absolute() {
                resolved = PathBuf::from("/");
            }
            pending.extend(steps(&target));
        }
    }
    (resolved, links)
}

/// Whether an absolute path is known to name itself. That takes one system call, where resolving takes one a name.
fn has_no_links(path: &Path) -> bool {
    let open = || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    // A link ahead of the missing part would have given `ELOOP`.
    path.is_absolute() && names(path).all(|name| name != b"..") && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

/// What lies between the slashes. This is several times faster than [`Path::components`].
fn names(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|byte| *byte == b'/')
}

/// The names and `..` in a path, last first.
fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    let moves = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(moves).map(|part| part.as_os_str().to_owned())
}

/// Removes `.` and `..` from an absolute path without looking at the machine.
pub fn normalize(path: &Path) -> PathBuf {
    if path.is_absolute() && names(path).skip(1).all(|name| !matches!(name, b"" | b"." | b"..")) {
        return path.to_owned();
    }
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            _ => normal.push(part),
        }
    }
    normal
}

/// [`Path::strip_prefix`] for normalised paths, whose bytes can be compared. That is much the faster way.
pub fn strip_directory<'a>(path: &'a Path, directory: &Path) -> Option<&'a Path> {
    let directory = directory.as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(directory)?;
    let below = if rest.is_empty() || directory.ends_with(b"/") { rest } else { rest.strip_prefix(b"/")? };
    Some(OsStr::from_bytes(below).as_ref())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_whether_or_not_their_targets_exist() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/deep")).unwrap();
        symlink("real/deep", root.join("relative")).unwrap();
        symlink(root.join("missing/file"), root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();

        assert_eq!(resolve(&root.join("relative/new/file")), root.join("real/deep/new/file"));
        assert_eq!(resolve(&root.join("relative/../x")), root.join("real/x"));
        assert_eq!(resolve(&root.join("absent/../relative")), root.join("real/deep"));
        assert_eq!(resolve(&root.join("dangling")), root.join("missing/file"));
        assert_eq!(resolve(&root.join("loop/x")), root.join("loop/x"));
    }

    #[test]
    fn a_directory_is_stripped_only_at_the_end_of_a_name() {
        let paths = ["/", "/a", "/ab", "/a/b", "/a/b/c"].map(Path::new);
        for (path, directory) in paths.iter().flat_map(|path| paths.map(|directory| (path, directory))) {
            assert_eq!(strip_directory(path, directory), path.strip_prefix(directory).ok());
        }
    }

    #[test]
    fn dots_never_climb_above_the_root() {
        assert_eq!(normalize(Path::new("/a/./b/../c//d/")), Path::new("/a/c/d"));
        assert_eq!(normalize(Path::new("/../../a")), Path::new("/a"));
    }
}
