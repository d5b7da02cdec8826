//! Lets git work inside a sandbox without letting a job steer the git outside.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::guards::Guards;
use super::layout::Layout;
use super::setup::is_program;
use crate::git::{self, Kind, Repository, Route};
use crate::paths::{resolve, resolve_with_links};
use crate::policy::{Places, Policy, Setup, UnshownProgram};
use crate::sandbox::{Access, Guard, GuardKind, Mount, OWN_DIR, Plan, Source, link_for};

/// Husky has a stub for each of git's hooks, and a few files more.
const MOST_STUBS: usize = 64;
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

/// What covers some of git's hooks in the sandbox, as the sources of [`GuardKind::Replaced`].
#[derive(Default)]
pub(super) struct HookMounts(Vec<Mount>);

impl HookMounts {
    pub fn mount(self, plan: &mut Plan) {
        for mount in self.0 {
            if matches!(mount.source, Source::Memory { .. }) {
                plan.grant(&mount.target, Access::Write, true);
            }
            plan.mounts.push(mount);
        }
    }
}

/// Where husky keeps the stubs that git runs, if `route` is its directory.
fn husky_stubs(route: &Route) -> Option<PathBuf> {
    (route.kind == Kind::HooksElsewhere && route.path.ends_with(".husky")).then(|| resolve(&route.path).join("_"))
}

/// Gives a job its own copy of husky's stubs, which `npm install` writes again, and makes each hook that cannot be
/// shown fail. `first_number` is the first that [`link_for`] has not been given.
pub(super) fn replace_hooks(
    layout: &mut Layout,
    guards: &mut Vec<Guard>,
    routes: &BTreeSet<Route>,
    setup: &Setup,
    first_number: usize,
) -> HookMounts {
    let mut mounts = HookMounts::default();
    let mut numbers = first_number..;
    let mut all_stubs: BTreeSet<_> = routes.iter().filter_map(husky_stubs).collect();
    // Husky has yet to be installed, and the job could not do that in the read-only part of the work tree.
    all_stubs.extend(setup.repository.iter().map(|top| top.join(".husky/_")));
    all_stubs.retain(|stubs| stubs.parent().is_some_and(|husky| husky.is_dir() && layout.host_access(husky).is_some()));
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

/// Guards the routes, which must exist. Git sees each configuration as a link to a private copy.
pub(super) fn guard(guards: &mut Guards<'_>, routes: &BTreeSet<Route>) -> Vec<ConfigCopy> {
    let mut made = Vec::new();
    let (configs, others): (Vec<_>, Vec<_>) = routes.iter().partition(|route| route.kind == Kind::Config);
    for Route { path, kind, .. } in others {
        match kind {
            Kind::Hooks | Kind::HooksElsewhere | Kind::Template => guards.add_with_links(path),
            Kind::Link if path.is_dir() => guards.add(path, GuardKind::Pinned),
            _ => guards.add(path, GuardKind::ReadOnly),
        }
    }
    for Route { path, .. } in configs {
        let text = git::read(path)
            .filter(|text| !path.is_symlink() && guards.leaves_writable(path) && str::from_utf8(text).is_ok());
        let Some(text) = text else {
            guards.add(path, GuardKind::ReadOnly);
            continue;
        };
        let number = made.len();
        guards.add(path, GuardKind::Linked(number));
        made.push(ConfigCopy { real: path.clone(), directory: copies_dir().join(number.to_string()), text });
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

/// Where the sandbox holds files that git might track, adds the shim that keeps those out of commits. Returns its
/// directory. `top` is the work tree that the workspace is a subdirectory of.
pub(super) fn mount_shim(plan: &mut Plan, workspace: &Path, top: Option<&Path>) -> Option<PathBuf> {
    let top = top.filter(|top| !plan.grants.iter().any(|grant| grant.access == Access::Write && grant.path == *top));
    let list = |kind: GuardKind| -> String {
        let in_work_tree = |guard: &&Guard| {
            let below =
                guard.path.strip_prefix(top.unwrap_or(workspace)).ok().filter(|below| !below.as_os_str().is_empty());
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
    let frozen = list(GuardKind::ReadOnly);
    let hidden = list(GuardKind::Hidden);
    if (frozen.is_empty() && hidden.is_empty() && top.is_none()) || !Path::new("/bin/bash").exists() {
        return None;
    }
    let directory = Path::new(OWN_DIR).join("shims");
    let part = if top.is_some() { workspace.to_string_lossy().into_owned() } else { String::new() };
    for (name, text) in [("git", SHIM.to_owned()), ("frozen", frozen), ("hidden", hidden), ("part", part)] {
        plan.mount(directory.join(name), Source::Text(text));
    }
    // A login shell resets PATH, and some programs name git by its path.
    for git in SYSTEM_GITS.iter().filter(|git| Path::new(git).symlink_metadata().is_ok_and(|found| found.is_file())) {
        plan.mount(format!("{}/real{git}", directory.display()), Source::Host(git.into(), Access::Read));
        plan.mount(git, Source::Text(SHIM.to_owned()));
    }
    Some(directory)
}
