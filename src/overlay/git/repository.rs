//! Compares the three versions of a repository: at launch, as the job left it, and as the user has it now.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::state::{self, Baseline, CHECKOUT, State, Values};
use crate::git::ObjectFormat;
use crate::overlay::Overlay;

/// A repository's own git directory, or that of one of its linked worktrees.
pub struct GitDir {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub at_launch: Values,
    pub jobs: Values,
    pub users: Values,
    /// The names whose value the job changed to one that the user does not have.
    pub edits: BTreeSet<String>,
}

pub struct Repository {
    pub format: ObjectFormat,
    /// The repository's own directory, which holds the objects and the branches, and then its worktrees'.
    pub git_dirs: Vec<GitDir>,
}

/// Whether `name` says what is checked out, or what is under way there.
pub fn is_checkout(name: &str) -> bool {
    CHECKOUT.contains(&name.split('/').next().unwrap_or(name))
}

impl GitDir {
    fn open(overlay: &Overlay, path: PathBuf, format: ObjectFormat, baseline: &mut Baseline) -> io::Result<Self> {
        let host = overlay.about.workspace.join(&path);
        let state = match baseline.get(&path) {
            Some(state) => state.clone(),
            None => State::as_it_was(&host, overlay.since, format)?,
        };
        let at_launch = state.values();
        let jobs = state.with_upper(&overlay.upper(Path::new("")), &path, format)?.values();
        let users = State::of(&host, format)?.values();
        baseline.insert(&path, state);

        let mut git_dir = Self { path, at_launch, jobs, users, edits: BTreeSet::new() };
        for name in git_dir.at_launch.keys().chain(git_dir.jobs.keys()) {
            // Where both fetched, the user's record of the remote is as good as the job's.
            let is_fetched_twice = name.starts_with("refs/remotes/") && git_dir.user_changed(name);
            if git_dir.job_changed(name) && git_dir.jobs.get(name) != git_dir.users.get(name) && !is_fetched_twice {
                git_dir.edits.insert(name.clone());
            }
        }
        Ok(git_dir)
    }

    pub fn job_changed(&self, name: &str) -> bool {
        self.jobs.get(name) != self.at_launch.get(name)
    }

    /// A value that equals the job's does not count: an interrupted `apply` may have written it.
    pub fn user_changed(&self, name: &str) -> bool {
        self.users.get(name) != self.at_launch.get(name) && self.users.get(name) != self.jobs.get(name)
    }

    pub fn user_changes(&self) -> impl Iterator<Item = &String> {
        self.at_launch.keys().chain(self.users.keys()).filter(|name| self.user_changed(name))
    }

    pub fn is_removed_by_job(&self) -> bool {
        !self.jobs.contains_key("HEAD") && self.at_launch.contains_key("HEAD")
    }

    /// The branches that are checked out or being rebased here, by the user or by the job.
    pub fn branches_in_use(&self) -> BTreeSet<&str> {
        let mut branches = BTreeSet::new();
        for values in [&self.users, &self.jobs] {
            branches.extend(values.get("HEAD").and_then(|head| head.strip_prefix("ref: ")));
            for name in ["rebase-merge/head-name", "rebase-apply/head-name"] {
                branches.extend(values.get(name).map(String::as_str));
            }
        }
        branches
    }

    /// One of the user's references that stays, and that could not exist beside `name`: `a` is in the way of `a/b`.
    pub fn ref_in_the_way(&self, name: &str) -> Option<String> {
        let mut others = state::names_below(&self.users, name);
        others.extend(name.match_indices('/').map(|(end, _)| name[..end].to_owned()));
        others.into_iter().find(|other| {
            if self.edits.contains(other) { self.jobs.contains_key(other) } else { self.users.contains_key(other) }
        })
    }
}

impl Repository {
    pub fn open(overlay: &Overlay, path: &Path, baseline: &mut Baseline) -> io::Result<Self> {
        let host = overlay.about.workspace.join(path);
        let format = ObjectFormat::of_repository(&host);
        let mut git_dirs = vec![GitDir::open(overlay, path.to_owned(), format, baseline)?];
        for worktree in state::linked_worktrees(&host) {
            git_dirs.push(GitDir::open(overlay, path.join(worktree), format, baseline)?);
        }
        Ok(Self { format, git_dirs })
    }

    pub fn main(&self) -> &GitDir {
        &self.git_dirs[0]
    }

    /// The git directory that holds `path`, and the name that it has there.
    pub fn locate(&self, path: &Path) -> Option<(&GitDir, String)> {
        for git_dir in self.git_dirs.iter().rev() {
            if let Ok(name) = path.strip_prefix(&git_dir.path) {
                return Some((git_dir, name.to_string_lossy().into_owned()));
            }
        }
        None
    }

    /// Something that the user changed about what is checked out in `git_dir`.
    pub fn users_checkout_change<'a>(&'a self, git_dir: &'a GitDir) -> Option<&'a str> {
        let branch = git_dir.branches_in_use().into_iter().find(|branch| self.main().user_changed(branch));
        branch.or_else(|| git_dir.user_changes().map(String::as_str).find(|name| is_checkout(name)))
    }

    fn jobs_checkout_change<'a>(&'a self, git_dir: &'a GitDir) -> Option<&'a str> {
        let branch = git_dir.branches_in_use().into_iter().find(|branch| self.main().edits.contains(*branch));
        branch.or_else(|| git_dir.edits.iter().map(String::as_str).find(|name| is_checkout(name)))
    }

    /// Why the job's changes to `git_dir` cannot be put together with the user's, if they cannot.
    pub fn conflict_in(&self, git_dir: &GitDir) -> Option<String> {
        let is_unknown = |name: &&String| git_dir.at_launch.get(*name).is_some_and(|value| value == state::UNKNOWN);
        if let Some(name) = git_dir.edits.iter().find(is_unknown) {
            return Some(format!(
                "you and the job both changed {}, or git rewrote it after the launch",
                described(name)
            ));
        }
        if let Some(name) = git_dir.edits.iter().find(|name| name.starts_with("refs/") && git_dir.user_changed(name)) {
            return Some(format!("you and the job both changed {}", described(name)));
        }
        // `HEAD`, its branch and the index say together what the next commit is, so one side must supply them all.
        if let (Some(users), Some(jobs)) = (self.users_checkout_change(git_dir), self.jobs_checkout_change(git_dir)) {
            return Some(format!("you changed {}, and the job changed {}", described(users), described(jobs)));
        }
        if git_dir.edits.contains("shallow") && git_dir.user_changed("shallow") {
            return Some("you and the job both changed how deep this shallow clone is".to_owned());
        }
        for name in git_dir.edits.iter().filter(|name| name.starts_with("refs/") && git_dir.jobs.contains_key(*name)) {
            if let Some(other) = git_dir.ref_in_the_way(name) {
                return Some(format!("{} cannot exist beside {}", described(name), described(&other)));
            }
        }
        None
    }
}

/// A file or reference, in the words of git's user.
pub fn described(name: &str) -> String {
    if let Some(branch) = name.strip_prefix("refs/heads/") {
        return format!("the branch {branch}");
    }
    let words = match name.split('/').next() {
        Some("index") => "what is staged",
        Some("reftable") => "the references",
        Some("rebase-merge" | "rebase-apply") => "a rebase in progress",
        Some("MERGE_HEAD") => "a merge in progress",
        _ => name,
    };
    words.to_owned()
}
