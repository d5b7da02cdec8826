//! Mirrors records to the systemd journal, where there is one. The file is the record: the journal may drop entries.

use std::sync::LazyLock;

use serde_json::Value;
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use super::{Record, is_denial, subject, text};
use crate::printing::{abridged, printable};

/// The entries of `systemd/corral.catalog`.
const SESSION_STARTED: &str = "d574fc1a36614fcebf1847ed8257f5ae";
const SESSION_ENDED: &str = "8d6e798b57324b6c95fcaec4122931cd";
const DECIDED: &str = "65da2112e2a94a73b7c807ff711d55b3";
const DENIED: &str = "1481a1cdffd349148a7b2b82b4ef0185";
const INDEXED: &str = "5b7a582e615a485d9d24790814bd6187";
const NOTED: &str = "232ce7b48a2a4352a45c7f8244f6a005";

static JOURNAL: LazyLock<Option<Dispatch>> = LazyLock::new(|| {
    let layer = tracing_journald::layer().ok()?.with_field_prefix(None).with_syslog_identifier("corral".into());
    Some(tracing_subscriber::registry().with(layer).into())
});

/// Sends a line of a log or an index as it was stored, so that a copy of the journal can vouch for the file.
pub(super) fn mirror(line: &str) {
    let Some(journal) = &*JOURNAL else { return };
    let Ok(record) = serde_json::from_str::<Record>(line) else { return };
    let field = |name: &str| record.get(name).and_then(Value::as_str);
    let number = |name: &str| record.get(name).and_then(Value::as_u64);
    let summary = [text(&record, &["decision"]), &subject(&record), text(&record, &["reason", "message"])]
        .map(|part| printable(&abridged(part, 300)));
    let summary = summary.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
    // Pruning also writes to archives and copies. As a checkpoint, such a line would be missed in the trail itself.
    let vouches = !matches!(field("event"), Some("pruned" | "archived"));
    // A level must be a constant.
    macro_rules! send {
        ($level:ident) => {
            tracing::$level!(
                message_id = message_id(&record),
                corral_session = field("session"),
                corral_uid = number("uid"),
                corral_seq = number("seq"),
                corral_hash = field("hash"),
                corral_policy_digest = field("policy_digest"),
                corral_event = field("event"),
                corral_kind = field("kind"),
                corral_decision = field("decision"),
                corral_decided_by = field("decided_by"),
                corral_tool_name = field("tool_name"),
                corral_tool_use_id = field("tool_use_id"),
                corral_host = field("host"),
                corral_rule = field("rule"),
                corral_source = field("source"),
                corral_record = vouches.then(|| line.trim_end()),
                "{summary}"
            )
        };
    }
    tracing::dispatcher::with_default(journal, || if is_denial(&record) { send!(warn) } else { send!(info) });
}

fn message_id(record: &Record) -> &'static str {
    match text(record, &["event"]) {
        _ if is_denial(record) => DENIED,
        "session_start" => SESSION_STARTED,
        "session_end" => SESSION_ENDED,
        "decision" | "network" => DECIDED,
        event if super::INDEX_EVENTS.contains(&event) => INDEXED,
        _ => NOTED,
    }
}
