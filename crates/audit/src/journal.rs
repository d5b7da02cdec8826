//! Mirrors records to the systemd journal, where there is one. The file is the record: the journal may drop entries.

use std::sync::LazyLock;

use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use super::record::{self, Body};
use super::{Event, Fields, INDEX_EVENTS};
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
    let Ok((stamp, body)) = record::parse(line.as_bytes()) else { return };
    let fields = body.fields();
    let kind = fields.kind.map(|kind| kind.to_string());
    let decision = fields.decision.map(|decision| decision.to_string());
    let decided_by = fields.decided_by.map(|decider| decider.to_string());
    let policy_digest = Some(stamp.policy_digest.as_str()).filter(|digest| !digest.is_empty());
    let summary = [decision.as_deref().unwrap_or_default(), &fields.subject(), fields.reason.unwrap_or_default()]
        .map(|part| printable(&abridged(part, 300)));
    let summary = summary.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
    // Pruning also writes to archives and copies. As a checkpoint, such a line would be missed in the trail itself.
    let stored = if matches!(fields.event, "pruned" | "archived") { None } else { Some(line.trim_end()) };
    // A level must be a constant.
    macro_rules! send {
        ($level:ident) => {
            tracing::$level!(
                message_id = message_id(&body, &fields),
                corral_session = stamp.session.as_str(),
                corral_uid = stamp.uid,
                corral_seq = stamp.seq,
                corral_hash = stamp.hash.as_str(),
                corral_policy_digest = policy_digest,
                corral_event = fields.event,
                corral_kind = kind.as_deref(),
                corral_decision = decision.as_deref(),
                corral_decided_by = decided_by.as_deref(),
                corral_tool_name = fields.tool_name,
                corral_tool_use_id = fields.tool_use_id,
                corral_host = fields.host,
                corral_path = fields.path,
                corral_rule = fields.rule,
                corral_source = fields.source,
                corral_record = stored,
                "{summary}"
            )
        };
    }
    tracing::dispatcher::with_default(journal, || if fields.is_denial() { send!(warn) } else { send!(info) });
}

fn message_id(body: &Body, fields: &Fields<'_>) -> &'static str {
    match body {
        _ if fields.is_denial() => DENIED,
        _ if fields.is_call() || fields.is_network() => DECIDED,
        _ if INDEX_EVENTS.contains(&fields.event) => INDEXED,
        Body::Known(Event::SessionStart(_)) => SESSION_STARTED,
        Body::Known(Event::SessionEnd { .. }) => SESSION_ENDED,
        _ => NOTED,
    }
}
