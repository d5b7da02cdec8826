//! What a session gets of the user's set-up without a grant, and the ceilings' bounds on that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::origin::{Origin, Sourced};
use super::ports::PortRange;
use crate::rule::{Host, HostPattern, Wildcard};

/// What the planner found on this machine. Until it has looked, all of it is empty.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The top of the work tree, if the workspace is a subdirectory of one. It is shown read-only.
    pub repository: Option<PathBuf>,
    /// Further files and trees that are shown read-only, free of symlinks.
    pub trees: Vec<Sourced<PathBuf>>,
    /// The symlinks that lead to those, or to the workspace and the grants.
    pub links: Vec<PathBuf>,
    /// What is hidden inside those trees.
    pub credentials: Vec<PathBuf>,
    /// Programs on the caller's `PATH` that cannot be shown.
    pub unshown_programs: Vec<UnshownProgram>,
    /// Git hooks that cannot be shown.
    pub unshown_hooks: Vec<UnshownProgram>,
    /// The directories in which husky keeps a repository's hooks.
    pub husky: Vec<PathBuf>,
    /// A file of git's configuration that is too large to be read.
    pub large_git_file: Option<PathBuf>,
    /// The words in git's hooks that may be keys of its configuration, in lower case.
    pub git_keys: BTreeSet<String>,
    /// The user's own directory of this project's conversations, if the agent CLI keeps its own there too.
    pub conversations: Option<PathBuf>,
    /// Where in the workspace the agent CLI keeps its plans, if settings name such a place. It is free of symlinks.
    pub plans: Option<PathBuf>,
    /// The directory of the subscription's login that the agent CLI uses, free of symlinks.
    pub login: Option<PathBuf>,
    /// The variables that settings give for the model's cloud, and that no sandbox gets from those.
    pub withheld: &'static [&'static str],
    /// What the agent CLI alone may reach: collectors of telemetry, and the user's IDE.
    pub clis_hosts: Vec<Sourced<HostPattern>>,
    /// The names of the layers that nobody has trusted. They bind the job, and take nothing from the user's set-up.
    pub untrusted: Vec<Arc<str>>,
}

#[derive(Clone, Debug)]
pub struct UnshownProgram {
    pub path: PathBuf,
    /// Why, and what would show it.
    pub cause: String,
}

impl Setup {
    /// Whether the sandbox shows `path`, which is free of symlinks, as part of the set-up.
    pub fn shows(&self, path: &Path) -> bool {
        let mut trees = self.repository.iter().chain(self.trees.iter().map(|tree| &tree.value));
        trees.any(|tree| path.starts_with(tree))
    }

    /// Adds what `other` shows and hides.
    pub fn add(&mut self, other: &Self) {
        self.trees.extend(other.trees.iter().cloned());
        self.links.extend(other.links.iter().cloned());
        self.credentials.extend(other.credentials.iter().cloned());
        self.git_keys.extend(other.git_keys.iter().cloned());
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.credentials.iter().any(|credential| path.starts_with(credential))
    }
}

/// The lists of the ceilings and of managed settings. They clip grants, and bind what needs no grant as well.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    pub(super) reads: Vec<Sourced<Vec<PathBuf>>>,
    pub(super) hosts: Vec<Sourced<Vec<HostPattern>>>,
    pub(super) downloads: Vec<Sourced<Vec<HostPattern>>>,
    pub(super) host_ports: Vec<Sourced<Vec<PortRange>>>,
    pub(super) publish_ports: Vec<Sourced<Vec<PortRange>>>,
    pub(super) variables: Vec<Sourced<Vec<String>>>,
    /// The MCP servers whose hosts a ceiling lists by themselves.
    pub servers: Vec<String>,
    /// The ceiling that took `path` out of the policy's toolchains.
    pub search_path: Option<Origin>,
}

/// The first of `bounds` that has no entry which `admits`.
fn excluder<T>(bounds: &[Sourced<Vec<T>>], admits: impl Fn(&T) -> bool) -> Option<&Origin> {
    bounds.iter().find(|bound| !bound.value.iter().any(&admits)).map(|bound| &bound.origin)
}

impl Bounds {
    /// The ceiling that keeps `path` from being shown.
    pub fn excludes_path(&self, path: &Path) -> Option<&Origin> {
        excluder(&self.reads, |tree| path.starts_with(tree) || path.starts_with(crate::paths::resolve(tree)))
    }

    pub fn excludes_host(&self, host: &Host, port: u16) -> Option<&Origin> {
        excluder(&self.hosts, |pattern| pattern.matches(host, port))
    }

    /// Whether every one of these hosts could be granted whole.
    pub fn admits_hosts(&self, hosts: &HostPattern) -> bool {
        excluder(&self.hosts, |pattern| pattern.covers(hosts) && (pattern.is_exact() || !hosts.is_address())).is_none()
    }

    pub fn excludes_downloads(&self, host: &Host, port: u16) -> Option<&Origin> {
        excluder(&self.downloads, |pattern| pattern.matches(host, port))
    }

    pub fn excludes_host_port(&self, port: u16) -> Option<&Origin> {
        excluder(&self.host_ports, |listed| listed.has(port))
    }

    pub fn excludes_published_port(&self, port: u16) -> Option<&Origin> {
        excluder(&self.publish_ports, |listed| listed.has(port))
    }

    pub fn excludes_variable(&self, name: &str) -> Option<&Origin> {
        excluder(&self.variables, |pattern| Wildcard::new(pattern).matches(name))
    }
}
