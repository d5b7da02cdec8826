//! The values of the keys that take one of a few words. The doc comments here become part of the JSON Schema.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// A preset that shows a toolchain read-only. `c` is for C and C++, and `path` is whatever is on the caller's `PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Toolchain {
    Git,
    Rust,
    Node,
    Python,
    Go,
    Java,
    Ruby,
    Dotnet,
    C,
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

/// What happens to a host that no list names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    Deny,
    Ask,
}

/// Whether a job may use something of the user's. Ordered from the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Lending {
    Deny,
    Ask,
    Allow,
}
