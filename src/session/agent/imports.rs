//! Finds the files that instructions and rules import with `@`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::claude::hooks::markdown_files;
use crate::paths::{normalize, resolve_with_links};
use crate::planner::AGENT_STATE;
use crate::planner::setup::Finder;
use crate::policy::Places;

/// As in the CLI.
const DEEPEST_IMPORT: usize = 5;
const MOST_FILES: usize = 500;

/// The paths that follow an `@` in Markdown, outside its code. One that may end in markup comes both ways.
fn imports_of(text: &str) -> Vec<String> {
    let prose = text.split("```").step_by(2).flat_map(|text| text.split('`').step_by(2));
    let prose = prose.collect::<Vec<_>>().join(" ").replace("\\ ", "\0");
    let mut paths = Vec::new();
    for word in prose.trim_start_matches('\u{feff}').split_whitespace() {
        let Some(named) = word.trim_start_matches(['*', '_', '~', '[', '>', '|']).strip_prefix('@') else { continue };
        let whole = named.split('#').next().unwrap_or_default();
        let bare = whole.split(['*', ']', '|']).next().unwrap_or_default().trim_end_matches(['_', '~']);
        paths.extend([whole, bare].map(|path| path.replace('\0', " ")));
    }
    paths.dedup();
    paths
}

/// What an import in `file` leads to.
fn imported(file: &Path, import: &str, places: &Places) -> PathBuf {
    match import.strip_prefix("~/") {
        Some(rest) => normalize(&places.home.join(rest)),
        None => normalize(&file.with_file_name(import)),
    }
}

fn imports_in(file: &Path) -> Vec<String> {
    imports_of(&String::from_utf8_lossy(&crate::git::read(file).unwrap_or_default()))
}

pub fn of_file(file: &Path, places: &Places) -> impl Iterator<Item = PathBuf> {
    imports_in(file).into_iter().map(move |import| imported(file, &import, places))
}

/// The files in the `rules` of a directory of settings.
pub fn rules_in(directory: &Path) -> Vec<PathBuf> {
    markdown_files(&directory.join("rules")).into_iter().map(|(file, _)| file).collect()
}

/// The files that the user's instructions and rules import, by where the CLI will look for each. What a job could have
/// written imports nothing.
pub fn of_user(finder: &Finder<'_>, places: &Places) -> BTreeMap<PathBuf, PathBuf> {
    let mut found = BTreeMap::new();
    let mut pending = Vec::new();
    let top = places.claude_dir();
    for outside in rules_in(&top).into_iter().chain([top.join("CLAUDE.md")]) {
        let inside = places.home.join(AGENT_STATE).join(outside.strip_prefix(&top).unwrap_or(&outside));
        pending.push((inside, outside, 0));
    }
    while let Some((inside, outside, depth)) = pending.pop() {
        let (real, links) = resolve_with_links(&outside);
        let is_a_jobs = links.iter().chain([&real]).any(|path| finder.a_job_could_write(path));
        if depth == DEEPEST_IMPORT || found.len() >= MOST_FILES || is_a_jobs {
            continue;
        }
        for import in imports_in(&real) {
            let from = |file: &Path| imported(file, &import, places);
            if from(&real).is_file() && found.insert(from(&inside), from(&real)).is_none() {
                pending.push((from(&inside), from(&real), depth + 1));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_import_is_a_word_outside_code() {
        let text = "\u{feff}@a.md\r\nSee @~/my\\ notes.md#part, not `@b` or me@c.test\n```\n@d\n```\n";
        assert_eq!(super::imports_of(text), ["a.md", "~/my notes.md"]);
    }
}
