//! Finds the files that a script names. It reads any language as text, so it can only guess.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::paths::normalize;
use crate::policy::Places;

const LONGEST_SCRIPT: u64 = 256 << 10;
const WRAPPER_BYTES: u64 = 1024;
const CODE_ENDINGS: [&str; 14] =
    ["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "jar", "awk"];

/// How far a search by names goes.
const DEEPEST: usize = 8;
const MOST_ENTRIES: usize = 2000;

fn has_ending_of_code(path: &Path) -> bool {
    path.extension().is_some_and(|ending| CODE_ENDINGS.iter().any(|code| ending == *code))
}

pub fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

pub fn is_code(path: &Path) -> bool {
    is_program(path) || has_ending_of_code(path)
}

fn start_of(path: &Path, length: u64) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    let mut bytes = Vec::with_capacity(WRAPPER_BYTES as usize);
    file.take(length).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The text of a script. A compiled program has none.
pub fn read(path: &Path) -> Option<String> {
    let bytes = start_of(path, LONGEST_SCRIPT).filter(|bytes| !bytes.contains(&0))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// As much of a script with a `#!` line as a wrapper round another program has.
pub fn read_start(path: &Path) -> Option<String> {
    let bytes = start_of(path, WRAPPER_BYTES).filter(|bytes| bytes.starts_with(b"#!"))?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The lines of a script that are no comments.
fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    let is_comment = |line: &&str| (line.starts_with('#') && !line.starts_with("#!")) || line.starts_with("//");
    text.lines().map(str::trim_start).filter(move |line| !is_comment(line))
}

/// The paths that a script spells out, from the root, the home or a variable. They need not exist.
#[derive(Debug, Default)]
pub struct Paths {
    pub read: Vec<PathBuf>,
    /// Those that it appends to, and those with the name of a log.
    pub logs: Vec<PathBuf>,
}

pub fn spelled_paths(text: &str, places: &Places) -> Paths {
    let mut paths = Paths::default();
    for line in code_lines(text).filter(|line| line.contains('/')) {
        // In shell text a path may be quoted in parts, as in "$HOME"/x.
        let line = line.replace("HOME\"/", "HOME/").replace("}\"/", "}/").replace(">>", " -a ").replace('>', " ");
        let mut is_appended = false;
        for word in
            line.split(|c: char| c.is_whitespace() || "\"'`=;:,()[]<|&!".contains(c)).filter(|it| !it.is_empty())
        {
            match locate(word, places) {
                Some(path) if (is_appended || is_log(&path)) && !is_code(&path) => paths.logs.push(path),
                Some(path) => paths.read.push(path),
                None => {}
            }
            is_appended = word == "-a";
        }
    }
    paths
}

pub fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".log", ".jsonl", "log.txt"].iter().any(|ending| name.ends_with(ending))
}

fn locate(word: &str, places: &Places) -> Option<PathBuf> {
    let (start, rest) = word.split_once('/').filter(|(_, rest)| !rest.contains(['$', '*']))?;
    let start = match start {
        "" => Path::new("/"),
        "~" => &places.home,
        _ => places.path_in(start.strip_prefix('$')?.trim_matches(['{', '}']))?,
    };
    Some(normalize(&start.join(rest)))
}

/// Every word of a script that could be the name of a file, a module, a variable or a setting.
///
/// A script puts a path together in endless ways, but nearly always from names that stand in its text.
#[derive(Debug, Default)]
pub struct Words(BTreeSet<String>);

impl Words {
    pub fn add(&mut self, text: &str) {
        for line in code_lines(text) {
            for word in line.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)) {
                self.0.insert(word.trim_start_matches('-').to_owned());
                self.0.extend(word.split(['.', '-']).map(str::to_owned));
            }
            // The directory of a glob, with its slash.
            for (before, _) in line.match_indices("/*").map(|(at, _)| line.split_at(at)) {
                let name = before.trim_end_matches('"').rsplit(['/', ' ', '"', '\'']).next().unwrap_or_default();
                self.0.insert(format!("{name}/"));
            }
        }
        self.0.remove("");
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// The entries below `top` whose every name is one of the words: files, and the directories of globs. A module
    /// may be named without its ending. Each directory on the way goes to `passed`.
    pub fn find_below(&self, top: &Path, enters: &dyn Fn(&Path) -> bool, passed: &mut Vec<PathBuf>) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut pending = vec![(top.to_owned(), 1)];
        while let Some((directory, depth)) = pending.pop() {
            for entry in std::fs::read_dir(&directory).into_iter().flatten().flatten().take(MOST_ENTRIES) {
                let path = entry.path();
                let has = |name: Option<&OsStr>| name.and_then(OsStr::to_str).is_some_and(|name| self.0.contains(name));
                if !(has(path.file_name()) || (has(path.file_stem()) && has_ending_of_code(&path))) {
                    continue;
                }
                if path.is_file() || self.0.contains(&format!("{}/", entry.file_name().to_string_lossy())) {
                    found.push(path.clone());
                }
                if depth < DEEPEST && path.is_dir() && enters(&path) {
                    pending.push((path, depth + 1));
                }
            }
            passed.push(directory);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn spelled_paths_are_told_from_logs() {
        let mut scratch = Scratch::new();
        let home = scratch.places.home.clone();
        scratch.places.env.insert("HOME".into(), home.clone().into());
        let text = r#"#!/bin/sh
            . "$HOME"/a.sh; grep -f ~/b.txt; open("${HOME}/c.json") ~/$name
            echo >>"$HOME/out.txt" | tee -a ~/tee.txt; LOG=~/audit.log
            # ~/comment.sh"#;
        let found = spelled_paths(text, &scratch.places);
        assert_eq!(found.read, ["/bin/sh", "a.sh", "b.txt", "c.json"].map(|name| home.join(name)));
        assert_eq!(found.logs, ["out.txt", "tee.txt", "audit.log"].map(|name| home.join(name)));
    }

    #[test]
    fn a_path_is_found_however_it_is_put_together() {
        let scratch = Scratch::new();
        let wanted = [".claude/blocked.json", ".config/guard/deny.txt", "lib/rules.py", "guards.d/a"];
        for name in wanted.iter().chain(&["lib/other.py", "private/deny.txt", "comment"]) {
            scratch.write(&format!("home/{name}"), "");
        }
        let mut words = Words::default();
        words.add(
            r#"Path.home() / ".claude" / "blocked.json"; D=${XDG_CONFIG_HOME:-$HOME/.config}/guard; cat "$D/deny.txt"
            from lib.rules import x; for f in ~/guards.d/*; do
            # comment"#,
        );
        let mut found = words.find_below(&scratch.places.home, &|_| true, &mut Vec::new());
        found.sort();
        let expected = [".claude/blocked.json", ".config/guard/deny.txt", "guards.d", "lib/rules.py"];
        assert_eq!(found, expected.map(|name| scratch.places.home.join(name)));
    }
}
