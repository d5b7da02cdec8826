//! Counts what a session refused, for the summary at its end.

use serde::{Deserialize, Serialize};

use crate::audit::{Body, Record};
use crate::printing::abridged;

/// Ends the reason of a denial that a person can overrule, which they cannot once the session is over.
pub const OVERRULING: &str = " The user can let it run once with `corral allow call`.";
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
    /// `what` is the path of a file that could not be changed.
    pub is_file: bool,
    /// For what the sandbox refused, and not the gate: which of the session's denials was its latest.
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
        let body = Body::of(event);
        let fields = body.fields();
        if !fields.is_denial() {
            return;
        }
        let times = fields.times.unwrap_or(1);
        self.total += times;
        let what = abridged(&fields.subject(), 200);
        let reason = abridged(fields.reason.unwrap_or_default().trim_end_matches(OVERRULING), 400);
        let latest = if fields.host.is_some() || fields.path.is_some() { Some(self.total) } else { None };
        if let Some(known) = self.kinds.iter_mut().find(|known| known.what == what && known.reason == reason) {
            known.times += times;
            known.latest = latest;
        } else if self.kinds.len() < MOST_KEPT {
            let kept = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(|text| abridged(text, 200));
            self.kinds.push(Denial {
                what,
                reason,
                rule: kept(fields.rule),
                source: kept(fields.source),
                times,
                is_file: fields.path.is_some() && fields.host.is_none(),
                latest,
            });
        }
    }

    /// What the sandbox has refused after the first `earlier` denials.
    pub fn of_sandbox_since(&self, earlier: u64) -> Vec<Denial> {
        self.kinds.iter().filter(|denial| denial.latest > Some(earlier)).cloned().collect()
    }
}

impl Denial {
    /// The reason, with the place of its rule unless it names that already.
    pub fn why(&self) -> String {
        match self.source.as_ref().filter(|source| !self.reason.contains(*source)) {
            Some(source) => format!("{} ({source})", self.reason),
            None => self.reason.clone(),
        }
    }
}
