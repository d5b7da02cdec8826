//! Words a record as an event of the Open Cybersecurity Schema Framework, version 1.3.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::audit::{Entry, Record, is_denial, subject, text};

const API_ACTIVITY: u32 = 6003;
const NETWORK_ACTIVITY: u32 = 4001;
/// The activity that has no number of its own.
const OTHER: u32 = 99;

/// A connection is Network Activity, and everything else API Activity. `unmapped` holds the whole record.
pub fn event(Entry { record, start, .. }: &Entry) -> Value {
    let field = |name| text(record, &[name]);
    let (class, activity, activity_name) = match field("event") {
        "network" if is_denial(record) => (NETWORK_ACTIVITY, 5, "Refuse"),
        "network" => (NETWORK_ACTIVITY, 1, "Open"),
        event => (API_ACTIVITY, OTHER, event),
    };
    let user =
        json!({"uid": record.get("uid").map(Value::to_string).unwrap_or_default(), "name": text(start, &["user"])});
    let mut event = json!({
        "class_uid": class,
        "category_uid": class / 1000,
        "activity_id": activity,
        "activity_name": activity_name,
        "type_uid": class * 100 + activity,
        "time": field("time").parse::<Timestamp>().map_or(0, Timestamp::as_millisecond),
        "severity_id": if is_denial(record) { 3 } else { 1 },
        "message": subject(record),
        "status_detail": text(record, &["reason", "message"]),
        "metadata": {
            "version": "1.3.0",
            "product": {"name": "Corral", "vendor_name": "Corral", "version": text(start, &["corral_version"])},
            "profiles": ["host"],
            "uid": field("hash"),
            "correlation_uid": field("session"),
        },
        "actor": {"user": user, "session": {"uid": field("session")}},
        "src_endpoint": {"name": "corral", "uid": field("session")},
        "unmapped": record,
    });
    if class == NETWORK_ACTIVITY {
        event["dst_endpoint"] = destination(record);
    } else {
        event["api"] = json!({"operation": text(record, &["tool_name", "event"])});
    }
    if let Some(id) = record.get("tool_use_id").filter(|_| class == API_ACTIVITY) {
        event["api"]["request"] = json!({"uid": id});
    }
    event["status_id"] = if is_denial(record) { 2 } else { 1 }.into();
    event
}

fn destination(record: &Record) -> Value {
    let host = text(record, &["host"]);
    let mut endpoint = json!({"name": host});
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
    if let Some(address) = address(host).or(address(text(record, &["address"]))) {
        endpoint["ip"] = address.to_string().into();
    }
    if address(host).is_none() {
        endpoint["hostname"] = host.into();
    }
    if let Some(port) = record.get("port") {
        endpoint["port"] = port.clone();
    }
    endpoint
}
