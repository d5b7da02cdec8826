//! The paths that the broker asks about. It knows no reason for any of them.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::glob::{Pattern, Segment, glob_matches, in_lower_case, is_glob, segments_match};
use crate::paths::strip_directory;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    pub patterns: Vec<Pattern>,
    /// Entries with these names, wherever they are. They are in lower case, and match in any.
    pub names: Vec<String>,
}

/// A watch whose patterns are filed under a name that each of their matches has.
#[derive(Default)]
pub(super) struct WatchIndex {
    by_name: HashMap<Vec<u8>, Vec<Pattern>>,
    others: Vec<Pattern>,
    names: Vec<String>,
}

impl Pattern {
    fn matches(&self, path: &Path) -> bool {
        strip_directory(path, &self.prefix).is_some_and(|below| segments_match(&self.rest, below, glob_matches))
    }

    fn landmark(&self) -> Option<&[u8]> {
        for segment in &self.rest {
            if let Segment::Name(name) = segment
                && !is_glob(name)
            {
                return Some(name.as_bytes());
            }
        }
        Some(self.prefix.file_name()?.as_encoded_bytes())
    }
}

impl WatchIndex {
    pub fn new(watch: Watch) -> Self {
        let mut index = Self { names: watch.names, ..Self::default() };
        for pattern in watch.patterns {
            match pattern.landmark().map(<[u8]>::to_vec) {
                Some(name) => index.by_name.entry(name).or_default().push(pattern),
                None => index.others.push(pattern),
            }
        }
        index
    }

    /// `root` is the top of the tree that `path` is in.
    pub fn has(&self, path: &Path, root: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        self.names.iter().any(|watched| name.eq_ignore_ascii_case(watched))
            || self.matches(path)
            || in_lower_case(path, root).is_some_and(|path| self.matches(&path))
    }

    fn matches(&self, path: &Path) -> bool {
        let names = path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'/');
        let filed = names.filter_map(|name| self.by_name.get(name)).flatten();
        filed.chain(&self.others).any(|pattern| pattern.matches(path))
    }
}
