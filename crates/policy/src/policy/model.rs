//! The effective policy: every layer merged, every path absolute, every value with its origin.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

pub use super::choices::*;
pub use super::credential::{Credential, CredentialSource};
pub use super::items::RuleEntry;
use super::items::any_matches;
pub use super::keys::{Env, Filesystem, Git, Grants, Limits, ListedCalls, Network, Permissions};
pub use super::origin::{Origin, Sourced};
use super::ports::PortRange;
use super::setup::{Bounds, Setup};
pub use crate::rule::{Anchors, PathPattern};
use crate::rule::{Host, HostPattern};

/// The policy that a session obeys.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The name or path by which it was chosen.
    pub name: String,
    pub locked: bool,
    pub anchors: Anchors,
    pub permissions: Permissions,
    pub filesystem: Filesystem,
    pub network: Network,
    pub git: Git,
    pub credentials: BTreeMap<String, Credential>,
    pub env: Env,
    pub limits: Limits,
    pub mcp: BTreeMap<String, McpServer>,
    pub commands: BTreeMap<String, CommandGrants>,
    pub classifier: Option<Classifier>,
    pub setup: Setup,
    pub bounds: Bounds,
}

impl Policy {
    /// The policy that an empty file gives.
    pub fn empty(name: String, anchors: Anchors) -> Self {
        Self {
            name,
            locked: false,
            permissions: Permissions::initial(&anchors),
            filesystem: Filesystem::initial(&anchors),
            network: Network::initial(&anchors),
            git: Git::initial(&anchors),
            credentials: BTreeMap::new(),
            env: Env::initial(&anchors),
            limits: Limits::initial(&anchors),
            anchors,
            mcp: BTreeMap::new(),
            commands: BTreeMap::new(),
            classifier: None,
            setup: Setup::default(),
            bounds: Bounds::default(),
        }
    }

    /// The policy without the paths and variables that untrusted layers deny. By those, a checkout could blind a guard.
    pub fn without_untrusted(&self) -> Cow<'_, Self> {
        if self.setup.untrusted.is_empty() {
            return Cow::Borrowed(self);
        }
        let is_trusted = |origin: &Origin| !self.setup.untrusted.contains(&origin.file);
        let mut policy = self.clone();
        // What they deny in their own project is theirs to deny.
        let project = self.setup.repository.as_ref().unwrap_or(&self.anchors.workspace);
        for denials in [&mut policy.filesystem.deny_read, &mut policy.filesystem.deny_write] {
            denials.retain(|pattern| is_trusted(&pattern.origin) || pattern.value.prefix().starts_with(project));
        }
        policy.env.deny.retain(|name| is_trusted(&name.origin));
        Cow::Owned(policy)
    }

    /// The protected list. Its built-in entries count in each writable grant as they do in the workspace.
    pub fn protected_everywhere(&self) -> Vec<Sourced<PathPattern>> {
        let workspace = &self.anchors.workspace;
        let mut all = self.filesystem.protected.clone();
        for grant in self.filesystem.allow_write.iter().filter(|grant| !grant.value.starts_with(workspace)) {
            for entry in self.filesystem.protected.iter().filter(|entry| entry.origin.is_default()) {
                all.extend(entry.value.moved(workspace, &grant.value).map(Sourced::by_default));
            }
        }
        all
    }

    /// Whether a person may approve one write to a protected file.
    pub fn lets_people_approve_writes(&self) -> bool {
        !self.locked
            && self.filesystem.new_protected_paths.value == NewProtected::Report
            && self.permissions.ask_other.is_empty()
    }

    /// The grants of every server and command.
    pub fn sibling_grants(&self) -> impl Iterator<Item = &Grants> {
        self.mcp.values().map(|server| &server.grants).chain(self.commands.values().map(|command| &command.grants))
    }
}

impl Permissions {
    pub fn permits_model(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|models| any_matches(&models.value, model))
    }
}

impl Filesystem {
    pub fn has_toolchain(&self, toolchain: Toolchain) -> bool {
        self.toolchains.iter().any(|listed| listed.value == toolchain)
    }
}

impl Network {
    /// The entry by which `host` can be downloaded from. Without a port, an entry is for HTTP's two.
    pub fn fetch_entry(&self, host: &Host, port: u16) -> Option<&Sourced<HostPattern>> {
        let entries = self.fetch_domains.iter().filter(|entry| entry.value.matches_web(host, port));
        entries.max_by_key(|entry| entry.value.is_exact())
    }

    /// The entry by which a port of the host's loopback can be reached.
    pub fn host_port_entry(&self, port: u16) -> Option<&Sourced<PortRange>> {
        self.host_ports.iter().find(|entry| entry.value.has(port))
    }

    /// The ports of the host's loopback that any grant names.
    pub fn loopback_ports(&self) -> impl Iterator<Item = u16> {
        let listed = self.granted_hosts().filter(|hosts| hosts.host().is_some_and(Host::is_loopback));
        self.host_ports.iter().flat_map(|entry| entry.value.ports()).chain(listed.filter_map(HostPattern::port))
    }

    /// Why no sandbox could have these ports, and the remedy.
    pub fn port_conflict(&self) -> Option<String> {
        // Each takes a listener.
        const MOST_HOST_PORTS: usize = 512;
        if self.loopback_ports().nth(MOST_HOST_PORTS).is_some() {
            return Some(format!("network.host_ports has more than {MOST_HOST_PORTS} ports. List fewer"));
        }
        self.publish_ports.iter().find_map(|entry| {
            let port = entry.value.single().filter(|port| self.loopback_ports().any(|hosts| hosts == *port))?;
            Some(format!(
                "{}: port {port} is in network.publish_ports and is also one of the host's, so it would lead to itself. Keep one",
                entry.origin
            ))
        })
    }

    /// The hosts of every grant.
    pub fn granted_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        let listed = self.allowed_domains.iter().chain(&self.fetch_domains).map(|entry| &entry.value);
        listed.chain(self.allow_requests.iter().map(|entry| entry.value.hosts()))
    }
}

impl Env {
    /// Whether the caller's variable `name` goes into the sandbox.
    pub fn passes(&self, name: &str) -> bool {
        any_matches(self.pass.iter().map(|pattern| &pattern.value), name) && !self.denies(name)
    }

    pub fn denies(&self, name: &str) -> bool {
        any_matches(self.deny.iter().map(|pattern| &pattern.value), name)
    }
}

/// `[mcp.NAME]`. Its `allow`, `ask` and `deny` lists are merged into [`Permissions`] as `mcp__NAME__…` rules.
#[derive(Clone, Debug)]
pub struct McpServer {
    pub origin: Origin,
    /// With a transport, the server is added to every session.
    pub transport: Option<Sourced<McpTransport>>,
    pub mode: Option<Sourced<McpMode>>,
    pub grants: Grants,
}

impl McpServer {
    pub(super) fn empty(origin: Origin) -> Self {
        Self { origin, transport: None, mode: None, grants: Grants::default() }
    }
}

/// `[commands.NAME]`
#[derive(Clone, Debug, Default)]
pub struct CommandGrants {
    pub rules: Vec<RuleEntry>,
    pub grants: Grants,
}

/// How an MCP server is reached.
#[derive(Clone, Debug, PartialEq)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String> },
    Http { url: String, sse: bool, headers: BTreeMap<String, String> },
}

/// `[classifier]`: a model that decides the calls which the offline judge of `auto` finds uncertain.
#[derive(Clone, Debug)]
pub struct Classifier {
    pub origin: Origin,
    pub model: String,
    pub guidance: String,
    pub timeout: Duration,
}

/// What every sandbox shows read-only, where the machine has it.
pub const SYSTEM_DIRS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc"];

/// What every sandbox has its own writable copy of, besides the home directory.
pub const SCRATCH_DIRS: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];
