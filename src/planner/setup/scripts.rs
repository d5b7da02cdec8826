//! Finds the files that a script names. It reads any language as text, so it guesses; a wrong guess shows too little.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::finder::is_program;
use crate::paths::normalize;
use crate::policy::Places;

const LONGEST_SCRIPT: u64 = 256 << 10;
const WRAPPER_BYTES: u64 = 1024;
const CODE_ENDINGS: [&str; 14] =
    ["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php", "lua", "jar", "awk"];

pub fn is_code(path: &Path) -> bool {
    is_program(path) || path.extension().is_some_and(|ending| CODE_ENDINGS.iter().any(|code| ending == *code))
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

/// The existing files that `text` names from the root, the home or a variable, or from above `directory`.
///
/// Comments are passed over, and so are logs, which a read-only view would break.
pub fn named_files(text: &str, directory: &Path, places: &Places) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for line in text.lines().map(str::trim_start) {
        if (line.starts_with('#') && !line.starts_with("#!")) || line.starts_with("//") {
            continue;
        }
        // In shell text a path may be quoted in parts, as in "$HOME"/x.
        let line = line.replace("HOME\"/", "HOME/").replace("}\"/", "}/").replace('>', " > ");
        let mut is_written = false;
        for word in line.split(|c: char| c.is_whitespace() || "\"'`=;:,()[]<|&!".contains(c)) {
            if !is_written && let Some(path) = locate(word, directory, places) {
                files.push(path);
            }
            is_written = matches!(word, ">" | "tee") || (is_written && (word.is_empty() || word.starts_with('-')));
        }
    }
    files.retain(|path| path.is_file() && (is_code(path) || !is_log(path)));
    files
}

fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains("log") || name.contains("history") || name.ends_with(".jsonl")
}

fn locate(word: &str, directory: &Path, places: &Places) -> Option<PathBuf> {
    // The start is often worked out, as in `$(dirname "$0")/../lib.sh`.
    if let Some(up) = word.find("../")
        && !word.starts_with('~')
    {
        return Some(normalize(&directory.join(&word[up..])));
    }
    let (start, rest) = word.split_once('/')?;
    let start = match start {
        "" => Path::new("/"),
        "~" => &places.home,
        _ => places.path_in(start.strip_prefix('$')?.trim_matches(['{', '}']))?,
    };
    Some(normalize(&start.join(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::scratch::Scratch;

    #[test]
    fn files_that_are_loaded_are_found_and_those_that_are_written_are_not() {
        let mut scratch = Scratch::new();
        let names = ["a.sh", "b.txt", "c.json", "lib/d.py", "out.txt", "tee.txt", "audit.log", "comment.sh"];
        let files = names.map(|name| scratch.write(&format!("home/{name}"), ""));
        let home = scratch.places.home.clone();
        scratch.places.env.insert("HOME".into(), home.clone().into());
        let text = r#"#!/bin/sh
            . "$HOME"/a.sh; grep -f ~/b.txt; open("${HOME}/c.json") ~/missing
            python3 "$(dirname "$0")/../lib/d.py" >>"$HOME/out.txt" | tee -a ~/tee.txt; LOG=~/audit.log
            # ~/comment.sh"#;
        let found = named_files(text, &home.join("hooks"), &scratch.places);
        assert_eq!(found[0], Path::new("/bin/sh"));
        assert_eq!(found[1..], files[..4]);
    }
}
