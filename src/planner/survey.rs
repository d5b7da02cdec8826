//! Finds the paths that match patterns, and the other names that those have.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::walk::{Entry, Gaps, walk};
use crate::rule::{PathPattern, glob_matches, is_glob};
use crate::sandbox::glob::Segment;

/// Installed packages often carry their authors' settings, and nobody starts an agent there.
pub const PACKAGE_DIRS: [&str; 2] = ["node_modules", "site-packages"];

/// A pattern to look for.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub pattern: PathPattern,
    /// Built-in entries do not count inside installed packages.
    pub is_built_in: bool,
}

impl Wanted {
    pub fn matches(&self, path: &Path) -> bool {
        self.pattern.matches(path) && !self.is_exempt(path)
    }

    /// Whether `path` is in a directory of packages that does not itself match.
    pub fn is_exempt(&self, path: &Path) -> bool {
        let mut below_prefix = path
            .ancestors()
            .take_while(|above| above.starts_with(self.pattern.prefix()) && *above != self.pattern.prefix());
        self.is_built_in
            && below_prefix
                .any(|above| PACKAGE_DIRS.iter().any(|name| above.ends_with(name)) && !self.pattern.matches(above))
    }
}

/// What is in the trees now.
#[derive(Debug, Default)]
pub struct Survey {
    /// The topmost matches, as they were reached, each with the number of its pattern. Those of a pattern without
    /// wildcards need not exist.
    pub paths: BTreeMap<PathBuf, usize>,
    /// Each `.git`, and each other directory that git would take for a repository.
    pub repositories: BTreeSet<PathBuf>,
    pub unreadable: Vec<PathBuf>,
}

impl Survey {
    /// Each pattern is looked for below the directories that `roots` gives for it.
    pub fn of(wanted: &[Wanted], roots: impl Fn(&Wanted) -> Vec<PathBuf>) -> Self {
        let mut survey = Self::default();
        let mut searches: BTreeMap<PathBuf, Vec<(usize, &Wanted)>> = BTreeMap::new();
        for (number, one) in wanted.iter().enumerate() {
            let nearest = one.pattern.nearest_match();
            if let Some(path) = nearest.filter(|path| one.pattern.is_literal() || path.symlink_metadata().is_ok()) {
                survey.paths.entry(path).or_insert(number);
            }
            if one.pattern.is_literal() {
                continue;
            }
            for root in roots(one) {
                if one.pattern.matches(&root) {
                    survey.paths.entry(root.clone()).or_insert(number);
                }
                searches.entry(root).or_default().push((number, one));
            }
        }
        for (root, wanted) in &searches {
            survey.search(root, wanted);
        }
        survey
    }

    fn search(&mut self, root: &Path, wanted: &[(usize, &Wanted)]) {
        let names = Names::of(wanted);
        let depth = wanted.iter().map(|(_, one)| one.pattern.max_depth().unwrap_or(usize::MAX)).max().unwrap_or(0);
        let goes_everywhere = wanted.iter().any(|(_, one)| !one.is_built_in);
        let first_match = |path: &Path| wanted.iter().find(|(_, one)| one.matches(path)).map(|(number, _)| *number);
        let mut gaps = Gaps::default();
        walk(root, depth, usize::MAX, &mut gaps, |entry| {
            let is_packages = PACKAGE_DIRS.iter().any(|name| entry.name == name.as_bytes());
            if (self.notes_repository(entry) || is_packages) && !goes_everywhere {
                return false;
            }
            if !names.has(entry.name) {
                return entry.kind == FileType::Directory;
            }
            let path = entry.path();
            if let Some(number) = first_match(&path) {
                self.paths.entry(path).or_insert(number);
                return false;
            }
            // A link is entered where a pattern names it, as `**/.claude/settings.json` names `.claude`. Only once.
            let is_below_link = || entry.directory.ancestors().take_while(|above| *above != root).any(Path::is_symlink);
            let is_named_link = entry.kind == FileType::Symlink && !is_below_link();
            if is_named_link {
                self.note_paths_through(&path, wanted);
            }
            entry.kind == FileType::Directory || is_named_link
        });
        self.unreadable.extend(gaps.unreadable);
    }

    /// Adds what the patterns spell out below a link, whether or not it is there.
    fn note_paths_through(&mut self, link: &Path, wanted: &[(usize, &Wanted)]) {
        let plain = |segment| {
            if let Segment::Name(name) = segment
                && !is_glob(&name)
            {
                Some(name)
            } else {
                None
            }
        };
        for (number, one) in wanted.iter().filter(|(_, one)| !one.is_exempt(link)) {
            for rest in one.pattern.rest_below(link) {
                if let Some(below) = rest.into_iter().map(plain).collect::<Option<PathBuf>>() {
                    self.paths.entry(link.join(below)).or_insert(*number);
                }
            }
        }
    }

    /// Returns whether the entry is a `.git`.
    fn notes_repository(&mut self, entry: &Entry<'_>) -> bool {
        let has = |name| entry.directory.join(name).symlink_metadata().is_ok();
        if entry.name == b".git" {
            self.repositories.insert(entry.path());
        } else if entry.name == b"HEAD"
            && !entry.directory.iter().any(|name| name == ".git")
            && (has("objects") || has("commondir"))
        {
            self.repositories.insert(entry.directory.to_owned());
        }
        entry.name == b".git"
    }
}

/// Those of `trees` that lie below a pattern's start, and that start itself if `is_shown`.
pub fn roots_of(pattern: &PathPattern, trees: &[PathBuf], is_shown: bool) -> Vec<PathBuf> {
    let prefix = pattern.prefix();
    let mut roots: Vec<_> = trees.iter().filter(|tree| tree.starts_with(prefix) && *tree != prefix).cloned().collect();
    if is_shown {
        roots.push(prefix.to_owned());
    }
    roots
}

/// The names in `trees` of each file at or just below `paths` that has several, with the value that came with it.
pub fn hard_links<'a, T: Copy>(paths: impl Iterator<Item = (&'a Path, T)>, trees: &[PathBuf]) -> Vec<(PathBuf, T)> {
    let mut shared = BTreeMap::new();
    for (path, value) in paths {
        let mut note = |file: &Path| {
            if let Ok(metadata) = file.symlink_metadata()
                && metadata.is_file()
                && metadata.nlink() > 1
            {
                shared.insert(metadata.ino(), (metadata.dev(), value));
            }
        };
        note(path);
        walk(path, 2, 200, &mut Gaps::default(), |entry| {
            note(&entry.path());
            entry.kind == FileType::Directory
        });
    }
    let mut found = Vec::new();
    if shared.is_empty() {
        return found;
    }
    for tree in trees {
        walk(tree, usize::MAX, usize::MAX, &mut Gaps::default(), |entry| {
            if let Some((device, value)) = shared.get(&entry.inode)
                && entry.path().symlink_metadata().is_ok_and(|metadata| metadata.dev() == *device)
            {
                found.push((entry.path(), *value));
            }
            entry.kind == FileType::Directory
        });
    }
    found
}

/// The names that patterns spell out. Any other entry cannot be where a match starts.
struct Names<'a> {
    plain: BTreeSet<&'a [u8]>,
    /// Which bytes a plain name starts with.
    starts: [bool; 256],
    globs: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn of(wanted: &[(usize, &'a Wanted)]) -> Self {
        let mut names = Self { plain: BTreeSet::new(), starts: [false; 256], globs: Vec::new() };
        for name in wanted.iter().flat_map(|(_, one)| one.pattern.names()) {
            if is_glob(name) {
                names.globs.push(name);
            } else if let Some(&first) = name.as_bytes().first() {
                names.starts[usize::from(first)] = true;
                names.plain.insert(name.as_bytes());
            }
        }
        names
    }

    fn has(&self, name: &[u8]) -> bool {
        name.first().is_some_and(|&first| self.starts[usize::from(first)] && self.plain.contains(name))
            || self.globs.iter().any(|glob| glob_matches(glob, &String::from_utf8_lossy(name)))
    }
}
