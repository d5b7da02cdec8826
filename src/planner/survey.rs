//! Finds the paths that a policy denies or protects. It runs at launch, to guard them, and at the end, to find new ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::walk::{self, Entry, Gaps};
use crate::git::{self, Route};
use crate::paths::resolve;
use crate::policy::{NewProtected, Policy, Sourced};
use crate::rule::{PathPattern, glob_matches, is_glob};

/// How many entries a quick survey lists. See "Protected paths" in docs/files.md.
const QUICK: usize = 1000;
/// Installed packages often carry their authors' settings, and nobody starts an agent there.
const PACKAGE_DIRS: [&str; 2] = ["node_modules", "site-packages"];

/// Why a path is held. The strictest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Protected,
    Unwritable,
    Unreadable,
}

/// What is in the trees now.
#[derive(Debug, Default)]
pub struct Survey {
    /// The topmost matches, as they were reached. Those of a pattern without wildcards need not exist.
    pub paths: BTreeMap<PathBuf, Hold>,
    /// Each `.git`.
    pub repositories: Vec<PathBuf>,
    /// Other directories that git would take for a repository.
    pub bare_repositories: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
    /// It was a quick one, and did not reach every directory.
    pub unfinished: bool,
    /// A quick one would not have.
    pub is_large: bool,
}

type Wanted<'a> = (&'a Sourced<PathPattern>, Hold);

impl Survey {
    /// Wildcards are looked for in `trees`, and below any other start for which `is_shown` holds. Unless the survey is
    /// `thorough`, the built-in protected names alone do not make it list a large tree.
    pub fn of(policy: &Policy, trees: &[PathBuf], is_shown: impl Fn(&Path) -> bool, thorough: bool) -> Self {
        let (files, workspace) = (&policy.filesystem, &policy.anchors.workspace);
        let lists = [
            (&files.protected, Hold::Protected),
            (&files.deny_write, Hold::Unwritable),
            (&files.deny_read, Hold::Unreadable),
        ];
        let mut survey = Self::default();
        let mut searches: BTreeMap<PathBuf, Vec<Wanted<'_>>> = BTreeMap::new();
        // Most patterns start at the workspace.
        let mut shown = HashMap::new();
        for (pattern, hold) in
            lists.into_iter().flat_map(|(list, hold)| list.iter().map(move |pattern| (pattern, hold)))
        {
            let prefix = pattern.value.prefix();
            if let Some(path) = pattern
                .value
                .nearest_match()
                .filter(|path| pattern.value.is_literal() || path.symlink_metadata().is_ok())
            {
                survey.hold(path, hold);
            }
            if pattern.value.is_literal() {
                continue;
            }
            let is_shown = *shown.entry(prefix.as_os_str()).or_insert_with(|| is_shown(prefix));
            let inside = trees.iter().map(PathBuf::as_path).filter(|tree| tree.starts_with(prefix) && *tree != prefix);
            for root in inside.chain(is_shown.then_some(prefix)) {
                if pattern.value.matches(root) {
                    survey.hold(root.to_owned(), hold);
                }
                searches.entry(root.to_owned()).or_default().push((pattern, hold));
            }
        }
        let tops = trees.iter().chain([workspace]).map(|tree| tree.join(".git"));
        survey.repositories.extend(tops.filter(|entry| entry.symlink_metadata().is_ok()));
        let thorough = thorough || files.new_protected_paths.value == NewProtected::Quarantine;
        for (root, wanted) in &searches {
            survey.search(root, wanted, thorough, root.starts_with(workspace));
        }
        survey.repositories.sort();
        survey.repositories.dedup();
        survey
    }

    /// The routes that the policy protects: those of the repositories at `entries`, and the user's own settings.
    pub fn routes(policy: &Policy, entries: &[PathBuf], own_config: &[PathBuf]) -> BTreeSet<Route> {
        let (workspace, home) = (&policy.anchors.workspace, &policy.anchors.home);
        let protects =
            |name: &str| policy.filesystem.protected.iter().any(|entry| entry.value.matches(&workspace.join(name)));
        let (config, hooks) = (protects(".git/config"), protects(".git/hooks"));
        let top = policy.setup.repository.as_ref().unwrap_or(workspace);
        let mut routes = git::routes(entries, own_config, top, home);
        routes.extend(super::settings::files(home).map(|path| Route::new(path, git::Kind::Settings)));
        let is_granted_by_name =
            |path: &Path| policy.filesystem.allow_write.iter().any(|grant| resolve(&grant.value) == resolve(path));
        routes.retain(|route| match route.kind {
            git::Kind::Settings => config && !is_granted_by_name(&route.path),
            git::Kind::Config | git::Kind::Included => config,
            git::Kind::Hooks | git::Kind::HooksElsewhere | git::Kind::Template => hooks,
            git::Kind::CommonDir | git::Kind::Link | git::Kind::ForeignWorktree => config || hooks,
        });
        routes
    }

    fn hold(&mut self, path: PathBuf, hold: Hold) {
        // Git's own files are found by following git, and held in their own way.
        if hold > Hold::Protected || !(path.ends_with(".git/config") || path.ends_with(".git/hooks")) {
            let held = self.paths.entry(path).or_insert(hold);
            *held = hold.max(*held);
        }
    }

    fn search(&mut self, root: &Path, wanted: &[Wanted<'_>], thorough: bool, in_workspace: bool) {
        let chosen: Vec<_> = wanted.iter().filter(|(pattern, _)| !pattern.origin.is_default()).copied().collect();
        let depth_of = |wanted: &[Wanted<'_>]| {
            wanted.iter().map(|(pattern, _)| pattern.value.max_depth().unwrap_or(usize::MAX)).max()
        };
        let depth = depth_of(wanted).unwrap_or(0);
        if thorough || depth_of(&chosen) == Some(depth) {
            return self.list(root, wanted, depth, usize::MAX, in_workspace);
        }
        self.list(root, wanted, depth, QUICK, in_workspace);
        if let Some(depth) = depth_of(&chosen) {
            self.list(root, &chosen, depth, usize::MAX, false);
        }
    }

    fn list(&mut self, root: &Path, wanted: &[Wanted<'_>], depth: usize, budget: usize, finds_repositories: bool) {
        let names = Names::of(wanted);
        let enters_git = wanted.iter().any(|(_, hold)| *hold > Hold::Protected);
        let mut gaps = Gaps::default();
        walk::walk(root, depth, budget, &mut gaps, |entry| {
            if finds_repositories && self.notes_repository(entry) && !enters_git {
                return false;
            }
            if !names.has(entry.name) {
                return entry.kind == FileType::Directory;
            }
            let path = entry.path();
            let is_package = path
                .strip_prefix(root)
                .is_ok_and(|below| below.iter().any(|name| PACKAGE_DIRS.iter().any(|own| name == *own)));
            let counts = |(pattern, _): &&Wanted<'_>| !(is_package && pattern.origin.is_default());
            let strictest = |path: &Path| {
                wanted
                    .iter()
                    .filter(counts)
                    .filter(|(pattern, _)| pattern.value.matches(path))
                    .map(|(_, hold)| *hold)
                    .max()
            };
            let hold = strictest(&path);
            if let Some(hold) = hold.filter(|hold| Some(*hold) > strictest(entry.directory)) {
                self.hold(path.clone(), hold);
            }
            // A link is entered where a pattern names it, as `**/.claude/settings.json` names `.claude`. Only once.
            let is_named_link =
                || !entry.directory.ancestors().take_while(|above| *above != root).any(Path::is_symlink);
            hold != Some(Hold::Unreadable)
                && (entry.kind == FileType::Directory
                    || (entry.kind == FileType::Symlink && hold.is_none() && is_named_link()))
        });
        self.unreadable.extend(gaps.unreadable);
        self.unfinished |= gaps.unfinished;
        self.is_large |= gaps.unfinished || gaps.cost > QUICK;
    }

    /// Returns whether the entry is a `.git`.
    fn notes_repository(&mut self, entry: &Entry<'_>) -> bool {
        let has = |name| entry.directory.join(name).symlink_metadata().is_ok();
        match entry.name {
            b".git" => self.repositories.push(entry.path()),
            b"HEAD" if !entry.directory.iter().any(|name| name == ".git") && (has("objects") || has("commondir")) => {
                self.bare_repositories.push(entry.directory.to_owned());
            }
            _ => {}
        }
        entry.name == b".git"
    }
}

/// The names that patterns spell out. Any other entry cannot be where a match starts.
struct Names<'a> {
    plain: BTreeSet<&'a [u8]>,
    /// Which bytes a plain name starts with.
    starts: [bool; 256],
    globs: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn of(wanted: &[Wanted<'a>]) -> Self {
        let mut names = Self { plain: BTreeSet::new(), starts: [false; 256], globs: Vec::new() };
        for name in wanted.iter().flat_map(|(pattern, _)| pattern.value.names()) {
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
