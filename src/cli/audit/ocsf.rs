//! Words a record as an event of the Open Cybersecurity Schema Framework, version 1.4.

use serde_json::{Value, json};

use crate::audit::{Body, Ended, Entry, Event, Fields, Outcome, Word};

const API_ACTIVITY: u32 = 6003;
const NETWORK_ACTIVITY: u32 = 4001;
/// The activity that has no number of its own.
const OTHER: u32 = 99;

/// A connection is Network Activity, and everything else API Activity. `unmapped` holds the whole record.
pub fn event(Entry { line, stamp, body, start }: &Entry) -> serde_json::Result<Value> {
    let fields = body.fields();
    let is_network = fields.is_network() || fields.event == "traffic";
    let (class, activity, activity_name) = match (is_network, fields.is_denial()) {
        (true, _) if !fields.is_network() => (NETWORK_ACTIVITY, 6, "Traffic"),
        (true, true) => (NETWORK_ACTIVITY, 5, "Refuse"),
        (true, false) => (NETWORK_ACTIVITY, 1, "Open"),
        (false, _) => (API_ACTIVITY, OTHER, fields.event),
    };
    let mut event = json!({
        "class_uid": class,
        "category_uid": class / 1000,
        "activity_id": activity,
        "activity_name": activity_name,
        "type_uid": class * 100 + activity,
        "time": stamp.milliseconds(),
        "severity_id": if fields.is_denial() { 3 } else { 1 },
        "message": fields.subject(),
        "status_detail": fields.reason.unwrap_or_default(),
        "metadata": {
            "version": "1.4.0",
            "product": {"name": "Corral", "vendor_name": "Corral", "version": start.corral_version},
            "profiles": ["host"],
            "uid": stamp.hash,
            "correlation_uid": stamp.session,
        },
        "actor": {"user": {"uid": stamp.uid.to_string(), "name": start.user}, "session": {"uid": stamp.session}},
        "device": {"type_id": 0, "hostname": if start.machine.is_empty() { "unknown" } else { &start.machine }},
        "status_id": status(body, &fields),
        "src_endpoint": {"name": "corral", "uid": stamp.session},
    });
    event["unmapped"] = serde_json::from_str(line)?;
    if let Some(job) = &start.ci {
        let tags = [("ci_job", &job.job), ("ci_actor", &job.actor), ("ci_url", &job.url)];
        event["metadata"]["tags"] = tags.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    }
    if let Body::Known(Event::Traffic(traffic)) = body {
        event["traffic"] = json!({"bytes_out": traffic.amounts.bytes_sent, "bytes_in": traffic.amounts.bytes_received});
    }
    if is_network {
        event["dst_endpoint"] = destination(&fields);
    } else {
        event["api"] = json!({"operation": fields.tool_name.unwrap_or(fields.event)});
        if let Some(id) = fields.tool_use_id {
            event["api"]["request"] = json!({"uid": id});
        }
    }
    Ok(event)
}

fn status(body: &Body, fields: &Fields<'_>) -> u32 {
    const UNKNOWN: u32 = 0;
    const SUCCESS: u32 = 1;
    const FAILURE: u32 = 2;
    let has_failed = match body {
        _ if fields.is_denial() => true,
        Body::Unknown { .. } => return UNKNOWN,
        _ if fields.decision == Some(Word::Known(Outcome::Ask)) => return UNKNOWN,
        Body::Known(Event::CallEnd(end)) if end.ended == Ended::Unknown => return UNKNOWN,
        Body::Known(Event::CallEnd(end)) => end.ended == Ended::Error,
        Body::Known(Event::Result(turn)) => turn.is_error,
        Body::Known(Event::SessionEnd { status, .. }) => *status != 0,
        Body::Known(_) => false,
    };
    if has_failed { FAILURE } else { SUCCESS }
}

fn destination(fields: &Fields<'_>) -> Value {
    let host = fields.host.unwrap_or_default();
    let mut endpoint = json!({"name": host});
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
    if let Some(address) = address(host).or(fields.address.and_then(address)) {
        endpoint["ip"] = address.to_string().into();
    }
    if address(host).is_none() {
        endpoint["hostname"] = host.into();
    }
    if let Some(port) = fields.port {
        endpoint["port"] = port.into();
    }
    endpoint
}
