//! The effective policy: every layer merged, every path absolute, every value with its origin.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bounds, Setup};
pub use crate::rule::Anchors;
use crate::rule::{HostPattern, PathPattern, Rule, Wildcard};

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A path, a shipped policy's name, or a description such as `client request`.
    pub file: Arc<str>,
    pub line: Option<u32>,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.file),
            None => f.write_str(&self.file),
        }
    }
}

/// A value and where it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Sourced<T> {
    pub value: T,
    pub origin: Origin,
}

/// What happens to a call that no rule decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    #[default]
    #[serde(alias = "manual")]
    Default,
    AcceptEdits,
    Plan,
    DontAsk,
    Auto,
    BypassPermissions,
}

impl Mode {
    /// Every mode, from the one that lets least happen unasked to the one that lets most.
    pub const ALL: [Self; 6] =
        [Self::Plan, Self::DontAsk, Self::Default, Self::AcceptEdits, Self::Auto, Self::BypassPermissions];

    /// Whether this mode is `other`, or a stricter one.
    pub fn is_within(self, other: Self) -> bool {
        let rank = |mode| Self::ALL.iter().position(|known| *known == mode);
        rank(self) <= rank(other)
    }
}

/// The mode that one MCP server's tools are held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum McpMode {
    Default,
    Auto,
}

/// Who may answer a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approver {
    Client,
    Terminal,
    Bus,
}

/// A kind of Claude settings file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SettingSource {
    User,
    Project,
    Local,
}

/// A permission rule, with the explanation that its author gave.
#[derive(Clone, Debug)]
pub struct RuleEntry {
    pub rule: Rule,
    pub reason: Option<String>,
    pub origin: Origin,
}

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
    pub env: Env,
    pub limits: Limits,
    pub mcp: BTreeMap<String, McpServer>,
    pub commands: BTreeMap<String, CommandGrants>,
    pub classifier: Option<Classifier>,
    pub setup: Setup,
    pub bounds: Bounds,
}

impl Policy {
    /// The grants of every server and command.
    pub fn sibling_grants(&self) -> impl Iterator<Item = &Grants> {
        self.mcp.values().map(|server| &server.grants).chain(self.commands.values().map(|command| &command.grants))
    }
}

/// `[permissions]`
#[derive(Clone, Debug)]
pub struct Permissions {
    pub mode: Sourced<Mode>,
    /// The modes that a client may choose or switch to. It holds bypass only with `allow_bypass`.
    pub allowed_modes: Sourced<Vec<Mode>>,
    pub allow_bypass: Sourced<bool>,
    /// The built-in tools that exist; `None` is the CLI's own set.
    pub tools: Option<Sourced<Vec<String>>>,
    pub disallowed_tools: Vec<RuleEntry>,
    pub allow: Vec<RuleEntry>,
    pub ask: Vec<RuleEntry>,
    /// Ask rules whose question the session's owner may not answer.
    pub ask_other: Vec<RuleEntry>,
    pub deny: Vec<RuleEntry>,
    pub additional_directories: Vec<Sourced<PathBuf>>,
    pub auto_allow_bash: Sourced<bool>,
    pub approvers: Sourced<Vec<Approver>>,
    pub setting_sources: Sourced<Vec<SettingSource>>,
    /// Command hooks from settings files may run, confined.
    pub settings_hooks: Sourced<bool>,
    /// Patterns for the models that a client may choose; `None` is any.
    pub models: Option<Sourced<Vec<String>>>,
    /// Patterns for the MCP servers that may have a transport; `None` is any.
    pub mcp_servers: Option<Sourced<Vec<String>>>,
    pub listed_calls: Option<ListedCalls>,
}

/// The calls that a client listed as allowed, where the mode has yielded to that list. A lock or a ceiling may have kept
/// its rules out of `allow`, and such a call is then decided in the policy's own mode.
#[derive(Clone, Debug)]
pub struct ListedCalls {
    pub rules: Vec<RuleEntry>,
    pub own_mode: Mode,
}

impl Permissions {
    pub fn permits_model(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|models| any_matches(&models.value, model))
    }
}

pub(super) fn any_matches<'a>(patterns: impl IntoIterator<Item = &'a String>, name: &str) -> bool {
    patterns.into_iter().any(|pattern| Wildcard::new(pattern).matches(name))
}

/// `[filesystem]`. The grants include those that allow rules and `additional_directories` imply.
#[derive(Clone, Debug)]
pub struct Filesystem {
    pub allow_read: Vec<Sourced<PathBuf>>,
    pub allow_write: Vec<Sourced<PathBuf>>,
    pub deny_read: Vec<Sourced<PathPattern>>,
    pub deny_write: Vec<Sourced<PathPattern>>,
    /// Files that would later run outside the sandbox: the built-in list, with `protect` and without `unprotect`.
    pub protected: Vec<Sourced<PathPattern>>,
    pub toolchains: Vec<Sourced<Toolchain>>,
    pub workspace: Sourced<WorkspaceView>,
    pub home: Sourced<HomeKind>,
    pub new_protected_paths: Sourced<NewProtected>,
}

impl Filesystem {
    pub fn has_toolchain(&self, toolchain: Toolchain) -> bool {
        self.toolchains.iter().any(|listed| listed.value == toolchain)
    }
}

/// A preset that shows a toolchain read-only. `path` is whatever is on the caller's `PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Toolchain {
    Git,
    Rust,
    Node,
    Python,
    Go,
    Path,
}

/// How the job sees the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceView {
    Live,
    Overlay,
}

/// Whether the private home outlives the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HomeKind {
    Persistent,
    Ephemeral,
}

/// What happens to a protected path that appears during a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NewProtected {
    Report,
    Quarantine,
}

/// `[network]`. `allowed_domains` includes the hosts that allow rules imply, and `denied_domains` those of deny rules.
#[derive(Clone, Debug)]
pub struct Network {
    pub allowed_domains: Vec<Sourced<HostPattern>>,
    pub denied_domains: Vec<Sourced<HostPattern>>,
    pub unlisted: Sourced<Unlisted>,
    pub host_ports: Vec<Sourced<u16>>,
    pub publish_ports: Vec<Sourced<u16>>,
    pub unix_sockets: Vec<Sourced<PathBuf>>,
}

/// What happens to a host that no list names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Deny,
    Ask,
}

/// `[env]`
#[derive(Clone, Debug, Default)]
pub struct Env {
    /// Names, in which `*` stands for any text.
    pub pass: Vec<Sourced<String>>,
    /// Names that are never passed, whatever `pass` says. `set` holds none of them.
    pub deny: Vec<Sourced<String>>,
    pub set: BTreeMap<String, Sourced<String>>,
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

/// `[limits]`
#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub memory_bytes: Option<Sourced<u64>>,
    pub tasks: Option<Sourced<u64>>,
    pub cpu_percent: Option<Sourced<u32>>,
    pub wall_time: Option<Sourced<Duration>>,
    pub approval_time: Option<Sourced<Duration>>,
    pub max_turns: Option<Sourced<u64>>,
    pub max_budget_usd: Option<Sourced<f64>>,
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

/// `[commands.NAME]`
#[derive(Clone, Debug, Default)]
pub struct CommandGrants {
    pub rules: Vec<RuleEntry>,
    pub grants: Grants,
}

/// What a sandbox beside the session's own is given.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    pub env: Env,
    pub allowed_domains: Vec<Sourced<HostPattern>>,
    pub unix_sockets: Vec<Sourced<PathBuf>>,
    pub allow_read: Vec<Sourced<PathBuf>>,
    pub allow_write: Vec<Sourced<PathBuf>>,
}

/// How an MCP server is reached.
#[derive(Clone, Debug, PartialEq)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String> },
    Http { url: String, sse: bool, headers: BTreeMap<String, String> },
}

/// `[classifier]`: a model that settles the calls which the offline judge of `auto` finds uncertain.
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
