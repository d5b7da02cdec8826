//! Finds the changes that must not reach the workspace: what the policy holds, and what git outside would run.

use std::io;
use std::path::{Component, Path, PathBuf};

use super::{Change, Content, Overlay};
use crate::git::{self, Kind, Route};
use crate::paths::normalize;
use crate::planner::{Protection, Scope};
use crate::policy::Policy;
use crate::rule::PathPattern;

impl Overlay {
    /// The protected paths that exist in the workspace, and the files that git's configuration names.
    pub(super) fn protected_paths(&self, policy: &Policy, own_config: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
        let scope = Scope {
            policy: policy.clone(),
            trees: vec![self.about.workspace.clone()],
            hidden: Vec::new(),
            frozen: Vec::new(),
            git_configuration: own_config.to_vec(),
        };
        Ok(Protection::search(scope).map_err(io::Error::other)?.found.into_iter().collect())
    }

    pub(super) fn is_protected(&self, change: &Change, policy: &Policy, protected_paths: &[PathBuf]) -> bool {
        let files = &policy.filesystem;
        let path = self.about.workspace.join(&change.path);
        let verdict = self.git_verdict(change, &path);
        // A harmless file of git's is let off the patterns for git's files, and no others.
        let is_lifted = |pattern: &PathPattern| {
            let is_gits = |name: PathBuf| name.ends_with(".git/config") || name.ends_with(".git/hooks");
            verdict.is_some() && pattern.nearest_match().is_some_and(is_gits)
        };
        let protected = files.protected.iter().filter(|pattern| !is_lifted(&pattern.value));
        let mut patterns = protected.chain(&files.deny_write).chain(&files.deny_read).map(|pattern| &pattern.value);
        let is_link = matches!(change.after, Some(Content::Link(_)));
        // A link could stand for a directory that holds a protected name.
        let leads_to_one = |pattern: &PathPattern| {
            is_link && (pattern.prefix().starts_with(&path) || pattern.names().any(|name| path.ends_with(name)))
        };
        verdict == Some(true)
            || patterns.any(|pattern| pattern.matches(&path) || leads_to_one(pattern))
            || protected_paths.iter().any(|other| path.starts_with(other) || (is_link && other.starts_with(&path)))
    }

    /// Whether a change to one of git's own files is a danger; `None` if it is no such file.
    ///
    /// A job can make any directory look like a repository, so each one above the file has a say.
    fn git_verdict(&self, change: &Change, path: &Path) -> Option<bool> {
        let is_git_dir = |directory: &&Path| {
            let has = |name| {
                [self.upper(directory), self.about.workspace.join(directory)]
                    .iter()
                    .any(|side| side.join(name).symlink_metadata().is_ok())
            };
            directory.ends_with(".git") || (has("HEAD") && (has("objects") || has("commondir")))
        };
        let as_entry = change.path.ends_with(".git").then(|| {
            let is_new_directory = change.before.is_none() && change.after == Some(Content::Directory);
            !is_new_directory && !self.new_text(change).is_some_and(|text| self.points_into_git(path, &text))
        });
        let git_dirs = change.path.ancestors().skip(1).filter(is_git_dir);
        git_dirs.filter_map(|git_dir| self.verdict_in(git_dir, change, path)).chain(as_entry).max()
    }

    /// The content of a file that the job added.
    fn new_text(&self, change: &Change) -> Option<Vec<u8>> {
        let is_added = change.before.is_none() && matches!(change.after, Some(Content::File { .. }));
        if is_added { git::read(&self.upper(&change.path)) } else { None }
    }

    fn points_into_git(&self, gitfile: &Path, text: &[u8]) -> bool {
        git::written_path(text, "gitdir: ").zip(gitfile.parent()).is_some_and(|(target, directory)| {
            // After a name, which may be a link, `..` could lead anywhere.
            let is_up = |part: &Component<'_>| *part == Component::ParentDir;
            !target.components().skip_while(is_up).any(|part| is_up(&part))
                && normalize(&directory.join(target)).starts_with(self.about.workspace.join(".git"))
        })
    }

    fn verdict_in(&self, git_dir: &Path, change: &Change, path: &Path) -> Option<bool> {
        let workspace = &self.about.workspace;
        let directory = path.parent()?;
        let mut names = change.path.strip_prefix(git_dir).ok()?.iter().map(|name| name.to_str().unwrap_or_default());
        match (names.next()?, names.next()) {
            _ if matches!(change.after, Some(Content::Link(_))) => Some(true),
            ("hooks", None) => Some(change.before.is_some()),
            ("hooks", Some(hook)) => Some(!hook.ends_with(".sample")),
            ("config" | "config.worktree", _) => {
                Some(!self.new_text(change).is_some_and(|text| git::is_inert_config(&text, directory, workspace)))
            }
            ("commondir", _) => Some(!self.new_text(change).is_some_and(|text| git::is_usual_commondir(path, &text))),
            // These would make a repository of a directory in which an earlier overlay left hooks.
            ("HEAD" | "objects", None) if change.before.is_none() => {
                let routes = [("hooks", Kind::Hooks), ("config", Kind::Config), ("commondir", Kind::CommonDir)];
                let mut routes = routes.map(|(name, kind)| Route::new(directory.join(name), kind)).into_iter();
                Some(
                    routes.any(|route| {
                        route.path.symlink_metadata().is_ok() && !git::dangers(&route, workspace).is_empty()
                    }),
                )
            }
            // Its `exec` lines would run when the user goes on with the rebase.
            ("rebase-merge", Some("git-rebase-todo")) => Some(change.after.is_some()),
            _ => None,
        }
    }
}
