//! Finds every file through which a repository tells git what to run.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::config::{self, Entry};
use crate::paths::{normalize, resolve, resolve_with_links};

/// Git's own limit on nested includes.
const DEEPEST_INCLUDE: usize = 10;

/// The directories behind a `.git`, free of symlinks.
#[derive(Clone, Debug)]
pub struct Repository {
    pub git_dir: PathBuf,
    /// Holds the objects, references, configuration and hooks. It differs for a linked worktree.
    pub common_dir: PathBuf,
}

/// The path in a file of one line, such as `commondir`, exactly as git reads it: blanks count, and a NUL ends it.
pub fn written_path<'a>(text: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let line = &text[..text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)];
    Some(OsStr::from_bytes(line.strip_prefix(prefix.as_bytes())?.split(|byte| *byte == 0).next()?).as_ref())
}

/// Resolves a path, but stops at a link in `/proc`, which would lead git somewhere else than us.
fn follow(path: &Path) -> PathBuf {
    let (real, links) = resolve_with_links(path);
    links.into_iter().find(|link| link.starts_with("/proc")).unwrap_or(real)
}

/// What a file of one line points to.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(follow(&file.parent()?.join(written_path(&super::read(file)?, prefix)?)))
}

/// `path`, and each name that it stands for on the way to a file.
pub fn each_name(path: &Path) -> BTreeSet<PathBuf> {
    const MOST_LINKS: usize = 40;
    let placed = |path: &Path| Some(resolve(path.parent()?).join(path.file_name()?));
    let next = |name: &PathBuf| placed(&name.parent()?.join(fs::read_link(name).ok()?));
    std::iter::successors(placed(path), next).take(MOST_LINKS).chain([path.to_owned()]).collect()
}

/// The top of the work tree that `directory` is in.
///
/// One that holds the home does not count, since it would be all of the user's files. Nor does one above `directory`
/// that is another user's, as in git itself: anybody can make `/tmp/.git`.
pub fn work_tree_of<'a>(directory: &'a Path, home: &Path, uid: u32) -> Option<&'a Path> {
    let top = directory.ancestors().find(|above| above.join(".git").symlink_metadata().is_ok())?;
    let is_own = |path: &Path| path.symlink_metadata().is_ok_and(|metadata| metadata.uid() == uid);
    let is_trusted = top == directory || (is_own(top) && is_own(&top.join(".git")));
    (is_trusted && !home.starts_with(top)).then_some(top)
}

/// Shows `each` a file's entries, up to where git would refuse it.
fn each_entry(file: &Path, mut each: impl FnMut(Entry)) {
    config::scan(&super::read(file).unwrap_or_default(), |entry| {
        each(entry);
        Some(())
    });
}

impl Repository {
    /// `entry` is a `.git` directory or file, or a bare repository.
    pub fn at(entry: &Path) -> Option<Self> {
        let git_dir = if entry.is_dir() { follow(entry) } else { pointer(entry, "gitdir: ")? };
        Some(Self { common_dir: pointer(&git_dir.join("commondir"), "").unwrap_or_else(|| git_dir.clone()), git_dir })
    }

    /// The list of steps of an unfinished rebase, if `git rebase --continue` would run a command from it.
    pub fn pending_commands(&self) -> Option<PathBuf> {
        let path = self.git_dir.join("rebase-merge/git-rebase-todo");
        let runs = |line: &str| matches!(line.split_whitespace().next(), Some("exec" | "x"));
        String::from_utf8_lossy(&super::read(&path)?).lines().any(runs).then_some(path)
    }

    /// Whether this is a whole repository, laid out as git does it, that has `work_tree` as a linked worktree or is
    /// its submodule. No link is followed on the way back, because a job may have made one.
    pub fn owns(&self, work_tree: &Path) -> bool {
        let Self { git_dir, common_dir } = self;
        let names_it = || {
            if git_dir == common_dir {
                return Some(normalize(&git_dir.join(self.configured_work_tree()?)) == work_tree);
            }
            let back = normalize(&git_dir.join(written_path(&super::read(&git_dir.join("gitdir"))?, "")?));
            Some(git_dir.parent()? == common_dir.join("worktrees") && back == work_tree.join(".git"))
        };
        names_it() == Some(true)
            && [git_dir, common_dir].iter().all(|directory| directory.join("HEAD").is_file())
            && common_dir.join("objects").is_dir()
    }

    fn configured_work_tree(&self) -> Option<String> {
        let mut last = None;
        config::scan(&super::read(&self.git_dir.join("config"))?, |entry| {
            if entry.key.is("core", "worktree") {
                last = Some(entry.value);
            }
            Some(())
        })?;
        last
    }

    /// The work tree that the repository itself names, as a linked worktree's and a submodule's do.
    fn named_work_tree(&self) -> Option<PathBuf> {
        if self.git_dir != self.common_dir {
            return Some(pointer(&self.git_dir.join("gitdir"), "")?.parent()?.to_owned());
        }
        Some(resolve(&self.git_dir.join(self.configured_work_tree()?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// `config` or `config.worktree`.
    Config,
    /// A file that a configuration includes.
    Included,
    /// One of the user's own settings files, or a file that those name.
    Settings,
    Hooks,
    /// The target of `core.hooksPath`.
    HooksElsewhere,
    /// The target of `init.templateDir`, whose hooks each new repository gets.
    Template,
    CommonDir,
    /// A `.git` file, the `gitdir` file that points back to one, or a symlink in the place of a repository.
    Link,
    /// The directory of a linked worktree that is somewhere else. Git would prune it if it cannot see that place.
    ForeignWorktree,
}

/// A path that git obeys. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub path: PathBuf,
    pub kind: Kind,
    /// The configuration file that names it, if one does.
    pub named_by: Option<PathBuf>,
}

impl Route {
    /// Whether git would obey it, though we cannot read it.
    pub fn is_too_large(&self) -> bool {
        matches!(self.kind, Kind::Config | Kind::Included | Kind::Settings)
            && self.path.metadata().is_ok_and(|metadata| metadata.len() > super::LARGEST_FILE)
    }

    pub fn new(path: PathBuf, kind: Kind) -> Self {
        Self { path, kind, named_by: None }
    }

    /// The directory to which it sends git for a repository, if it does that.
    pub fn destination(&self) -> Option<PathBuf> {
        match self.kind {
            Kind::CommonDir => pointer(&self.path, ""),
            Kind::Link => {
                pointer(&self.path, "gitdir: ").or_else(|| self.path.is_symlink().then(|| follow(&self.path)))
            }
            _ => None,
        }
    }
}

/// The routes of the repositories at `entries`, and of their submodules and worktrees. `own` is the user's
/// configuration, which applies to each.
pub fn routes(entries: &[PathBuf], own: &[PathBuf], workspace: &Path, home: &Path) -> BTreeSet<Route> {
    let mut search = Search { found: BTreeSet::new(), seen: BTreeSet::new(), own, workspace, home };
    for entry in entries {
        if !entry.is_dir() || entry.is_symlink() {
            search.add(entry.clone(), Kind::Link);
        }
        if let Some(repository) = Repository::at(entry) {
            search.repository(&repository, work_tree_around(entry));
        }
    }
    if search.seen.is_empty() {
        for file in own {
            search.configuration(file, Kind::Settings, workspace);
        }
    }
    search.found.extend(own.iter().flat_map(|file| each_name(file)).map(|name| Route::new(name, Kind::Settings)));
    search.found
}

/// The directory that holds `entry`, if that is a `.git` and not a bare repository.
fn work_tree_around(entry: &Path) -> Option<&Path> {
    if entry.ends_with(".git") { entry.parent() } else { None }
}

struct Search<'a> {
    found: BTreeSet<Route>,
    seen: BTreeSet<PathBuf>,
    own: &'a [PathBuf],
    workspace: &'a Path,
    home: &'a Path,
}

impl Search<'_> {
    fn add(&mut self, path: PathBuf, kind: Kind) {
        self.found.insert(Route::new(path, kind));
    }

    fn repository(&mut self, repository: &Repository, work_tree: Option<&Path>) {
        let Repository { git_dir, common_dir } = repository;
        if !self.seen.insert(git_dir.clone()) {
            return;
        }
        let named = repository.named_work_tree();
        let work_tree = work_tree.or(named.as_deref()).unwrap_or(git_dir);
        self.add(git_dir.join("commondir"), Kind::CommonDir);
        self.add(common_dir.join("hooks"), Kind::Hooks);
        for file in [common_dir.join("config"), git_dir.join("config.worktree")] {
            self.configuration(&file, Kind::Included, work_tree);
            self.add(file, Kind::Config);
        }
        for file in self.own {
            self.configuration(file, Kind::Settings, work_tree);
        }
        if work_tree.join(".git").is_file() {
            self.add(work_tree.join(".git"), Kind::Link);
        }
        if git_dir != common_dir {
            let is_foreign = !work_tree.starts_with(self.workspace);
            self.add(
                if is_foreign { git_dir.clone() } else { git_dir.join("gitdir") },
                if is_foreign { Kind::ForeignWorktree } else { Kind::Link },
            );
            let main = Repository { git_dir: common_dir.clone(), common_dir: common_dir.clone() };
            self.repository(&main, work_tree_around(common_dir));
        }
        self.below(&git_dir.join("modules"));
        self.below(&git_dir.join("worktrees"));
    }

    /// A submodule's name may hold slashes, so its directory is at any depth.
    fn below(&mut self, directory: &Path) {
        if directory.is_symlink() {
            self.add(directory.to_owned(), Kind::Link);
        }
        for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.is_symlink() {
                self.add(path.clone(), Kind::Link);
            }
            if path.join("HEAD").symlink_metadata().is_ok() {
                if let Some(repository) = Repository::at(&path) {
                    self.repository(&repository, None);
                }
            } else if !path.is_symlink() {
                self.below(&path);
            }
        }
    }

    /// Every include counts, whatever its condition: a job can change the branch that one tests. `kind` is theirs.
    fn configuration(&mut self, file: &Path, kind: Kind, work_tree: &Path) {
        // One file has endless names, such as `hooks/../config`. Breadth first, it is met at its least depth.
        let mut pending = VecDeque::from([(file.to_owned(), 0)]);
        let mut read = BTreeSet::new();
        while let Some((file, depth)) = pending.pop_front() {
            let directory = file.parent().unwrap_or(&file);
            if !read.insert((resolve(directory), resolve(&file))) {
                continue;
            }
            let route = |path, kind| Route { path, kind, named_by: Some(file.clone()) };
            each_entry(&file, |entry| {
                if entry.value.is_empty() {
                    return;
                }
                let is_include = entry.key.is_include() && depth < DEEPEST_INCLUDE;
                if entry.key.is("core", "hookspath") {
                    let mut hooks = entry.path(work_tree, self.home);
                    // Husky's own directory holds stubs, which run the scripts beside it.
                    if hooks.ends_with(".husky/_") {
                        hooks.pop();
                    }
                    self.found.insert(route(hooks, Kind::HooksElsewhere));
                } else if kind == Kind::Settings && entry.key.is("init", "templatedir") {
                    self.found.insert(route(entry.path(work_tree, self.home), Kind::Template));
                } else if is_include || (kind == Kind::Settings && entry.key.names_patterns()) {
                    let path = entry.path(directory, self.home);
                    self.found.insert(route(path.clone(), kind));
                    if is_include {
                        pending.push_back((path.clone(), depth + 1));
                    }
                    if kind == Kind::Settings {
                        self.found.extend(each_name(&path).into_iter().map(|name| route(name, kind)));
                    }
                }
            });
        }
    }
}

/// What, at a route that a job may have made, could make git run something. A link is judged by its destination.
pub fn dangers(Route { path, kind, .. }: &Route, workspace: &Path) -> Vec<PathBuf> {
    let directory = path.parent().unwrap_or(path);
    let is_harmless = match kind {
        Kind::Link | Kind::ForeignWorktree => true,
        _ if path.is_symlink() => false,
        Kind::Hooks => {
            let Ok(hooks) = fs::read_dir(path) else { return vec![path.clone()] };
            let is_live = |hook: &PathBuf| hook.extension().is_none_or(|extension| extension != "sample");
            return hooks.flatten().map(|entry| entry.path()).filter(is_live).collect();
        }
        Kind::CommonDir => is_usual_commondir(path, &super::read(path).unwrap_or_default()),
        Kind::Config => super::read(path).is_some_and(|text| is_inert_config(&text, directory, workspace)),
        Kind::Included | Kind::Settings | Kind::HooksElsewhere | Kind::Template => false,
    };
    if is_harmless { Vec::new() } else { vec![path.clone()] }
}

/// Whether this is what `git worktree add` writes. It is empty for a moment.
pub fn is_usual_commondir(path: &Path, text: &[u8]) -> bool {
    path.ancestors().nth(2).is_some_and(|above| above.ends_with("worktrees"))
        && written_path(text, "").is_some_and(|to| to == Path::new("../..") || to == Path::new(""))
}

/// Whether the configuration of the repository at `git_dir` makes git run nothing, and write only in `workspace` or in
/// a work tree that names this repository in turn, as a submodule's does.
pub fn is_inert_config(text: &[u8], git_dir: &Path, workspace: &Path) -> bool {
    let is_own = |work_tree: PathBuf| {
        work_tree.starts_with(workspace) || pointer(&work_tree.join(".git"), "gitdir: ").is_some_and(|to| to == git_dir)
    };
    let stays_inside = |entry: &Entry| entry.key.is("core", "worktree") && is_own(follow(&git_dir.join(&entry.value)));
    config::parse(text)
        .is_some_and(|entries| entries.iter().all(|entry| super::keys::is_inert(entry) || stays_inside(entry)))
}
