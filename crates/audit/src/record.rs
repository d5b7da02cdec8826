//! A stored line as types. It may come from a later version, or from a supervisor that its user has taken over.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::event::{Event, or_default};

/// An event as it is written: one JSON object, redacted and cut. [`Body::of`] reads it.
pub type Record = Map<String, Value>;

/// What the trail adds to an event.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Stamp {
    pub session: String,
    pub uid: u32,
    pub seq: u64,
    pub time: String,
    /// Empty in an index.
    pub policy_digest: String,
    pub hash: String,
    /// The event's fields that lost a secret.
    #[serde(deserialize_with = "or_default")]
    pub redacted: Vec<String>,
    /// The event's fields that were shortened, each with the digest of its whole value.
    #[serde(deserialize_with = "or_default")]
    pub cut: BTreeMap<String, String>,
}

impl Stamp {
    /// Milliseconds since 1970, or 0 if the time is damaged.
    pub fn milliseconds(&self) -> i64 {
        self.time.parse().map_or(0, jiff::Timestamp::as_millisecond)
    }
}

/// What a record says.
#[derive(Clone, Debug)]
pub enum Body {
    Known(Event),
    /// It is no [`Event`] of this version: its name or one of its values is new, or a field is missing or was cut.
    Unknown {
        fields: Record,
        cause: String,
    },
}

impl Body {
    pub fn of(record: &Record) -> Self {
        match Event::deserialize(record) {
            Ok(event) => Self::Known(event),
            Err(cause) => Self::Unknown { fields: record.clone(), cause: cause.to_string() },
        }
    }

    /// Fails only if the line is no JSON object.
    pub(super) fn parse(line: &[u8]) -> serde_json::Result<Self> {
        match serde_json::from_slice(line) {
            Ok(event) => Ok(Self::Known(event)),
            Err(_) => Ok(Self::of(&serde_json::from_slice(line)?)),
        }
    }
}

/// Both parts of a stored line.
pub(super) fn parse(line: &[u8]) -> serde_json::Result<(Stamp, Body)> {
    Ok((serde_json::from_slice(line)?, Body::parse(line)?))
}
