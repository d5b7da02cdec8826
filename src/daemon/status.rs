//! What the daemon knows of a session. All of it comes from the session's records, so a log can rebuild it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::audit::{self, Record};
use crate::printing::abridged;

/// Earlier ones are in the log only.
const DENIALS_KEPT: usize = 100;

/// The part of a result's `usage` that is kept. The log has the rest.
const TOKEN_COUNTS: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Starting,
    Running,
    Paused,
    Ended,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub kind: String,
    pub policy: String,
    pub workspace: String,
    pub command: String,
    pub mode: String,
    pub cost_usd: f64,
    /// The subtype of the latest turn's result.
    pub result: String,
    pub terminal_reason: String,
    pub usage: BTreeMap<String, u64>,
    pub exit_status: Option<u64>,
    pub end_reason: String,
    pub records: u64,
    pub denied: u64,
    pub denials: VecDeque<Value>,
}

impl Status {
    /// Takes in the next record. Returns whether a property has changed.
    pub fn absorb(&mut self, record: &Record) -> bool {
        let text = |name: &str| abridged(audit::text(record, &[name]), 1000);
        if audit::is_denial(record) {
            let time = record.get("time").cloned().unwrap_or_else(|| format!("{:.6}", jiff::Timestamp::now()).into());
            self.denied += 1;
            self.denials.push_back(json!({
                "seq": self.records,
                "time": time,
                "tool_name": text("tool_name"),
                "tool_use_id": text("tool_use_id"),
                "what": abridged(&audit::subject(record), 1000),
                "reason": abridged(audit::text(record, &["reason", "message"]), 1000),
                "rule": text("rule"),
            }));
            self.denials.drain(..self.denials.len().saturating_sub(DENIALS_KEPT));
        }
        self.records += 1;
        let field = |name: &str| record.get(name).unwrap_or(&Value::Null);
        match audit::text(record, &["event"]) {
            _ if self.state == State::Ended => return false,
            "session_start" => {
                let words: Vec<_> = field("argv").as_array().into_iter().flatten().filter_map(Value::as_str).collect();
                (self.state, self.command) = (State::Running, abridged(&words.join(" "), 1000));
                (self.kind, self.policy) = (text("kind"), text("policy_name"));
                (self.workspace, self.mode) = (text("workspace"), text("mode"));
            }
            "mode_change" if field("mcp_server").is_null() => self.mode = text("mode"),
            "pause" => self.state = if *field("paused") == true { State::Paused } else { State::Running },
            "result" => {
                (self.result, self.terminal_reason) = (text("subtype"), text("terminal_reason"));
                let count = |name: &str| Some((name.to_owned(), field("usage")[name].as_u64()?));
                self.usage = TOKEN_COUNTS.into_iter().filter_map(count).collect();
                self.cost_usd = field("total_cost_usd").as_f64().unwrap_or(self.cost_usd);
            }
            "session_end" => {
                (self.state, self.exit_status, self.end_reason) =
                    (State::Ended, field("status").as_u64(), text("reason"));
            }
            _ => return false,
        }
        true
    }
}
