//! Lets git work inside a sandbox without letting a job steer the git outside.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::setup::is_program;
use crate::git::{self, ObjectFormat, Repository, index};
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Places, Policy, Setup, UnshownProgram};
use crate::sandbox::{Access, Guard, GuardKind, Mount, Plan, Source, link_for};

/// Husky has a stub for each of git's hooks, and a few files more.
const MOST_STUBS: usize = 64;

/// The repository that lies outside the workspace: that of a subdirectory, a linked worktree or a submodule.
///
/// An earlier job may have written a `.git` file, and anything in its private home. So the proof must lie inside the
/// directory that is to be shown: only someone who could already write there can have made it name this work tree.
pub fn outer_repository(policy: &Policy, places: &Places) -> Option<PathBuf> {
    let workspace = &policy.anchors.workspace;
    let top = policy.setup.repository.as_ref().unwrap_or(workspace);
    let repository = Repository::at(&top.join(".git")).filter(|found| !found.git_dir.starts_with(workspace))?;
    if repository.common_dir == top.join(".git") {
        return Some(repository.common_dir);
    }
    let directory = &repository.common_dir;
    let state = resolve(&places.state_dir);
    let is_off_limits = directory.starts_with(&state)
        || state.starts_with(directory)
        || super::holds_home(directory, &places.home, places.uid);
    (!is_off_limits && repository.owns(top)).then_some(repository.common_dir)
}

/// What covers some of git's hooks and settings in the sandbox, as the sources of [`GuardKind::Replaced`].
#[derive(Default)]
pub(super) struct StandIns(Vec<Mount>);

/// Has a copy of each file of git's configuration that holds a login, without that. Only the supervisor changes those.
const CONFIG_COPIES: &str = "/.corral/git-config";

pub fn copy_of_config(file: &Path) -> PathBuf {
    Path::new(CONFIG_COPIES).join(git::ObjectFormat::Sha1.id_of_blob(file.as_os_str().as_encoded_bytes()))
}

impl StandIns {
    /// A CI runner leaves its token in the checkout's configuration.
    pub fn hide_logins(&mut self, layout: &Layout, guards: &mut Vec<Guard>, top: &Path) {
        let mut number = self.0.len();
        for path in git::logins::files(top) {
            let is_hidden = guards.iter().any(|guard| guard.kind == GuardKind::Hidden && path.starts_with(&guard.path));
            let text = git::read(&path).filter(|_| !is_hidden && layout.host_access(&path).is_some());
            let Some(shown) = text.and_then(|text| git::logins::hide(&String::from_utf8_lossy(&text))) else {
                continue;
            };
            if self.0.iter().all(|mount| mount.target != Path::new(CONFIG_COPIES)) {
                self.0.push(Mount { target: CONFIG_COPIES.into(), source: Source::Memory { mode: 0o755 } });
            }
            while guards
                .iter()
                .any(|guard| matches!(guard.kind, GuardKind::Replaced { number: taken, .. } if taken == number))
            {
                number += 1;
            }
            self.0.push(Mount { target: copy_of_config(&path), source: Source::Seed(shown) });
            self.0.push(Mount { target: link_for(number), source: Source::Inside(copy_of_config(&path)) });
            guards.retain(|guard| guard.path != path);
            guards.push(Guard { path, kind: GuardKind::Replaced { number, writable: false } });
        }
    }

    pub fn mount(self, plan: &mut Plan) {
        for mount in self.0 {
            if matches!(mount.source, Source::Memory { .. }) && mount.target != Path::new(CONFIG_COPIES) {
                plan.grant(&mount.target, Access::Write, true);
            }
            plan.mounts.push(mount);
        }
    }
}

/// Gives a job its own copy of husky's stubs, which `npm install` writes again, and makes each hook that cannot be
/// shown fail.
pub(super) fn replace_hooks(
    layout: &mut Layout,
    guards: &mut Vec<Guard>,
    setup: &Setup,
    is_writable: bool,
) -> StandIns {
    let mut mounts = StandIns::default();
    let mut numbers = 0..;
    let mut all_stubs: Vec<_> = setup.husky.iter().map(|husky| resolve(husky).join("_")).collect();
    all_stubs.retain(|stubs| layout.host_access(stubs).is_some() && (is_writable || stubs.exists()));
    for (stubs, number) in all_stubs.into_iter().zip(&mut numbers) {
        let copy = link_for(number);
        mounts.0.push(Mount { target: copy.clone(), source: Source::Memory { mode: 0o755 } });
        // Only what the sandbox shows may be copied.
        let is_readable = |path: &Path| {
            resolve(path) == path
                && !guards.iter().any(|guard| guard.kind == GuardKind::Hidden && path.starts_with(&guard.path))
        };
        for entry in std::fs::read_dir(&stubs).into_iter().flatten().flatten().take(MOST_STUBS) {
            if !is_readable(&entry.path()) {
                continue;
            }
            let Some(bytes) = git::read(&entry.path()) else { continue };
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let source = if is_program(&entry.path()) { Source::Script(text) } else { Source::Seed(text) };
            mounts.0.push(Mount { target: copy.join(entry.file_name()), source });
        }
        guards.push(Guard { path: stubs, kind: GuardKind::Replaced { number, writable: true } });
    }
    for (hook, number) in setup.unshown_hooks.iter().zip(numbers) {
        // Git comes to the first name that the sandbox lacks, or to a hidden file.
        let (real, links) = resolve_with_links(&hook.path);
        let names = links.into_iter().chain([real.clone()]);
        let missing = names.filter(|name| !setup.links.contains(name)).find(|name| layout.host_access(name).is_none());
        match missing {
            Some(name) if name.is_dir() => {
                layout.put(name.join(hook.path.file_name().unwrap_or_default()), failing(hook))
            }
            Some(name) => layout.put(name, failing(hook)),
            None => {
                mounts.0.push(Mount { target: link_for(number), source: failing(hook) });
                guards.retain(|guard| guard.path != real);
                guards.push(Guard { path: real, kind: GuardKind::Replaced { number, writable: false } });
            }
        }
    }
    mounts
}

fn failing(hook: &UnshownProgram) -> Source {
    Source::Text(super::setup::stand_in(hook))
}

/// Whether git may need to be kept from tracked files: those that are hidden, and those that the job cannot change and
/// the user has edited. Only the protected files at the top are looked at, since this is part of every launch.
pub(super) fn has_files_to_skip(policy: &Policy, hidden: &[PathBuf]) -> bool {
    let workspace = &policy.anchors.workspace;
    let top = policy.setup.repository.as_ref().unwrap_or(workspace);
    let files = &policy.filesystem;
    let own = files.protected.iter().filter(|entry| !entry.origin.is_default());
    let mut chosen = files.deny_write.iter().chain(own).map(|entry| &entry.value);
    let is_in_top = |path: &Path| path.starts_with(top) && path.exists();
    if hidden.iter().any(|path| is_in_top(path)) || chosen.any(|it| is_in_top(it.prefix()) && !it.matches(workspace)) {
        return true;
    }
    let named =
        files.protected.iter().filter_map(|entry| entry.value.nearest_match()).chain(policy.setup.husky.clone());
    let present: Vec<_> = named.filter(|path| !path.starts_with(workspace.join(".git")) && is_in_top(path)).collect();
    if present.is_empty() {
        return false;
    }
    let Some(repository) = Repository::at(&top.join(".git")) else { return false };
    let format = ObjectFormat::of_repository(&repository.common_dir);
    let file = git::read_index(&repository.git_dir.join("index")).unwrap_or_default();
    let starts: Vec<_> =
        present.iter().filter_map(|path| Some(path.strip_prefix(top).ok()?.as_os_str().as_bytes())).collect();
    index::entries(&file, format).unwrap_or_default().iter().any(|entry| {
        starts.iter().any(|start| entry.path.starts_with(start))
            && is_edited(&top.join(OsStr::from_bytes(&entry.path)), entry, format)
    })
}

/// Whether the file at `path` is not what the index has.
pub fn is_edited(path: &Path, entry: &index::Entry, format: ObjectFormat) -> bool {
    !path.is_dir() && !git::read_checkout(path).is_some_and(|content| git::is_checkout_of(&content, &entry.id, format))
}
