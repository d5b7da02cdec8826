//! Reads what people want to know out of a stored record, of whichever kind.

use serde_json::Value;

use super::Record;

/// The first of these fields that the record has as text.
pub fn text<'a>(record: &'a Record, names: &[&str]) -> &'a str {
    names.iter().find_map(|name| record.get(*name)?.as_str()).unwrap_or_default()
}

/// Whether the record is of something that was refused, or moved aside.
pub fn is_denial(record: &Record) -> bool {
    text(record, &["decision"]) == "deny" || text(record, &["kind"]) == "quarantine"
}

/// The call, host or event that the record is about.
pub fn subject(record: &Record) -> String {
    match (record.get("tool_input"), record.get("port")) {
        (Some(input), _) => {
            let names = ["command", "file_path", "notebook_path", "url", "pattern", "query", "host", "description"];
            let main = input.as_object().map(|input| text(input, &names)).filter(|main| !main.is_empty());
            format!("{} {}", text(record, &["tool_name"]), main.map_or_else(|| input.to_string(), str::to_owned))
        }
        (None, Some(Value::Number(port))) => format!("{}:{port}", text(record, &["host"])),
        (None, _) if text(record, &["event"]) == "notice" => text(record, &["kind"]).to_owned(),
        (None, _) => text(record, &["host", "event"]).to_owned(),
    }
}
