//! What kind of place a path is in: a working directory, a file that configures tools, or out of the sandbox's reach.

use std::path::{Path, PathBuf};

use super::decision::quoted;
use super::index::PathIndex;
use super::target::Target;
use super::{Case, Decision};
use crate::paths::strip_directory;
use crate::policy::{Allowance, AllowanceKind, Policy, SCRATCH_DIRS, SYSTEM_DIRS, Sourced};
use crate::rule::{Access, PathPattern, glob_matches};

/// Files and directories that change what other tools run. Neither an allow rule nor `acceptEdits` approves a write to
/// one. This is Claude Code's list, with Corral's own file.
#[rustfmt::skip]
const SENSITIVE: &[&str] = &[
    ".git", ".vscode", ".idea", ".husky", ".cargo", ".devcontainer", ".yarn", ".mvn", ".claude",
    ".gitconfig", ".gitmodules", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".bash_logout", ".zshrc",
    ".zprofile", ".zshenv", ".zlogin", ".zlogout", ".profile", ".envrc", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnp.cjs",
    ".pnp.loader.mjs", ".pnpmfile.cjs", "bunfig.toml", ".bunfig.toml", ".bazelrc", ".bazelversion", ".bazeliskrc",
    ".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml", ".lefthook.yaml",
    "gradle-wrapper.properties", "maven-wrapper.properties", ".devcontainer.json", ".ripgreprc", "pyrightconfig.json",
    ".mcp.json", ".claude.json", ".corral.toml",
];

/// What the agent CLI reads its settings and start-up code from, in the home directory. The file tools run inside the
/// CLI, whose sandbox has to let it write there, so only the gate can keep them out.
const CLI_CONFIGURATION: &[&str] = &[
    ".claude",
    ".claude.json",
    ".bashrc",
    ".bash_profile",
    ".bash_login",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
];

/// The paths that the sandbox hides or makes read-only whatever is granted.
#[derive(Debug)]
pub struct SandboxDenials {
    unreadable: PathIndex<Sourced<PathPattern>>,
    unwritable: PathIndex<Sourced<PathPattern>>,
    protected: PathIndex<Sourced<PathPattern>>,
}

impl SandboxDenials {
    pub fn new(policy: &Policy) -> Self {
        let filesystem = &policy.filesystem;
        let index = |patterns: &[Sourced<PathPattern>]| {
            let mut index = PathIndex::default();
            for pattern in patterns {
                index.add(&pattern.value, pattern.clone());
            }
            index
        };
        Self {
            unreadable: index(&filesystem.deny_read),
            unwritable: index(&filesystem.deny_write),
            protected: index(&policy.protected_everywhere()),
        }
    }

    pub fn refusal(&self, target: &Target) -> Option<Decision> {
        let lists = [
            (&self.unreadable, "filesystem.deny_read", "is hidden by", ""),
            (&self.unwritable, "filesystem.deny_write", "is read-only under", ""),
            (
                &self.protected,
                "filesystem.protect",
                "could later run outside the sandbox, so it is read-only under",
                " Ask the user to change it, or to list it in filesystem.unprotect.",
            ),
        ];
        let relevant = if target.access == Access::Read { &lists[..1] } else { &lists[..] };
        relevant.iter().find_map(|(index, key, state, remedy)| {
            // Most protected paths do not exist, so a directory is not refused for those that it might contain.
            let protected = std::ptr::eq(*index, &self.protected);
            let pattern = if protected { target.matched_by(index) } else { target.caught_by(index) }?;
            let reason = format!("{target} {state} {key} ({}).{remedy}", pattern.value);
            Some(Decision::by_sandbox(reason).citing(key, Some(&pattern.origin)))
        })
    }
}

/// The workspace and the additional directories.
pub fn working_directories(policy: &Policy) -> impl Iterator<Item = &Path> {
    let additional = policy.permissions.additional_directories.iter().map(|directory| directory.value.as_path());
    [policy.anchors.workspace.as_path()].into_iter().chain(additional)
}

/// Whether `path`, which is absolute, normalised and may hold wildcards, is or is inside a [`SENSITIVE`] name.
pub fn is_sensitive(path: &Path, policy: &Policy) -> bool {
    // A workspace that is itself below such a name, as a worktree is, does not make all its files sensitive.
    let below = strip_directory(path, &policy.anchors.workspace).unwrap_or(path).to_string_lossy();
    let below = below.rsplit_once(".claude/worktrees/").map_or(&*below, |(_, inside)| inside);
    let is_listed = |name: &str| {
        let expands = name.contains(['*', '?', '[']) && !name.starts_with('*');
        SENSITIVE.iter().any(|listed| name.eq_ignore_ascii_case(listed) || (expands && glob_matches(name, listed)))
    };
    below.split('/').any(is_listed) || path.ancestors().any(|above| above.ends_with(".config/git"))
}

/// The grant that would show `target`.
fn allowance_for(target: &Target) -> Allowance {
    let kind = if target.access == Access::Read { AllowanceKind::Read } else { AllowanceKind::Write };
    Allowance::new(kind, target.real().display())
}

impl Case<'_> {
    pub(super) fn is_in_working_directory(self, path: &Path) -> bool {
        working_directories(self.policy).any(|directory| strip_directory(path, directory).is_some())
            || working_directories(self.policy)
                .skip(1)
                .any(|directory| path.starts_with((self.facts.resolve)(directory)))
            || self.is_through_alias(path)
    }

    /// Whether `path` reaches the workspace by another name for it, such as a link in the home.
    fn is_through_alias(self, path: &Path) -> bool {
        let real = (self.facts.resolve)(path);
        strip_directory(&real, &self.policy.anchors.workspace).is_some_and(|below| path.ends_with(below))
    }

    /// Whether `path` is where the CLI keeps this session's plans and notes or, for reading, the output of its tools.
    pub(super) fn is_session_file(self, path: &Path, access: Access) -> bool {
        let names = |below: &Path| below.iter().map(|name| name.to_string_lossy().into_owned()).collect::<Vec<_>>();
        if let Ok(below) = path.strip_prefix(self.policy.anchors.home.join(".claude")) {
            return match names(below).as_slice() {
                [own, _, ..] if ["plans", "memory", "agent-memory"].contains(&own.as_str()) => true,
                [projects, _, memory, _, ..]
                    if projects == "projects" && memory == "memory" && self.policy.setup.conversations.is_none() =>
                {
                    true
                }
                // The user's other conversations are there too, so one must be named by its id.
                [projects, _, _, ..] if projects == "projects" => access == Access::Read,
                [directory, ..] => {
                    access == Access::Read && ["plans", "memory", "skills", "workflows"].contains(&directory.as_str())
                }
                [] => false,
            };
        }
        let in_temp = path.strip_prefix("/tmp").ok().and_then(|below| below.to_str());
        access == Access::Read && in_temp.is_some_and(|below| below.starts_with("claude-"))
    }

    /// Denies a search that would go through the user's conversations. Those may hold what the sandbox hides.
    pub(super) fn searches_conversations(self, target: &Target) -> Option<Decision> {
        self.policy.setup.conversations.as_ref()?;
        let projects = self.policy.anchors.home.join(".claude/projects");
        let reaches = |path: &Path| {
            let start: PathBuf =
                path.iter().take_while(|name| !name.to_string_lossy().contains(['*', '?', '[', '{'])).collect();
            projects.starts_with(&start)
                || (start.starts_with(&projects) && !self.is_session_file(&start, Access::Read))
        };
        let reason = format!("{target} holds the user's other conversations. Search a directory that does not.");
        target.paths().any(reaches).then(|| Decision::by_sandbox(reason))
    }

    /// Denies a file tool's write to the CLI's own configuration.
    pub(super) fn reconfigures_cli(self, target: &Target) -> Option<Decision> {
        let configures = |path: &Path| {
            let below = path.strip_prefix(&self.policy.anchors.home);
            below.is_ok_and(|below| CLI_CONFIGURATION.iter().any(|name| below.starts_with(name)))
                && !path.starts_with(&self.policy.anchors.workspace)
                && !self.is_session_file(path, Access::Write)
        };
        if target.access != Access::Write || !target.paths().any(configures) {
            return None;
        }
        Some(Decision::by_sandbox(format!("{target} configures the agent itself. Ask the user to make this change.")))
    }

    /// Explains a path that the sandbox has its own version of.
    pub(super) fn private_copy(self, target: &Target) -> Option<Decision> {
        let filesystem = &self.policy.filesystem;
        let path = target.real();
        if target.access == Access::Read && self.policy.setup.shows(path) {
            return None;
        }
        let own = SCRATCH_DIRS
            .iter()
            .map(Path::new)
            .chain([self.policy.anchors.home.as_path()])
            .filter(|own| path.starts_with(own))
            .max()?;
        let mut grants =
            filesystem.allow_read.iter().chain(&filesystem.allow_write).map(|grant| (self.facts.resolve)(&grant.value));
        if self.is_in_working_directory(path) || grants.any(|grant| path.starts_with(&grant) && grant.starts_with(own))
        {
            return None;
        }
        let allowance = allowance_for(target);
        let remedy = allowance.remedy_under(self.policy);
        let reason = format!(
            "The sandbox has a private {}, in which {target} is not the host's. {remedy}",
            quoted(own.display())
        );
        Some(Decision::by_sandbox(reason).citing(allowance.kind.key(), None))
    }

    /// Denies a file that no grant covers, so that nobody approves a call that then fails.
    pub(super) fn ungranted(self, target: &Target) -> Option<Decision> {
        let filesystem = &self.policy.filesystem;
        let path = target.real();
        let setup = &self.policy.setup;
        if setup.hides(path) {
            return Some(Decision::by_sandbox(format!("{target} may hold a credential, so the sandbox hides it.")));
        }
        if self.is_in_working_directory(path) {
            return None;
        }
        // The sandbox's own directories, and the grants that are mounted over parts of them.
        let private = SCRATCH_DIRS.iter().map(Path::new).chain([self.policy.anchors.home.as_path()]);
        let private = private.filter(|directory| path.starts_with(directory)).max();
        let granted = |grants: &[Sourced<PathBuf>]| {
            let covers = |grant: &Path| path.starts_with(grant) && private.is_none_or(|own| grant.starts_with(own));
            grants.iter().any(|grant| covers(&grant.value) || covers(&(self.facts.resolve)(&grant.value)))
        };
        let (key, verb, reachable) = match target.access {
            Access::Read => {
                let system = SYSTEM_DIRS.iter().any(|directory| path.starts_with(directory));
                let is_shown = setup.shows(path) || granted(&filesystem.allow_read);
                ("filesystem.allow_read", "read", system || private.is_some() || is_shown)
            }
            Access::Write => {
                let is_shown = setup.shows(path) || granted(&filesystem.allow_read);
                ("filesystem.allow_write", "write", private.is_some() && !is_shown)
            }
        };
        if reachable || granted(&filesystem.allow_write) {
            return None;
        }
        let remedy = match setup.repository.as_ref().filter(|top| path.starts_with(top)) {
            Some(top) => {
                format!("The user can start in {}, or add that with --add-dir or in {key}.", quoted(top.display()))
            }
            None => allowance_for(target).remedy_under(self.policy),
        };
        let reason = format!("The sandbox cannot {verb} {}. {remedy}", quoted(path.display()));
        Some(Decision::by_sandbox(reason).citing(key, None))
    }
}
