//! Matches names and paths against globs. The policy and the file broker share it, so they cannot disagree.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os_text::any_path;

/// One step of a pattern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Segment {
    /// `**`
    AnyDepth,
    Name(String),
}

/// The paths that match, and all below them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    #[serde(with = "any_path")]
    pub prefix: PathBuf,
    pub rest: Vec<Segment>,
}

/// Whether `segments` match the relative path `below`, or a directory above it.
pub fn segments_match(segments: &[Segment], below: &Path, name_matches: impl Fn(&str, &str) -> bool) -> bool {
    if segments.is_empty() {
        return true;
    }
    let below = below.to_string_lossy();
    let mut names = below.split('/').filter(|name| !name.is_empty());
    let mut segments = segments.iter();
    let mut last_any_depth = None;
    loop {
        match segments.next() {
            None => return true,
            Some(Segment::AnyDepth) => last_any_depth = Some((segments.clone(), names.clone())),
            Some(Segment::Name(glob)) => {
                let Some(name) = names.next() else { return false };
                if !name_matches(glob, name) {
                    let Some((after, skipped)) = &mut last_any_depth else { return false };
                    skipped.next();
                    segments = after.clone();
                    names = skipped.clone();
                }
            }
        }
    }
}

/// `path` in lower case below `root`, if that differs. On some file systems it is the same file.
pub fn in_lower_case(path: &Path, root: &Path) -> Option<PathBuf> {
    let below = crate::paths::strip_directory(path, root)?.as_os_str();
    let has_capitals = below.as_encoded_bytes().iter().any(u8::is_ascii_uppercase);
    if has_capitals { Some(root.join(below.to_ascii_lowercase())) } else { None }
}

/// Whether `name` has glob syntax.
pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '\\'])
}

/// Matches one file name against a glob with `*`, `?`, `[set]` and backslash escapes.
pub fn glob_matches(mut glob: &str, mut name: &str) -> bool {
    let mut last_star = None;
    loop {
        if let Some(after) = glob.strip_prefix('*') {
            glob = after;
            last_star = Some((glob, name));
            continue;
        }
        let Some((c, rest)) = split_first(name) else { return glob.is_empty() };
        if let Some(after) = consume(glob, c) {
            glob = after;
            name = rest;
            continue;
        }
        let Some((after_star, (_, rest))) = last_star.and_then(|(glob, name)| Some((glob, split_first(name)?))) else {
            return false;
        };
        glob = after_star;
        name = rest;
        last_star = Some((glob, name));
    }
}

fn split_first(text: &str) -> Option<(char, &str)> {
    let mut chars = text.chars();
    Some((chars.next()?, chars.as_str()))
}

/// The rest of `glob`, if its first element matches `c`.
fn consume(glob: &str, c: char) -> Option<&str> {
    let (first, rest) = split_first(glob)?;
    let (matched, rest) = match first {
        '?' => (true, rest),
        '\\' => split_first(rest).map_or((c == '\\', rest), |(escaped, rest)| (c == escaped, rest)),
        '[' => in_set(rest, c).unwrap_or((c == '[', rest)),
        _ => (c == first, rest),
    };
    matched.then_some(rest)
}

/// Tests `c` against the set that opens `text`, and returns what follows it. `None` if the set is never closed.
fn in_set(text: &str, c: char) -> Option<(bool, &str)> {
    let negated = text.strip_prefix(['!', '^']);
    let text = negated.unwrap_or(text);
    let (end, _) = text.char_indices().skip(1).find(|&(_, member)| member == ']')?;
    let mut set = &text[..end];
    let mut found = false;
    while let Some((low, rest)) = split_first(set) {
        let (high, rest) = rest.strip_prefix('-').and_then(split_first).unwrap_or((low, rest));
        found |= (low..=high).contains(&c);
        set = rest;
    }
    Some((found != negated.is_some(), &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_know_sets_ranges_and_escapes() {
        for (glob, name) in [("*.env", ".env"), ("a?c", "aéc"), ("[a-c]x", "bx"), ("[!a]", "b"), ("[]]", "]")] {
            assert!(glob_matches(glob, name), "{glob} {name}");
        }
        assert!(glob_matches(r"\[id\]", "[id]") && glob_matches("a[", "a[") && glob_matches("*a*b", "aabab"));
        for (glob, name) in [("*.env", "a.envy"), ("a?", "a"), ("[a-c]", "d"), ("[!a]", "a"), (r"\*", "a")] {
            assert!(!glob_matches(glob, name), "{glob} {name}");
        }
    }
}
