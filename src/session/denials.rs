//! Counts what a session refused, for the summary at its end.

use serde::{Deserialize, Serialize};

use crate::audit::{self, Record};
use crate::printing::abridged;

/// Further kinds are only counted. The audit log has them all.
const MOST_KEPT: usize = 1000;

/// Something that was refused, once or more. Its text is redacted, and comes from a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Denial {
    pub what: String,
    pub reason: String,
    pub rule: Option<String>,
    /// The file and line of `rule`.
    pub source: Option<String>,
    pub times: u64,
    /// For a connection or a lookup: which of the session's denials was its latest.
    latest: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Denials {
    pub kinds: Vec<Denial>,
    pub total: u64,
}

impl Denials {
    /// Takes note of an event, if it is a denial.
    pub fn count(&mut self, event: &Record) {
        if !audit::is_denial(event) {
            return;
        }
        self.total += 1;
        let (what, reason) =
            (abridged(&audit::subject(event), 200), abridged(audit::text(event, &["reason", "message"]), 400));
        let latest = event.contains_key("host").then_some(self.total);
        if let Some(known) = self.kinds.iter_mut().find(|known| known.what == what && known.reason == reason) {
            (known.times, known.latest) = (known.times + 1, latest);
        } else if self.kinds.len() < MOST_KEPT {
            let field = |name| Some(abridged(audit::text(event, &[name]), 200)).filter(|text| !text.is_empty());
            self.kinds.push(Denial { what, reason, rule: field("rule"), source: field("source"), times: 1, latest });
        }
    }

    /// The reasons for the network's refusals after the first `earlier` denials.
    pub fn of_network_since(&self, earlier: u64) -> Vec<String> {
        self.kinds.iter().filter(|denial| denial.latest > Some(earlier)).map(|denial| denial.reason.clone()).collect()
    }
}
