//! The rows of the daemon's listings, as it sends them and as `corral` reads them.
//!
//! A reader takes the default for a field that a daemon of another version does not send.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A row of `ListSessions`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionRow {
    pub id: String,
    pub path: String,
    /// A reader must not take a missing owner for root.
    pub uid: Option<u32>,
    pub user: String,
    pub started: String,
    pub pid: u32,
    /// The file that a detached session writes to.
    pub output: Option<String>,
    pub state: String,
    pub kind: String,
    pub policy: String,
    pub workspace: String,
    pub command: String,
    pub mode: String,
    pub cost_usd: f64,
    pub denied: u64,
    pub result: String,
    pub terminal_reason: String,
    /// It crosses the bus as JSON text, which `corral` only prints.
    #[serde(skip_deserializing)]
    pub usage: BTreeMap<String, u64>,
    pub exit_status: Option<u64>,
    pub end_reason: String,
}

impl SessionRow {
    pub fn has_ended(&self) -> bool {
        self.state == "ended"
    }

    pub fn is_agent(&self) -> bool {
        self.kind == "agent"
    }
}

/// A row of `ListDenials`. A session's file keeps these without `session` and `user`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DenialRow {
    pub seq: u64,
    pub time: String,
    pub tool_name: String,
    pub tool_use_id: String,
    pub what: String,
    pub reason: String,
    pub rule: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub session: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
}

/// A row of `ListApprovals`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalRow {
    pub id: String,
    pub session: String,
    pub uid: u32,
    pub user: String,
    pub workspace: String,
    pub tool_name: String,
    /// The daemon sends it as JSON text, which the client parses.
    pub tool_input: Value,
    pub reason: String,
    pub needs_other: bool,
    pub seconds_left: u64,
}
