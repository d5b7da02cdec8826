//! What a supervisor and its daemon say to each other. A daemon trusts a supervisor with its own session only.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::audit::{self, Record, Writer};
use crate::policy::Installed;

/// What lets a supervisor find its daemon, also after that has been restarted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ticket {
    pub socket: PathBuf,
    pub session: String,
    pub token: String,
}

/// From a supervisor. The first message on a connection is its [`Ticket`], and each message gets a [`Receipt`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// The text of the effective policy, from now on.
    Policy(String),
    /// A redacted event.
    Event(Record),
    Sync,
    /// The receipt carries a channel, on which one [`Verdict`] comes, or none if nobody answers.
    Ask(ApprovalRequest),
    /// The receipt carries a connection to the relay that holds the administrator's key.
    OpenModel,
}

/// How many records the session's log has. The one for a ticket carries the channel for [`Order`]s.
pub type Receipt = Result<u64, String>;

impl Report {
    /// Roughly the bytes that it takes in memory.
    pub fn weight(&self) -> usize {
        match self {
            Self::Policy(text) => text.len(),
            Self::Event(event) => event.values().map(crate::wire::json::weight).sum(),
            Self::Sync | Self::Ask(_) | Self::OpenModel => 0,
        }
    }

    pub fn write_to(&self, log: &mut Writer) -> Result<(), audit::Error> {
        match self {
            Self::Policy(text) => log.set_policy(text),
            Self::Event(event) => log.append(event),
            Self::Sync => log.sync(),
            Self::Ask(_) | Self::OpenModel => Ok(()),
        }
    }
}

/// A question for a person on the bus. Its text is redacted, and comes from an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub tool_name: String,
    pub tool_input: Value,
    pub reason: String,
    /// The session's owner may not allow it.
    pub needs_other: bool,
    /// It is not worth waiting for unless somebody is watching.
    pub optional: bool,
    pub milliseconds: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub choice: Choice,
    pub approver: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Choice {
    #[serde(alias = "allow-once", alias = "allow_once", alias = "once")]
    Allow,
    #[serde(alias = "allow_session", alias = "session")]
    AllowSession,
    /// Only the session's own terminal offers it.
    #[serde(skip_deserializing)]
    AllowProject,
    Deny,
}

/// From a daemon. It carries a channel, on which the supervisor sends one `Result<Value, String>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Stop,
    /// Ends the session at once, as a failure with this message.
    Evict(String),
    Pause(bool),
    /// The answer says whether the session's files or variables would now be different.
    Reload(Installed),
    /// A prompt for the agent.
    Send(String),
    /// A control request, as a client would make it.
    Control(Value),
}
