//! Turns a policy and the facts of this machine into a sandbox plan. It reads the file system and starts nothing.

pub mod caches;
mod certificates;
mod environment;
mod guards;
mod installs;
mod layout;
mod missing;
mod protection;
mod repository;
mod secrets;
mod settings;
pub mod setup;
mod survey;
mod system;
mod toolchains;
mod walk;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use self::certificates::{certificate_files, outranking_variables, projects_certificate_files};
pub use self::environment::{Environment, MODEL_VARIABLES};
use self::guards::Guards;
pub use self::guards::kept_out;
use self::layout::Layout;
pub use self::missing::{may_make, missing_grants};
pub use self::protection::{Protection, Restriction, Rule, Scope};
pub use self::repository::{copy_of_config, is_edited, outer_repository};
pub use self::settings::{HUSKY_SWITCH, files as settings_files, git_configuration};
pub use self::survey::PACKAGE_DIRS;
pub use self::system::{GRANTED_SOCKETS, leave_room_for_grafts};
pub use self::toolchains::settings_file;
use crate::git::LARGEST_FILE;
use crate::paths::resolve;
use crate::policy::{Places, Policy, Setup, Toolchain};
use crate::sandbox::{Access, GuardKind, Plan, Source};

/// Where the agent CLI keeps its state, under the home.
pub const AGENT_STATE: &str = ".claude";
/// The parts of that which the `user` setting source brings from the user's own Claude Code.
pub const USERS_OWN: [&str; 9] =
    ["CLAUDE.md", "rules", "skills", "agents", "commands", "workflows", "output-styles", "themes", "keybindings.json"];
/// The parts that commands write.
pub const SHARED_STATE: [&str; 2] = ["shell-snapshots", "session-env"];
/// The parts of which commands and hooks get copies.
pub const COPIED_STATE: [&str; 2] = ["projects", "plans"];

/// What a plan depends on besides its policy.
pub struct Machine<'a> {
    pub places: &'a Places,
    /// The environment of whoever launched the session.
    pub env: &'a Environment,
    /// Where the private home is kept. Without it, the home is in memory.
    pub private_home: Option<PathBuf>,
    /// Files that no sandbox may change: those that the policy was read from, and the programs that enforce it.
    pub frozen: &'a [PathBuf],
    /// What the sandbox may do with the workspace, besides what its grants say.
    pub workspace: Option<Access>,
    pub view: View,
    pub has_broker: bool,
}

/// Which workspace a sandbox sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Live,
    /// A copy-on-write view, with its changes in this directory.
    Overlay(PathBuf),
    /// The base sandbox's view.
    Borrowed,
}

/// A plan, and what the supervisor must know about it.
pub struct Planned {
    pub plan: Plan,
    /// The variables that its programs start with.
    pub env: Environment,
    pub shows_workspace: bool,
    pub scope: Scope,
    /// Without a broker: what read-only mounts protect.
    pub mounted_protection: Option<Protection>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the workspace {} is or contains your home directory, so the job could read every credential there. Change to a project's directory first", .0.display())]
    WorkspaceHoldsHome(PathBuf),
    #[error("{} is part of {}, which no sandbox may see: it holds a message bus, or Corral's policies or state. Remove the grant, or work somewhere else", path.display(), kept_out.display())]
    KeptOut { path: PathBuf, kept_out: PathBuf },
    #[error("the granted path {} is a link in a directory that jobs can write, and leads out to {}. If that is meant, grant the target itself", link.display(), target.display())]
    UntrustedLink { link: PathBuf, target: PathBuf },
    #[error("git's configuration file {} is larger than {} MiB, so the hooks and files that it names cannot be guarded. Shorten or remove it", .0.display(), LARGEST_FILE >> 20)]
    LargeGitFile(PathBuf),
    #[error("cannot examine {}: {cause}", path.display())]
    Examine { path: PathBuf, cause: std::io::Error },
}

pub fn plan(policy: &Policy, machine: &Machine<'_>) -> Result<Planned, Error> {
    let workspace = &policy.anchors.workspace;
    let home = &policy.anchors.home;
    if holds_home(workspace, home, machine.places.uid) {
        return Err(Error::WorkspaceHoldsHome(workspace.clone()));
    }
    if let Some(path) = &policy.setup.large_git_file {
        return Err(Error::LargeGitFile(path.clone()));
    }
    let files = &policy.filesystem;
    let user = machine.env.user_name(machine.places.uid);
    let mut env = machine.env.whitelisted(&policy.env, &user, home);
    // A checkout that took `PATH` away would choose other tools.
    let users_own = policy.without_untrusted();
    if let Some(path) = machine.env.whitelisted(&users_own.env, &user, home).get("PATH") {
        env.set("PATH", path);
    }
    let mut layout = Layout::default();
    system::add(&mut layout, machine, &user);
    toolchains::show(&mut layout, files.toolchains.iter().map(|toolchain| toolchain.value), machine.places);
    add_setup(&mut layout, &policy.setup, home);
    let trees = add_grants(&mut layout, policy, machine);

    let mut guards = Guards::new(&layout, machine)?;
    guards.hide(policy, &trees);
    let scope = Scope {
        policy: policy.clone(),
        trees: layout.writable_trees(),
        hidden: guards.hidden(),
        frozen: machine.frozen.to_vec(),
        git_configuration: git_configuration(machine.env, home),
    };
    let mounted_protection = if machine.has_broker { None } else { Some(Protection::search(scope.clone())?) };
    if let Some(protection) = &mounted_protection {
        guards.stand_in_for_broker(protection);
    }
    let is_denied = |tree: &PathBuf| files.deny_write.iter().any(|pattern| pattern.value.matches(tree));
    for tree in &scope.trees {
        // Programs can then tell that it is read-only before they try.
        if is_denied(tree) {
            guards.add(tree, GuardKind::ReadOnly);
        }
    }
    for path in toolchains::paths_to_pin(home) {
        guards.add(&path, GuardKind::Pinned);
    }
    let mut guards = guards.finish();
    let mut for_tools = Environment::default();
    settings::add(&mut layout, &users_own, machine, &guards, &mut for_tools);
    env.fill_from(for_tools);
    installs::add(&mut layout, &users_own, &mut env);
    let mut stand_ins = repository::replace_hooks(&mut layout, &mut guards, &policy.setup, !is_denied(workspace));
    if files.new_protected_paths.value == crate::policy::NewProtected::Quarantine {
        stand_ins.hide_logins(&layout, &mut guards, policy.setup.repository.as_ref().unwrap_or(workspace));
    }

    let workspace_access = layout.host_access(workspace).map(|(_, access)| access);
    let (mounts, grants) = layout.finish()?;
    let mut plan = Plan { mounts, guards, grants, ..Plan::default() };
    if machine.has_broker {
        plan.brokered.clone_from(&scope.trees);
        plan.observed.extend(policy.setup.repository.clone());
        plan.replaces_index = repository::has_files_to_skip(policy, &scope.hidden);
    }
    change_view(&mut plan, workspace, workspace_access, &machine.view);
    stand_ins.mount(&mut plan);
    if let Some(path) = env.get("PATH") {
        env.set(
            "PATH",
            setup::mount_stand_ins(&mut plan, &policy.setup.unshown_programs, path.as_ref(), machine.places),
        );
    }
    Ok(Planned { plan, env, shows_workspace: workspace_access.is_some(), scope, mounted_protection })
}

fn holds_home(directory: &Path, home: &Path, uid: u32) -> bool {
    home.starts_with(directory) || system::account(uid).is_some_and(|user| user.dir.starts_with(directory))
}

fn add_setup(layout: &mut Layout, setup: &Setup, home: &Path) {
    for path in setup.trees.iter().map(|tree| &tree.value).chain(&setup.links) {
        layout.show_entry(path, Access::Read);
    }
    // That place is the sandbox's own, so where the user's is a link, each name in it becomes one.
    let state = home.join(AGENT_STATE);
    if setup.links.contains(&state) {
        let real = resolve(&state);
        for name in std::fs::read_dir(&real).into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            if !USERS_OWN.iter().chain(&SHARED_STATE).chain(&COPIED_STATE).any(|mounted| name == *mounted) {
                layout.put(state.join(&name), Source::Symlink(real.join(&name)));
            }
        }
    }
}

/// Shows what git needs outside the workspace: the rest of the work tree, and the repository. Returns those trees.
fn add_repository(layout: &mut Layout, policy: &Policy, machine: &Machine<'_>, access: Access) -> Vec<PathBuf> {
    let workspace = &policy.anchors.workspace;
    let is_frozen = policy.filesystem.deny_write.iter().any(|pattern| pattern.value.matches(&workspace.join(".git")));
    let access = if is_frozen || machine.view != View::Live { Access::Read } else { access };
    let mut trees = Vec::new();
    if let Some(top) = &policy.setup.repository {
        layout.show(top, Access::Read);
        trees.push(top.clone());
    }
    if let Some(git_dir) = outer_repository(policy, machine.places) {
        layout.show(&git_dir, access);
        trees.push(git_dir);
    }
    trees
}

/// Shows the workspace and the policy's grants. Returns the trees in which wildcards are looked for.
fn add_grants(layout: &mut Layout, policy: &Policy, machine: &Machine<'_>) -> Vec<PathBuf> {
    let files = &policy.filesystem;
    let workspace = &policy.anchors.workspace;
    let mut trees = BTreeSet::from([PathBuf::from("/etc")]);
    if let Some(access) = machine.workspace {
        layout.show(workspace, access);
        trees.insert(workspace.clone());
        if files.has_toolchain(Toolchain::Git) {
            trees.extend(add_repository(layout, policy, machine, access));
        }
    }
    let reads = files.allow_read.iter().map(|path| (path, Access::Read));
    let writes = files.allow_write.iter().map(|path| (path, Access::Write));
    let sockets = policy.network.unix_sockets.iter().map(|path| (path, Access::Socket));
    for (path, access) in reads.chain(writes).chain(sockets) {
        trees.extend(grant(layout, &path.value, access, machine.places));
    }
    for path in missing_grants(policy) {
        // Otherwise a write there would go to the sandbox's own home or /tmp, and seem to succeed.
        if layout.host_access(&path).is_none() {
            layout.put(path, Source::Text(String::new()));
        }
    }
    let is_topmost = |tree: &&PathBuf| {
        let access = layout.host_access(tree).map(|(_, access)| access);
        !tree
            .ancestors()
            .skip(1)
            .any(|above| trees.contains(above) && layout.host_access(above).map(|(_, access)| access) == access)
    };
    trees.iter().filter(is_topmost).cloned().collect()
}

/// The root and the home are the sandbox's own, so a grant of either shows what is in it.
fn grant(layout: &mut Layout, path: &Path, access: Access, places: &Places) -> Vec<PathBuf> {
    let home = &places.home;
    let real = resolve(path);
    // Each device is mounted by itself.
    let has_devices =
        real.starts_with("/dev") && real != Path::new("/dev") && !real.starts_with("/dev/shm") && real.is_dir();
    if real != *home && real.parent().is_some() && !has_devices {
        layout.show(path, access);
        return vec![real];
    }
    let entries = std::fs::read_dir(real).into_iter().flatten().flatten().map(|entry| entry.path());
    let entries: Vec<_> = entries.filter(|entry| entry != home && !system::is_private(entry, places)).collect();
    for entry in &entries {
        layout.show_entry(entry, access);
    }
    entries.into_iter().filter(|entry| !entry.is_symlink()).collect()
}

/// Puts the overlay in place of whatever shows the host's workspace, or a part of it.
fn change_view(plan: &mut Plan, workspace: &Path, access: Option<Access>, view: &View) {
    if *view == View::Live {
        return;
    }
    let parts: Vec<_> = plan.mounts.extract_if(.., |mount| mount.target.starts_with(workspace)).collect();
    if let Some(access) = access {
        plan.mount(
            workspace,
            if let View::Overlay(store) = view { Source::Overlay(store.clone()) } else { Source::Borrowed(access) },
        );
        plan.grant(workspace, access, true);
    }
    for part in parts.into_iter().filter(|part| part.target != workspace) {
        match part.source {
            Source::Host(_, access @ (Access::Read | Access::Write)) if *view == View::Borrowed => {
                plan.mount(part.target, Source::Borrowed(access))
            }
            source => plan.mount(part.target, source),
        }
    }
}
