//! Decides changes to git's own files, so that a job cannot steer the git that runs outside.
//!
//! Git takes any directory with a `HEAD` for a repository, so the rules hold in those as well as in each `.git`.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::scene::{ALLOW, Permit, Refusal, Ruling, Scene, install};
use super::{git_config, index_copy};
use crate::git::{self, Kind};
use crate::paths::normalize;
use crate::policy::{NewProtected, SCRATCH_DIRS};
use crate::sandbox::broker::protocol::{Answer, Operation};

/// The entries that a broker asks about, wherever they are, and the directories in which it asks about everything.
pub const WATCHED_NAMES: [&str; 16] = [
    ".git",
    "config",
    "config.lock",
    "config.worktree",
    "config.worktree.lock",
    "commondir",
    "gitdir",
    "head",
    "index",
    "index.lock",
    "packed-refs",
    "grafts",
    "alternates",
    "attributes",
    "sparse-checkout",
    "git-rebase-todo",
];
pub const WATCHED_DIRECTORIES: [&[&str]; 3] = [&["hooks"], &["refs"], &[".git", "worktrees"]];
/// How the name of a stash's index starts.
pub const STASH_INDEX: &str = "index.stash.";
const STAGE: Ruling = Ok(Permit::Answer(Answer::Stage { at_stat: false }));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The `.git` itself, be it a directory or a file.
    Entry,
    Config,
    /// Git writes a new configuration here, and then renames it.
    ConfigLock,
    Hook,
    CommonDir,
    /// A linked worktree's `gitdir`, which says where that is.
    WorktreePath,
    Head,
    Reference,
    PackedReferences,
    Index,
    IndexLock,
    /// The index from which `git stash` makes a commit.
    StashIndex,
    /// It changes what a commit seems to hold, or what is checked out.
    Replacement,
    RebaseSteps,
    Other,
}

/// A path in a git directory.
pub struct GitFile<'a> {
    pub git_dir: &'a Path,
    pub part: Part,
    path: &'a Path,
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name))
}

impl<'a> GitFile<'a> {
    /// `None` if `path` is in no git directory, and would make none.
    pub fn at(scene: Scene<'_>, path: &'a Path) -> Option<Self> {
        if !scene.protection.protects_git_config && !scene.protection.protects_git_hooks {
            return None;
        }
        if is_named(path, ".git") {
            return Some(Self { git_dir: path, part: Part::Entry, path });
        }
        let tree = scene.protection.tree_of(path)?;
        let directories: Vec<_> = path.ancestors().skip(1).take_while(|above| above.starts_with(tree)).collect();
        let mut git_dir: Option<&Path> = None;
        for directory in directories.into_iter().rev() {
            let holds = |name| git_dir.is_some_and(|outer| directory.starts_with(outer.join(name)));
            // These hold files called `HEAD` of their own.
            let is_inner = ["refs", "logs", "hooks", "info", "objects"].into_iter().any(holds);
            let is_record = git_dir.is_some_and(|outer| directory.parent() == Some(&outer.join("worktrees")));
            let has_head = || path == directory.join("HEAD") || scene.view.has(&directory.join("HEAD"));
            if is_named(directory, ".git") || is_record || (!is_inner && has_head()) {
                git_dir = Some(directory);
            }
        }
        let git_dir = git_dir?;
        let below = path.strip_prefix(git_dir).ok()?.to_string_lossy().to_ascii_lowercase();
        let is_in = |directory| Path::new(&below).starts_with(directory);
        let part = match below.as_str() {
            "config" | "config.worktree" if scene.protection.protects_git_config => Part::Config,
            "config.lock" | "config.worktree.lock" if scene.protection.protects_git_config => Part::ConfigLock,
            _ if is_in("hooks") && scene.protection.protects_git_hooks => Part::Hook,
            "commondir" => Part::CommonDir,
            "gitdir" => Part::WorktreePath,
            "head" => Part::Head,
            "packed-refs" => Part::PackedReferences,
            "index" => Part::Index,
            "index.lock" => Part::IndexLock,
            name if name.starts_with(STASH_INDEX) && !name.ends_with(".lock") => Part::StashIndex,
            "info/grafts" | "info/attributes" | "info/sparse-checkout" | "objects/info/alternates" => Part::Replacement,
            _ if is_in("refs/replace") => Part::Replacement,
            _ if is_in("refs") => Part::Reference,
            "rebase-merge/git-rebase-todo" => Part::RebaseSteps,
            _ => Part::Other,
        };
        Some(Self { git_dir, part, path })
    }

    fn refuse(&self, reason: &str) -> Ruling {
        Err(Refusal::of_git(self.path, reason))
    }

    /// The directory with the references that this git directory uses.
    fn common_dir(&self) -> &Path {
        let records = self.git_dir.parent().filter(|records| records.ends_with("worktrees"));
        records.and_then(Path::parent).filter(|common| common.join("HEAD").exists()).unwrap_or(self.git_dir)
    }

    /// Whether nothing may be left here that would mislead the next job.
    pub fn must_stay_clean(&self, scene: Scene<'_>) -> bool {
        scene.session.policy().filesystem.new_protected_paths.value == NewProtected::Quarantine
            && scene.session.files.repositories.borrow().own().any(|own| self.git_dir.starts_with(own))
    }

    /// `content` is that of a staged file.
    pub fn decide(&self, scene: Scene<'_>, operation: &Operation, content: Option<&[u8]>) -> Ruling {
        let is_made = scene.session.files.repositories.borrow().is_made(self.git_dir);
        let is_pinned = scene.session.files.repositories.borrow().is_pinned(self.git_dir);
        if !is_made && !is_pinned && self.is_foreign_record(scene) {
            return self.refuse("it belongs to a worktree that is outside the sandbox");
        }
        if let Operation::Symlink(target) = operation {
            // Git makes such a link to learn whether the file system has them.
            let is_trial = self.part == Part::Other && target == Path::new("testing");
            return if is_trial { ALLOW } else { self.refuse("a link in a repository would send git elsewhere") };
        }
        match (self.part, operation) {
            (Part::Other, Operation::MakeDirectory) if self.path.parent() == Some(&self.git_dir.join("worktrees")) => {
                self.note_made(scene, self.path)
            }
            (Part::StashIndex, Operation::Rename(source)) => index_copy::check_stash(scene, self.git_dir, source),
            (Part::Other | Part::IndexLock | Part::StashIndex, _) => ALLOW,
            (_, Operation::Link(_) | Operation::MakeNode | Operation::Exchange(_)) => {
                self.refuse("git would obey whatever is put there")
            }
            (Part::ConfigLock, _) => self.config_lock(scene, operation),
            (Part::Entry, _) => self.entry(scene, operation, content, is_pinned),
            (Part::RebaseSteps, _) => {
                scene.session.files.repositories.borrow_mut().note_rebase(self.git_dir);
                ALLOW
            }
            (_, Operation::RemoveDirectory) => ALLOW,
            (Part::Hook, _) => self.hook(scene, operation, content, is_made, is_pinned),
            (Part::Config | Part::CommonDir | Part::WorktreePath | Part::Head, Operation::Remove) if is_pinned => {
                self.refuse("the workspace's own repository needs it")
            }
            (Part::Config | Part::CommonDir | Part::WorktreePath, Operation::Remove) => ALLOW,
            // `git init` changes its mode and back, to learn whether the file system keeps modes.
            (Part::Config, Operation::Metadata) => ALLOW,
            (Part::CommonDir | Part::WorktreePath, Operation::Metadata) if is_made => ALLOW,
            (Part::Config, _) => self.config(scene, operation, content, is_made),
            (Part::CommonDir | Part::WorktreePath, _) => self.record(scene, operation, content, is_made, is_pinned),
            (Part::Head, _) if !scene.view.has(self.path) && !is_made => self.new_head(scene, operation),
            (Part::Index, Operation::Create | Operation::Write) if self.must_stay_clean(scene) && !is_made => {
                self.refuse("only git may write the index")
            }
            (Part::Index, _) => ALLOW,
            (Part::Replacement | Part::PackedReferences, _) if self.must_stay_clean(scene) => {
                self.replacement(scene, operation)
            }
            (Part::Head | Part::Reference | Part::PackedReferences | Part::Replacement, _) => self.note_job(scene),
        }
    }

    fn note_made(&self, scene: Scene<'_>, git_dir: &Path) -> Ruling {
        scene.session.files.repositories.borrow_mut().note_made(git_dir);
        ALLOW
    }

    /// An overlay's commits count as a job's when they are applied.
    fn note_job(&self, scene: Scene<'_>) -> Ruling {
        if scene.view.is_live {
            let begun = scene
                .session
                .files
                .repositories
                .borrow_mut()
                .begin_job(&scene.session.places().state_dir, self.common_dir());
            begun.map_err(|error| Refusal::failed(self.path, "note which commits are yours", error))?;
        }
        ALLOW
    }

    /// Whether this is the record of a linked worktree that the job cannot see. Git would prune it.
    fn is_foreign_record(&self, scene: Scene<'_>) -> bool {
        let text = scene.view.read(&self.git_dir.join("gitdir"));
        let work_tree = text.as_deref().and_then(|text| git::written_path(text, ""));
        self.git_dir.parent().is_some_and(|records| records.ends_with("worktrees"))
            && work_tree.is_some_and(|path| scene.protection.tree_of(&normalize(&self.git_dir.join(path))).is_none())
    }

    /// The bytes that a rename or a staged file would put here.
    fn offered(&self, scene: Scene<'_>, operation: &Operation, content: Option<&[u8]>) -> Option<Vec<u8>> {
        match operation {
            Operation::Rename(source) => scene.view.read(source),
            // A shell closes the descriptor that it opened before anything is written to its copy.
            _ => content.filter(|content| !content.is_empty()).map(<[u8]>::to_vec),
        }
    }

    fn accept(&self, scene: Scene<'_>, operation: &Operation, bytes: &[u8]) -> Ruling {
        if let Operation::Rename(source) = operation { install(scene.view, self.path, source, bytes) } else { ALLOW }
    }

    fn entry(&self, scene: Scene<'_>, operation: &Operation, content: Option<&[u8]>, is_pinned: bool) -> Ruling {
        const REASON: &str = "a `.git` file may only lead to a worktree or submodule of the repository around it";
        let parent = self.path.parent().unwrap_or(self.path);
        let policy = &scene.protection.scope.policy;
        let is_top =
            parent == policy.anchors.workspace || scene.protection.scope.trees.iter().any(|tree| tree == parent);
        match operation {
            Operation::MakeDirectory => self.note_made(scene, self.path),
            Operation::RemoveDirectory => {
                if scene.view.entries(self.path).is_empty() {
                    scene.session.files.repositories.borrow_mut().note_removed(self.path);
                }
                ALLOW
            }
            Operation::MakeUnsearchable if is_pinned => self.refuse("git would no longer find its hooks"),
            Operation::Metadata | Operation::MakeUnsearchable => ALLOW,
            _ if is_top => self.refuse("it says where the workspace's repository is"),
            Operation::Remove => ALLOW,
            Operation::Create | Operation::Write => STAGE,
            _ => match self.offered(scene, operation, content) {
                Some(text) if leads_to_known_repository(scene, self.path, &text) => {
                    self.accept(scene, operation, &text)
                }
                _ => self.refuse(REASON),
            },
        }
    }

    fn config(&self, scene: Scene<'_>, operation: &Operation, content: Option<&[u8]>, is_made: bool) -> Ruling {
        if is_made && *operation == Operation::Create {
            return STAGE;
        }
        let Some(text) = self.offered(scene, operation, content) else {
            if matches!(operation, Operation::Rename(_)) {
                return self.refuse(git_config::UNREADABLE);
            }
            return self.refuse("it could make git run a program. `git config` can set the harmless keys");
        };
        if scene.view.inside(&crate::planner::copy_of_config(self.path)).exists() {
            return git_config::change_with_logins(scene, self.git_dir, self.path, &text).map(Permit::Answer);
        }
        match git_config::check(scene, self.git_dir, self.path, &text)? {
            Answer::Allow => self.accept(scene, operation, &text),
            other => Ok(Permit::Answer(other)),
        }
    }

    /// The user's git installs its own lock unchecked, so a job may touch only one that it has made.
    fn config_lock(&self, scene: Scene<'_>, operation: &Operation) -> Ruling {
        let mut repositories = scene.session.files.repositories.borrow_mut();
        if *operation == Operation::Create {
            repositories.locks.insert(self.path.to_owned());
        }
        if repositories.locks.contains(self.path) {
            ALLOW
        } else {
            self.refuse("another git is writing its configuration there")
        }
    }

    fn hook(
        &self,
        scene: Scene<'_>,
        operation: &Operation,
        content: Option<&[u8]>,
        is_made: bool,
        is_pinned: bool,
    ) -> Ruling {
        let hooks = self.git_dir.join("hooks");
        let is_sample = self.path.extension().is_some_and(|extension| extension == "sample");
        let is_users = |bytes: Option<Vec<u8>>| bytes.is_some_and(|bytes| self.is_copy_of_users_hook(scene, &bytes));
        match operation {
            Operation::MakeDirectory if is_made || self.path == hooks => ALLOW,
            Operation::Metadata | Operation::Remove if is_made => ALLOW,
            Operation::Create if is_sample => ALLOW,
            Operation::Remove if !is_pinned && (is_sample || is_users(scene.view.read(self.path))) => ALLOW,
            Operation::Create if is_made && !self.users_hooks(scene).is_empty() => STAGE,
            Operation::Install if is_users(content.map(<[u8]>::to_vec)) => ALLOW,
            _ => self.refuse("git would run it outside the sandbox"),
        }
    }

    /// The hooks of this name in the user's template and in the workspace's repository.
    fn users_hooks(&self, scene: Scene<'_>) -> Vec<PathBuf> {
        let below = self.path.strip_prefix(self.git_dir).unwrap_or(self.path);
        let templates = scene.protection.routes.iter().filter(|route| route.kind == Kind::Template);
        let mut places: Vec<_> = templates.map(|route| route.path.join(below)).collect();
        places.extend(scene.session.files.repositories.borrow().own().map(|own| own.join(below)));
        places.retain(|place| place.is_file());
        places
    }

    fn is_copy_of_users_hook(&self, scene: Scene<'_>, bytes: &[u8]) -> bool {
        self.users_hooks(scene).iter().any(|hook| git::read(hook).as_deref() == Some(bytes))
    }

    /// The two files that tie a linked worktree's record to its repository and its directory.
    fn record(
        &self,
        scene: Scene<'_>,
        operation: &Operation,
        content: Option<&[u8]>,
        is_made: bool,
        is_pinned: bool,
    ) -> Ruling {
        const REASON: &str = "it would send git to another directory";
        let is_record = GitFile::at(scene, self.git_dir)
            .is_some_and(|outer| self.git_dir.parent() == Some(&outer.git_dir.join("worktrees")));
        if !is_record || is_pinned || (self.part == Part::CommonDir && !is_made) {
            return self.refuse(REASON);
        }
        if matches!(operation, Operation::Create | Operation::Write) {
            return STAGE;
        }
        let Some(text) = self.offered(scene, operation, content) else { return self.refuse(REASON) };
        if self.part == Part::CommonDir {
            return if git::is_usual_commondir(self.path, &text) {
                self.accept(scene, operation, &text)
            } else {
                self.refuse(REASON)
            };
        }
        let entry = normalize(&self.git_dir.join(git::written_path(&text, "").unwrap_or(Path::new(""))));
        let is_scratch = SCRATCH_DIRS.iter().any(|scratch| entry.starts_with(scratch))
            && !entry.starts_with(&scene.session.places().home);
        if entry.ends_with(".git") && (scene.protection.tree_of(&entry).is_some() || (is_made && is_scratch)) {
            return self.accept(scene, operation, &text);
        }
        Err(outside_the_workspace(entry.parent().unwrap_or(&entry)))
    }

    /// This makes a repository of a directory whose files nobody has judged.
    fn new_head(&self, scene: Scene<'_>, operation: &Operation) -> Ruling {
        if *operation == Operation::MakeDirectory {
            return ALLOW;
        }
        let is_live = |hook: &PathBuf| hook.extension().is_none();
        let hooks = self.git_dir.join("hooks");
        let has_hooks =
            scene.view.metadata(&hooks).is_some_and(|found| found.is_symlink() || found.mode() & 0o500 != 0o500)
                || scene.view.entries(&hooks).iter().any(is_live);
        let mut is_harmless = !has_hooks && !scene.view.has(&self.git_dir.join("commondir"));
        for config in ["config", "config.worktree"].map(|name| self.git_dir.join(name)) {
            if scene.view.metadata(&config).is_some_and(|found| !found.is_dir()) {
                let text = scene.view.read(&config).filter(|text| git_config::admit_whole(scene, self.git_dir, text));
                is_harmless &= text.is_some_and(|text| renew(scene, &config, &text).is_ok());
            }
        }
        if !is_harmless {
            return self.refuse("it would make a repository of a directory whose configuration or hooks run a program");
        }
        self.note_made(scene, self.git_dir)?;
        self.note_job(scene)
    }

    fn replacement(&self, scene: Scene<'_>, operation: &Operation) -> Ruling {
        let replacements = |text: &[u8]| -> Vec<String> {
            String::from_utf8_lossy(text)
                .lines()
                .filter(|line| line.contains("refs/replace/"))
                .map(str::to_owned)
                .collect()
        };
        match (self.part, self.offered(scene, operation, None)) {
            _ if matches!(operation, Operation::Remove | Operation::MakeDirectory) => self.note_job(scene),
            (Part::PackedReferences, Some(text))
                if replacements(&text) == replacements(&scene.view.read(self.path).unwrap_or_default()) =>
            {
                self.note_job(scene)?;
                self.accept(scene, operation, &text)
            }
            _ => Err(Refusal::new(
                self.path,
                "filesystem.new_protected_paths",
                "It would change what git gives the next job, which filesystem.new_protected_paths = \"quarantine\" forbids.",
            )),
        }
    }
}

/// Puts a new file with the checked bytes in the place of one that the job may hold open.
fn renew(scene: Scene<'_>, path: &Path, text: &[u8]) -> std::io::Result<()> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(std::io::ErrorKind::InvalidInput)?;
    let within = rustix::fs::ResolveFlags::IN_ROOT | rustix::fs::ResolveFlags::NO_SYMLINKS;
    let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
    let directory =
        File::from(rustix::fs::openat2(&*scene.view.root, directory, flags, rustix::fs::Mode::empty(), within)?);
    crate::sandbox::broker::install(directory, name, &scene.view.copy_with(path, text)?).map(drop)
}

pub fn outside_the_workspace(path: &Path) -> Refusal {
    let reason = "It is outside the workspace, and would exist in the sandbox only. \
        The user can grant its directory with `corral allow write`.";
    Refusal::new(path, "filesystem.allow_write", reason)
}

/// Whether a `.git` file at `path` with this text leads where the rules above hold, and where no link can be put on
/// the way without removing the file too.
pub fn leads_to_known_repository(scene: Scene<'_>, path: &Path, text: &[u8]) -> bool {
    let (Some(written), Some(directory)) = (git::written_path(text, "gitdir: "), path.parent()) else { return false };
    // After a name, which may become a link, `..` could lead anywhere.
    let is_up = |part: &Component<'_>| *part == Component::ParentDir;
    if written.components().skip_while(is_up).any(|part| is_up(&part)) {
        return false;
    }
    let git_dir = normalize(&directory.join(written));
    let mut outer: Vec<_> = scene.session.files.repositories.borrow().own().cloned().collect();
    outer.extend(directory.ancestors().skip(1).map(|above| above.join(".git")));
    let is_inside = |outer: &PathBuf| {
        ["modules", "worktrees"].iter().any(|name| git_dir.parent().is_some_and(|it| it.starts_with(outer.join(name))))
    };
    let head = git_dir.join("HEAD");
    outer.iter().any(is_inside)
        && GitFile::at(scene, &head).is_some_and(|file| file.git_dir == git_dir)
        && !git_dir.ancestors().any(|above| {
            scene.view.metadata(above).is_some_and(|found| found.is_symlink())
                && scene.protection.tree_of(above).is_some()
        })
}
