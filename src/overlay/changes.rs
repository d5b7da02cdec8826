//! Compares an overlay's upper layer with the workspace as it is now. No symlink is followed on either side.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use super::Overlay;
use crate::git::{self, Kind, Route};
use crate::paths::{normalize, resolve};
use crate::planner::Survey;
use crate::policy::Policy;
use crate::rule::PathPattern;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    File {
        executable: bool,
    },
    Link(PathBuf),
    Directory,
    /// A pipe, a socket or a device.
    Special,
}

/// Why a change is not applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It could run outside the sandbox, or the policy denies writing it.
    Protected,
    /// The workspace's own file has changed since the session began.
    Conflict,
}

#[derive(Clone, Debug)]
pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub before: Option<Content>,
    pub after: Option<Content>,
    pub obstacle: Option<Obstacle>,
}

fn content(path: &Path, metadata: &Metadata) -> io::Result<Content> {
    Ok(match metadata.file_type() {
        kind if kind.is_dir() => Content::Directory,
        kind if kind.is_file() => Content::File { executable: metadata.mode() & 0o100 != 0 },
        kind if kind.is_symlink() => Content::Link(fs::read_link(path)?),
        _ => Content::Special,
    })
}

fn has_attribute(path: &Path, name: &str, value: Option<&[u8]>) -> bool {
    let mut buffer = [0; 256];
    rustix::fs::lgetxattr(path, name, &mut buffer)
        .is_ok_and(|length| value.is_none_or(|value| buffer[..length] == *value))
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    let (mut a, mut b) = (BufReader::new(File::open(a)?), BufReader::new(File::open(b)?));
    loop {
        let (left, right) = (a.fill_buf()?, b.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        a.consume(length);
        b.consume(length);
    }
}

/// How far the two sides reach at some directory.
#[derive(Clone, Copy)]
struct Sides {
    upper: bool,
    host: bool,
    /// What the upper layer lacks here is deleted.
    opaque: bool,
    /// The user may have moved the host's directory here, which leaves the times of what is in it as they were.
    moved: bool,
}

impl Overlay {
    pub fn upper(&self, path: &Path) -> PathBuf {
        self.store.join("upper").join(path)
    }

    /// The changes, in an order in which they can be made. `own_config` is the user's git configuration.
    pub fn changes(&self, policy: &Policy, own_config: &[PathBuf]) -> io::Result<Vec<Change>> {
        super::open_up(&self.upper(Path::new("")))?;
        let mut changes = Vec::new();
        self.compare(Path::new(""), Sides { upper: true, host: true, opaque: false, moved: false }, &mut changes)?;

        let survey = Survey::of(policy, std::slice::from_ref(&self.about.workspace), |_| true, true);
        let routes = Survey::routes(policy, &survey.repositories, own_config).into_iter();
        let routes = routes
            .filter(|route| matches!(route.kind, Kind::Included | Kind::Settings | Kind::HooksElsewhere))
            .map(|route| route.path);
        let held: Vec<_> = survey.paths.into_keys().chain(routes).map(|path| resolve(&path)).collect();
        for change in &mut changes {
            if self.is_protected(change, policy, &held) {
                change.obstacle = Some(Obstacle::Protected);
            }
        }
        Ok(changes)
    }

    fn compare(&self, directory: &Path, sides: Sides, changes: &mut Vec<Change>) -> io::Result<()> {
        let mut names = BTreeSet::new();
        for (place, _) in
            [(self.upper(directory), sides.upper), (self.about.workspace.join(directory), sides.host && sides.opaque)]
                .iter()
                .filter(|(_, listed)| *listed)
        {
            names.extend(fs::read_dir(place)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?);
        }
        for path in names.into_iter().filter(|name| name != super::apply::UNFINISHED).map(|name| directory.join(name)) {
            let (upper, host) = (self.upper(&path), self.about.workspace.join(&path));
            let is_whiteout = |metadata: &Metadata| metadata.file_type().is_char_device() && metadata.rdev() == 0;
            let new = upper.symlink_metadata().ok().filter(|metadata| sides.upper && !is_whiteout(metadata));
            let old = host.symlink_metadata().ok().filter(|_| sides.host);
            let after = new
                .as_ref()
                .map(|metadata| content(&upper, metadata))
                .transpose()?
                .filter(|after| *after != Content::Special);
            let before = old.as_ref().map(|metadata| content(&host, metadata)).transpose()?;
            let (was_directory, is_directory) = (before == Some(Content::Directory), after == Some(Content::Directory));
            let is_file = matches!(after, Some(Content::File { .. }));
            if is_file && let Some(metadata) = new.filter(|metadata| metadata.mode() & 0o400 == 0) {
                fs::set_permissions(&upper, std::os::unix::fs::PermissionsExt::from_mode(metadata.mode() | 0o400))?;
            }

            let moved = sides.moved
                || old.as_ref().is_some_and(|old| was_directory && self.may_have_moved(old, directory, sides.opaque));
            let is_conflict = match old {
                Some(metadata) => moved || (!was_directory && (metadata.ctime(), metadata.ctime_nsec()) >= self.since),
                // The job changed a file that the host has since removed. One that it merely moved has this mark too.
                None => {
                    (is_file || is_directory)
                        && sides.host
                        && has_attribute(&upper, "user.overlay.origin", None)
                        && self.was_removed(directory)
                }
            };
            let differs = before != after || (is_file && !have_same_bytes(&upper, &host)?);
            let mut change = differs.then_some(Change {
                path: path.clone(),
                before,
                after,
                obstacle: is_conflict.then_some(Obstacle::Conflict),
            });
            // A directory is made before what is in it, and removed after that.
            changes.extend(change.take_if(|_| !was_directory));
            if was_directory || is_directory {
                let opaque = sides.opaque || !is_directory || has_attribute(&upper, "user.overlay.opaque", Some(b"y"));
                self.compare(&path, Sides { upper: is_directory, host: was_directory, opaque, moved }, changes)?;
            }
            changes.extend(change);
        }
        Ok(())
    }

    /// Whether a directory may have come into `parent` during the session. A move stamps the parent and the directory's
    /// ctime. So does work in both, which stamps its mtime too: that counts only where the job removed all of `parent`.
    fn may_have_moved(&self, directory: &Metadata, parent: &Path, parent_is_removed: bool) -> bool {
        let (changed, written) =
            ((directory.ctime(), directory.ctime_nsec()), (directory.mtime(), directory.mtime_nsec()));
        let parent = || self.about.workspace.join(parent).symlink_metadata();
        changed >= self.since
            && parent().is_ok_and(|parent| (parent.ctime(), parent.ctime_nsec()) >= self.since)
            && (changed != written || (parent_is_removed && self.begun().is_none_or(|begun| changed < begun)))
    }

    /// Whether the host may have removed something from `directory`. Once we have begun to apply, its time is ours.
    fn was_removed(&self, directory: &Path) -> bool {
        let changed = self
            .about
            .workspace
            .join(directory)
            .symlink_metadata()
            .is_ok_and(|metadata| (metadata.ctime(), metadata.ctime_nsec()) >= self.since);
        changed && !self.is_partly_applied()
    }

    fn is_protected(&self, change: &Change, policy: &Policy, held: &[PathBuf]) -> bool {
        let (files, path) = (&policy.filesystem, self.about.workspace.join(&change.path));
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
            || held.iter().any(|held| path.starts_with(held) || (is_link && held.starts_with(&path)))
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
        is_added.then(|| git::read(&self.upper(&change.path))).flatten()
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
        let (workspace, directory) = (&self.about.workspace, path.parent()?);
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
