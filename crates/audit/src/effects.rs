//! The events that say what came of a session's decisions. These names are the stored format too.

use serde::{Deserialize, Serialize};

/// The CI job that a session is part of, as its runner's variables say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CiJob {
    /// `github`, `gitlab` or `jenkins`.
    pub system: String,
    pub job: String,
    pub url: String,
    pub actor: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ended {
    Success,
    Error,
    /// The session ended before the agent CLI said.
    Unknown,
}

/// The end of a call that was let through.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallEnd {
    pub tool_name: String,
    pub tool_use_id: String,
    pub ended: Ended,
    /// Of a command that failed.
    pub exit_status: Option<u8>,
    pub duration_ms: u64,
    #[serde(flatten)]
    pub amounts: Amounts,
}

/// What went over the network. A tunnel counts as one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub requests: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl std::ops::AddAssign for Amounts {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.bytes_sent += more.bytes_sent;
        self.bytes_received += more.bytes_received;
    }
}

/// What has gone to and from one host since the last such record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Traffic {
    pub host: String,
    pub tool_use_id: Option<String>,
    #[serde(flatten)]
    pub amounts: Amounts,
}

/// One reply of the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// As the reply names it.
    pub model: String,
    /// As the request did.
    pub asked_model: Option<String>,
    /// Where the request went. With the administrator's key, only the daemon knows.
    pub url: Option<String>,
    /// Its place among the requests since the latest prompt. Elsewhere than in the terminal UI, the CLI counts those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cost_usd: f64,
}
