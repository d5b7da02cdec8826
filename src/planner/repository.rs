//! Lets git work inside a sandbox without letting a job steer the git outside.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::guards::Guards;
use crate::git::{self, Kind, Repository, Route};
use crate::paths::resolve;
use crate::policy::Places;
use crate::sandbox::{Access, Guard, GuardKind, OWN_DIR, Plan, Source, link_for};

const SHIM: &str = include_str!("git-shim.sh");
const SYSTEM_GITS: [&str; 2] = ["/usr/bin/git", "/usr/local/bin/git"];

/// A repository's configuration, of which the job has a copy to change.
#[derive(Debug)]
pub struct ConfigCopy {
    pub real: PathBuf,
    /// The directory in the sandbox that holds the copy, as `config`.
    pub directory: PathBuf,
    pub text: Vec<u8>,
}

/// Where the copies are.
pub fn copies_dir() -> PathBuf {
    Path::new(OWN_DIR).join("git")
}

/// The repository of a linked worktree or a submodule, which lies outside it.
///
/// An earlier job may have written the `.git` file, and anything in its private home. So the proof must lie inside the
/// directory that is to be shown: only someone who could already write there can have made it name this work tree.
pub fn outer_repository(workspace: &Path, places: &Places) -> Option<PathBuf> {
    let repository = Repository::at(&workspace.join(".git")).filter(|found| !found.git_dir.starts_with(workspace))?;
    let (directory, state) = (&repository.common_dir, resolve(&places.state_dir));
    let is_off_limits = directory.starts_with(&state)
        || state.starts_with(directory)
        || super::holds_home(directory, &places.home, places.uid);
    (!is_off_limits && repository.owns(workspace)).then_some(repository.common_dir)
}

/// Whether husky's directory is read-only, so that its installer, which `npm install` runs, would fail.
pub(super) fn freezes_husky(routes: &BTreeSet<Route>) -> bool {
    routes.iter().any(|route| route.kind == Kind::HooksElsewhere && route.path.ends_with(".husky"))
}

/// Guards the routes, which must exist. Git sees each configuration as a link to a private copy.
pub(super) fn guard(guards: &mut Guards<'_>, routes: &BTreeSet<Route>) -> Vec<ConfigCopy> {
    let mut made = Vec::new();
    let (configs, others): (Vec<_>, Vec<_>) = routes.iter().partition(|route| route.kind == Kind::Config);
    for Route { path, kind, .. } in others {
        match kind {
            Kind::Hooks | Kind::HooksElsewhere => guards.add_with_links(path),
            Kind::Link if path.is_dir() => guards.add(path, GuardKind::Pinned),
            _ => guards.add(path, GuardKind::ReadOnly),
        }
    }
    for Route { path, .. } in configs {
        let text = git::read(path)
            .filter(|text| !path.is_symlink() && guards.leaves_writable(path) && str::from_utf8(text).is_ok());
        guards.add(path, text.as_ref().map_or(GuardKind::ReadOnly, |_| GuardKind::Linked(made.len())));
        made.extend(text.map(|text| ConfigCopy {
            real: path.clone(),
            directory: copies_dir().join(made.len().to_string()),
            text,
        }));
    }
    made
}

pub(super) fn mount_copies(plan: &mut Plan, copies: &[ConfigCopy]) {
    if !copies.is_empty() {
        plan.mount(copies_dir(), Source::Memory { mode: 0o700 });
        plan.grant(copies_dir(), Access::Write, false);
    }
    for (number, copy) in copies.iter().enumerate() {
        plan.mount(copy.directory.join("config"), Source::Seed(String::from_utf8_lossy(&copy.text).into_owned()));
        plan.mount(link_for(number), Source::Symlink(copy.directory.join("config")));
    }
}

/// Where guards hold files that git might track, adds the shim that keeps those out of commits. Returns its directory.
pub(super) fn mount_shim(plan: &mut Plan, workspace: &Path) -> Option<PathBuf> {
    let list = |kind: GuardKind| -> String {
        let in_work_tree = |guard: &&Guard| {
            let below = guard.path.strip_prefix(workspace).ok().filter(|below| !below.as_os_str().is_empty());
            guard.kind == kind
                && below.is_some_and(|below| !below.iter().any(|name| name == ".git"))
                && guard.path.exists()
        };
        plan.guards
            .iter()
            .filter(in_work_tree)
            .map(|guard| String::from_utf8_lossy(guard.path.as_os_str().as_bytes()) + "\0")
            .collect()
    };
    let (frozen, hidden) = (list(GuardKind::ReadOnly), list(GuardKind::Hidden));
    if (frozen.is_empty() && hidden.is_empty()) || !Path::new("/bin/bash").exists() {
        return None;
    }
    let directory = Path::new(OWN_DIR).join("shims");
    for (name, text) in [("git", SHIM.to_owned()), ("frozen", frozen), ("hidden", hidden)] {
        plan.mount(directory.join(name), Source::Text(text));
    }
    // A login shell resets PATH, and some programs name git by its path.
    for git in SYSTEM_GITS.iter().filter(|git| Path::new(git).symlink_metadata().is_ok_and(|found| found.is_file())) {
        plan.mount(format!("{}/real{git}", directory.display()), Source::Host(git.into(), Access::Read));
        plan.mount(git, Source::Text(SHIM.to_owned()));
    }
    Some(directory)
}
