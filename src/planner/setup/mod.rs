//! Finds what of the user's set-up a sandbox shows without a grant: the repository around the workspace, the tools on
//! `PATH`, git's hooks, and the links by which the user knows these places. All of it is read-only.

mod credentials;
mod finder;
mod git_hooks;
mod hook_code;
mod scripts;
mod search_path;
mod system_links;
pub mod written;

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::FileType;

pub use self::finder::Finder;
pub use self::hook_code::HookCode;
pub use self::scripts::{is_code, is_program, read as read_script, spelled_paths};
pub(super) use self::search_path::{mount_stand_ins, stand_in};
use super::toolchains;
use super::walk::{Gaps, walk};
use crate::audit::secret_names::mentions_secret;
use crate::git;
use crate::paths::resolve;
use crate::policy::{Note, NoteKind, Origin, Places, Policy, SCRATCH_DIRS, Setup, Sourced, Toolchain};
use crate::rule::PathPattern;

pub const INSTRUCTIONS: [&str; 4] = ["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules"];
/// How many entries of the home are looked at for links.
const MOST_HOME_ENTRIES: usize = 2000;

/// Fills in `policy.setup`. What the person should know goes to `notes`.
pub fn find(policy: &mut Policy, places: &Places, notes: &mut Vec<Note>) {
    let has_git = policy.filesystem.has_toolchain(Toolchain::Git);
    if has_git {
        find_repository(policy, places, notes);
    }
    let presets = &policy.filesystem.toolchains;
    for (position, tree) in toolchains::trees(presets.iter().map(|preset| preset.value), places) {
        policy.setup.trees.push(Sourced { value: resolve(&tree), origin: presets[position].origin.clone() });
    }
    notes.extend(super::settings::denied_copies(policy, places));
    let mut finder = Finder::new(policy, places, "PATH");
    find_other_names(&mut finder, places);
    if policy.filesystem.has_toolchain(Toolchain::Path) || policy.bounds.search_path.is_some() {
        search_path::find(&mut finder, policy, places);
    }
    find_installations(&mut finder, places);
    if has_git {
        finder.origin.file = "git's hooks".into();
        git_hooks::find(&mut finder, places, policy.setup.repository.as_ref().unwrap_or(&places.cwd));
    }
    policy.setup = finder.setup;
}

/// Shows the presets that `path` brings along, and what the variables that are passed in name. What is refused stays out
/// of sight, and a command that fails for that says so.
fn find_installations(finder: &mut Finder<'_>, places: &Places) {
    let policy = finder.policy;
    let presets = toolchains::of(policy);
    let brought = presets.iter().filter(|preset| !policy.filesystem.has_toolchain(**preset));
    let mut paths: Vec<_> = brought.flat_map(|preset| toolchains::own_trees(*preset, &places.home)).collect();
    let mut names: Vec<&str> = presets.iter().flat_map(|preset| toolchains::search_paths(*preset)).collect();
    names.extend(policy.env.pass.iter().map(|name| name.value.as_str()));
    for name in names {
        if !policy.env.denies(name) && !mentions_secret(name) {
            paths.extend(places.variable(name).into_iter().flat_map(std::env::split_paths));
        }
    }
    for path in paths.iter().filter(|path| path.is_absolute()) {
        match path.metadata() {
            Ok(found) if found.is_dir() => _ = finder.follow(path).and_then(|real| finder.show_directory(&real)),
            Ok(found) if found.is_file() => _ = finder.follow(path).and_then(|real| finder.show(&real)),
            _ => {}
        }
    }
}

fn find_repository(policy: &mut Policy, places: &Places, notes: &mut Vec<Note>) {
    let workspace = &places.cwd;
    let Some(top) = git::work_tree_of(workspace, &places.home, places.uid) else { return };
    let is_shared = SCRATCH_DIRS.iter().any(|directory| Path::new(directory).starts_with(top));
    if top == workspace || is_shared || super::holds_home(top, &places.home, places.uid) {
        return;
    }
    if let Some(ceiling) = policy.bounds.excludes_path(top) {
        let message = format!("the repository around the workspace, which the ceiling at {ceiling} does not show");
        let origin = Origin { file: top.display().to_string().into(), line: None };
        notes.push(Note { kind: NoteKind::Clipped, origin, message });
        return;
    }
    policy.setup.repository = Some(top.to_owned());
    widen_denials(policy);
}

/// Gives a revised policy the set-up that its session's sandboxes were built with.
pub fn keep(revised: &mut Policy, built: &Policy) {
    revised.setup = Setup { untrusted: std::mem::take(&mut revised.setup.untrusted), ..built.setup.clone() };
    widen_denials(revised);
    withhold(revised);
}

pub fn withhold(policy: &mut Policy) {
    let withheld = policy.setup.withheld;
    policy.env.set.retain(|name, value| !withheld.contains(&name.as_str()) || value.origin.file.ends_with(".toml"));
}

/// What is hidden at any depth of the workspace, such as `.env`, is hidden in the rest of its repository too.
fn widen_denials(policy: &mut Policy) {
    let Some(top) = &policy.setup.repository else { return };
    let anywhere = format!("{}/**/", PathPattern::literal(&policy.anchors.workspace));
    let mut widened = Vec::new();
    for pattern in &policy.filesystem.deny_read {
        if let Some(name) = pattern.value.to_string().strip_prefix(&anywhere) {
            let text = format!("{}/**/{name}", PathPattern::literal(top));
            let value = PathPattern::from_plain(&text, &policy.anchors);
            widened.push(Sourced { value, origin: pattern.origin.clone() });
        }
    }
    policy.filesystem.deny_read.extend(widened);
}

/// Shows the instructions that Claude Code reads in the directories above its project.
pub fn find_instructions(policy: &mut Policy, places: &Places) {
    let mut finder = Finder::new(policy, places, "instructions above the workspace");
    for directory in places.cwd.ancestors().skip(1) {
        // The home's `.claude` has the user's own, which another setting source brings.
        let names = if directory == places.home { &INSTRUCTIONS[..2] } else { &INSTRUCTIONS[..] };
        for path in names.iter().map(|name| directory.join(name)) {
            let is_own = path.metadata().is_ok_and(|metadata| [0, places.uid].contains(&metadata.uid()));
            // A job that worked in that directory could have left a link.
            if is_own && resolve(&path) == path {
                let _ = finder.show(&path);
            }
        }
    }
    policy.setup = finder.setup;
}

/// Shows the links by which the user reaches the home, the workspace and the grants. Without them, a path through one
/// would be missing, or would lead into the private home.
fn find_other_names(finder: &mut Finder<'_>, places: &Places) {
    for (name, real) in [("HOME", &places.home), ("PWD", &places.cwd)] {
        if let Some(path) = places.path_in(name)
            && path != real
            && resolve(path) == *real
        {
            finder.show_links_to(path);
        }
    }
    walk(&places.home, 1, MOST_HOME_ENTRIES, &mut Gaps::default(), |entry| {
        // Where a dot file leads is decided with its tool.
        if entry.kind == FileType::Symlink && !entry.name.starts_with(b".") {
            let link = entry.path();
            if finder.leads_to_grant(&resolve(&link)) {
                finder.show_links_to(&link);
            }
        }
        false
    });
}
