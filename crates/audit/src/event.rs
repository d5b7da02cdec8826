//! What the audit trail records. These names are the stored format: add to them, and never change one.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::effects::{CallEnd, CiJob, Traffic, Usage};

/// Something that happened in a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    SessionStart(Box<SessionStart>),
    /// The agent CLI has confirmed that it will put every call to the gate.
    AgentReady {
        cli_version: String,
    },
    Decision(Box<Decision>),
    Network(Network),
    File(FileChange),
    CallEnd(CallEnd),
    /// The host's files that a job has changed. A path with a slash at its end stands for anything below it.
    Changed {
        /// The latest tool call that was allowed before it.
        tool_use_id: Option<String>,
        paths: Vec<String>,
    },
    Traffic(Traffic),
    Usage(Usage),
    Shadow(Shadow),
    /// Somebody has asked the daemon to do this to the session.
    Order {
        order: String,
        by: String,
        by_uid: Option<u32>,
    },
    ModeChange {
        mode: String,
        mcp_server: Option<String>,
    },
    Notice {
        kind: NoticeKind,
        message: String,
    },
    /// The session was paused, or resumed.
    Pause {
        paused: bool,
    },
    /// The end of one of the agent's turns.
    Result(TurnResult),
    SessionEnd {
        status: u8,
        #[serde(default)]
        reason: String,
    },
}

impl Event {
    #[rustfmt::skip]
    pub const NAMES: [&str; 16] = [
        "session_start", "agent_ready", "decision", "network", "file", "call_end", "changed", "traffic", "usage", "shadow",
        "order", "mode_change", "notice", "pause", "result", "session_end",
    ];
}

/// Reads a field whose value may have another type, as a list or a map has once it was cut to text.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).unwrap_or_default())
}

/// Every other record of a session is read beside this one, so it is read even if part of it is missing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionStart {
    pub user: String,
    pub workspace: String,
    pub home: String,
    /// `program` or `agent`.
    pub kind: String,
    #[serde(deserialize_with = "or_default")]
    pub argv: Vec<String>,
    pub policy_name: String,
    pub mode: String,
    pub landlock_abi: u32,
    /// The kernel features that hold the session.
    pub enforced: Vec<String>,
    pub corral_version: String,
    pub machine: String,
    pub repository: Option<String>,
    pub commit: Option<String>,
    pub ci: Option<CiJob>,
    /// Whether the system daemon hosts it.
    pub system_daemon: Option<bool>,
    /// The limits that it began with.
    pub max_turns: Option<u64>,
    pub max_budget_usd: Option<f64>,
    pub wall_time_ms: Option<u64>,
}

/// Whether something went ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Allow,
    /// Left to the agent's own prompt in a terminal, whose answer Corral does not see.
    Ask,
    Deny,
}

/// Something that a candidate policy would have decided differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shadow {
    pub what: String,
    pub tool_use_id: Option<String>,
    pub enforced: Outcome,
    pub candidate: Outcome,
    /// The candidate's.
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
}

/// Who or what had the last word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decider {
    Policy,
    /// The policy's model classifier.
    Classifier,
    /// The SDK program.
    Client,
    Terminal,
    Bus,
    /// The policy asked, and nobody was there to answer.
    Nobody,
    /// The agent CLI, or a hook of the user's, refused before the gate was asked.
    Agent,
}

/// The answer to one tool call, with the facts that it rested on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub tool_name: String,
    pub tool_use_id: String,
    pub tool_input: Value,
    pub decision: Outcome,
    /// What the policy said, before a classifier, a hook or a person had their say.
    pub verdict: Outcome,
    pub decided_by: Decider,
    /// The user who answered over the bus.
    pub approver: Option<String>,
    pub reason: String,
    pub rule: Option<String>,
    /// The file and line of `rule`.
    pub source: Option<String>,
    pub mode: String,
    /// The subagent that made the call.
    pub agent_id: Option<String>,
    pub mcp_server: Option<String>,
    pub mcp_mode: Option<String>,
    pub cwd: String,
    /// Each path that the engine looked up and found to lead elsewhere.
    pub resolved_paths: BTreeMap<String, String>,
}

/// A connection, a request or a name lookup that a sandbox asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub host: String,
    /// A name lookup has none.
    pub port: Option<u16>,
    /// The address that was dialled or refused.
    pub address: Option<String>,
    pub decision: Outcome,
    pub decided_by: Decider,
    pub approver: Option<String>,
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
    /// The latest tool call that was allowed before it.
    pub tool_use_id: Option<String>,
    /// The MCP server whose sandbox asked, or which is being reached.
    pub mcp_server: Option<String>,
    /// The supervisor reaches that server at its `url`, and no sandbox asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mcp_remote: bool,
    /// No list of the policy's grants it. The user's set-up needs it, for a subscription, a collector, an IDE or a hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_setup: bool,
    /// Of a request that was read. Over ssh it is git's service, such as `git-receive-pack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// Without its query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The request did nothing but download.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub download: bool,
    /// What was lent for it, such as `credentials.tracker` or `git.credentials`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
}

/// A change to a file that was refused, or that a person approved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    /// `create`, `write`, `remove`, `rename`, `link` or `metadata`.
    pub operation: String,
    /// The executable that asked for it.
    pub program: String,
    pub decision: Outcome,
    pub decided_by: Decider,
    pub approver: Option<String>,
    pub reason: String,
    pub rule: Option<String>,
    pub source: Option<String>,
    /// The latest tool call that was allowed before it.
    pub tool_use_id: Option<String>,
    /// The MCP server in whose sandbox it was.
    pub mcp_server: Option<String>,
    /// How many attempts the record stands for.
    pub times: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    /// Part of a policy or a request was dropped, clipped or can have no effect.
    Policy,
    /// The agent CLI or its client did something that Corral did not pass on.
    Protocol,
    Limit,
    /// The daemon's policies or a settings file were loaded again, and this session's policy has changed.
    Reload,
    /// A file that could run outside the sandbox appeared or changed, and was left in place.
    Protected,
    /// Such a file was moved aside.
    Quarantine,
    /// The file broker could not run, so protected paths were searched for.
    Survey,
    /// A person allowed or revoked something, a port was published, or a command ran with extra grants.
    Grant,
    /// A command's output suggests that the sandbox refused it something.
    Inferred,
    /// A commit or a tag was signed with the user's key.
    Signature,
    /// A hook failed, or refused something other than a tool call.
    Hook,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnResult {
    pub subtype: String,
    pub is_error: bool,
    pub terminal_reason: Option<String>,
    pub total_cost_usd: Option<f64>,
    pub usage: Option<Value>,
    /// The main agent's replies to this prompt.
    pub turns: Option<u64>,
    /// Those that the agent CLI has used so far.
    #[serde(default, deserialize_with = "or_default")]
    pub models: Vec<String>,
    /// The agent's own id for the conversation, which `resume` takes.
    pub agent_session: Option<String>,
}
