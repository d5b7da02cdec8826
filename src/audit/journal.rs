//! Mirrors records to the systemd journal, where there is one. The file is the record: the journal may drop entries.

use std::sync::LazyLock;

use serde_json::{Map, Value};
use tracing::Dispatch;
use tracing_subscriber::layer::SubscriberExt;

use super::Subject;
use crate::text::printable;

static JOURNAL: LazyLock<Option<Dispatch>> = LazyLock::new(|| {
    let layer = tracing_journald::layer().ok()?;
    let layer = layer.with_field_prefix(Some("CORRAL".into())).with_syslog_identifier("corral".into());
    Some(tracing_subscriber::registry().with(layer).into())
});

pub(super) fn mirror(subject: &Subject, seq: u64, hash: &str, event: &Map<String, Value>) {
    let Some(journal) = &*JOURNAL else { return };
    let field = |name: &str| event.get(name).and_then(Value::as_str);
    let summary = ["event", "decision", "tool_name", "host", "reason", "message"].into_iter().filter_map(field);
    let summary = printable(&summary.collect::<Vec<_>>().join(": "));
    let record = Value::Object(event.clone()).to_string();
    tracing::dispatcher::with_default(journal, || {
        tracing::info!(
            session = subject.session,
            uid = subject.uid,
            seq,
            hash,
            event = field("event"),
            decision = field("decision"),
            tool_name = field("tool_name"),
            tool_use_id = field("tool_use_id"),
            host = field("host"),
            rule = field("rule"),
            record,
            "{summary}"
        );
    });
}
