//! What the daemon knows of a session. All of it comes from the session's records, so a log can rebuild it.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::rows::DenialRow;
use crate::audit::{Body, Event, Fields, TurnResult};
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
    pub denials: VecDeque<DenialRow>,
}

fn kept(text: &str) -> String {
    abridged(text, 1000)
}

impl Status {
    /// Takes in the next record, which was made at `time`. Returns whether a property has changed.
    pub fn update(&mut self, body: &Body, time: &str) -> bool {
        let fields = body.fields();
        if fields.is_denial() {
            self.add_denial(&fields, time);
        }
        self.records += 1;
        let Body::Known(event) = body else { return false };
        match event {
            _ if self.state == State::Ended => return false,
            Event::SessionStart(start) => {
                self.state = State::Running;
                self.command = kept(&start.argv.join(" "));
                self.kind = kept(&start.kind);
                self.policy = kept(&start.policy_name);
                self.workspace = kept(&start.workspace);
                self.mode = kept(&start.mode);
            }
            Event::ModeChange { mode, mcp_server: None } => self.mode = kept(mode),
            Event::Pause { paused } => self.state = if *paused { State::Paused } else { State::Running },
            Event::Result(turn) => self.end_turn(turn),
            Event::SessionEnd { status, reason } => {
                self.state = State::Ended;
                self.exit_status = Some(u64::from(*status));
                self.end_reason = kept(reason);
            }
            _ => return false,
        }
        true
    }

    fn add_denial(&mut self, fields: &Fields<'_>, time: &str) {
        self.denied += 1;
        self.denials.push_back(DenialRow {
            seq: self.records,
            time: time.to_owned(),
            tool_name: kept(fields.tool_name.unwrap_or_default()),
            tool_use_id: kept(fields.tool_use_id.unwrap_or_default()),
            what: kept(&fields.subject()),
            reason: kept(fields.reason.unwrap_or_default()),
            rule: kept(fields.rule.unwrap_or_default()),
            ..DenialRow::default()
        });
        self.denials.drain(..self.denials.len().saturating_sub(DENIALS_KEPT));
    }

    fn end_turn(&mut self, turn: &TurnResult) {
        self.result = kept(&turn.subtype);
        self.terminal_reason = kept(turn.terminal_reason.as_deref().unwrap_or_default());
        let count = |name: &str| Some((name.to_owned(), turn.usage.as_ref()?.get(name)?.as_u64()?));
        self.usage = TOKEN_COUNTS.into_iter().filter_map(count).collect();
        self.cost_usd = turn.total_cost_usd.unwrap_or(self.cost_usd);
    }
}
