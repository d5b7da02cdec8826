//! Takes the logins that a CI runner leaves in a repository's configuration out of that, and puts them back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Repository;
use crate::paths::resolve;

const DEEPEST_MODULE: usize = 8;
const DEEPEST_CHECKOUT: usize = 4;

/// `None` if it has no login.
fn without_login(line: &str) -> Option<String> {
    let ending = &line[line.trim_end_matches(['\r', '\n']).len()..];
    let lower = line.to_ascii_lowercase();
    if let Some(key) = lower.find("extraheader").filter(|_| lower.contains("authorization") || lower.contains("token"))
    {
        return Some(format!("{}extraheader = {ending}", &line[..key]));
    }
    let (before, address) = line.split_once("://").filter(|(before, _)| !before.ends_with("ssh"))?;
    let authority = address.split(['/', '"', ' ']).next()?;
    Some(format!("{before}://{}", &address[authority.rfind('@')? + 1..]))
}

/// The text that a job is shown. `None` if it has no login.
pub fn hide(text: &str) -> Option<String> {
    let shown: String = text.split_inclusive('\n').map(|line| without_login(line).unwrap_or(line.into())).collect();
    (shown != text).then_some(shown)
}

/// `edited`, with the logins of `original` in the lines that the job has left as they were.
pub fn restore(edited: &str, original: &str) -> String {
    let mut hidden: Vec<_> =
        original.split_inclusive('\n').filter_map(|line| Some((without_login(line)?, line))).collect();
    let restored = edited
        .split_inclusive('\n')
        .map(|line| hidden.iter().position(|(shown, _)| shown == line).map_or(line, |place| hidden.remove(place).1));
    restored.collect()
}

/// A pipeline may check several repositories out, side by side or in each other.
fn checkouts(top: &Path) -> Vec<Repository> {
    let mut found = Vec::new();
    let mut waiting = vec![(top.to_owned(), 0)];
    while let Some((directory, depth)) = waiting.pop() {
        found.extend(Repository::at(&directory.join(".git")));
        if depth == DEEPEST_CHECKOUT {
            continue;
        }
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            let is_passed_over = [".git", "node_modules"].iter().any(|name| entry.file_name() == *name);
            if !is_passed_over && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push((entry.path(), depth + 1));
            }
        }
    }
    found
}

/// The files of configuration of the repositories at and below `top`, and of their submodules.
pub fn files(top: &Path) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    let mut waiting: Vec<_> = checkouts(top).into_iter().map(|repository| (repository.common_dir, 0)).collect();
    while let Some((directory, depth)) = waiting.pop() {
        let is_repository = directory.join("HEAD").exists();
        found.extend(is_repository.then(|| resolve(&directory.join("config"))));
        let modules = if is_repository { directory.join("modules") } else { directory };
        for entry in std::fs::read_dir(modules).into_iter().flatten().flatten().filter(|_| depth < DEEPEST_MODULE) {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push((entry.path(), depth + 1));
            }
        }
    }
    found
}
