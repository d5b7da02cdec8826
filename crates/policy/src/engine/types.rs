//! What goes into a decision and what comes out.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::{McpMode, Mode};

/// A tool call, as the agent CLI reports it.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub tool_name: &'a str,
    pub input: &'a Value,
    /// The unmangled name of the MCP server, where the CLI gave one.
    pub mcp_server: Option<&'a str>,
}

/// The state of the session in which a call is made.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub mode: Mode,
    /// The agent's working directory, which `cd` may have moved away from the workspace.
    pub cwd: &'a Path,
    /// The override that the client set for the call's MCP server, besides the policy's own.
    pub mcp_override: Option<McpMode>,
    /// Resolves the symlinks in an absolute path, which need not exist.
    pub resolve: &'a dyn Fn(&Path) -> PathBuf,
    /// The text of a small regular file, for the judge of `auto`. What it gives can only make a verdict stricter.
    /// With `resolve`, it is the engine's only view of the machine.
    pub read: &'a dyn Fn(&Path) -> Option<String>,
}

/// Ordered so that the strictest is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// The part of the engine that decided a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// A rule, `tools` or `disallowed_tools`.
    Rule,
    /// The mode's treatment of calls that no rule decides.
    Mode,
    /// The sandbox would refuse the call.
    Sandbox,
    /// The offline judge of `auto`.
    Judge,
    /// The offline judge could not tell. A policy's classifier may replace the verdict.
    Uncertain,
    /// The input is malformed or past a limit.
    Input,
}

/// A verdict and why it was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    pub basis: Basis,
    /// One or two sentences that a person or the model can act on.
    pub reason: String,
    /// The rule as it was written, or the policy key that decided.
    pub rule: Option<String>,
    /// The file and line of `rule`.
    pub source: Option<String>,
}
