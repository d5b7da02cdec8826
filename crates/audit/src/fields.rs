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
            let tool = text(record, &["tool_name"]);
            format!("{tool} {}", gist(tool, input).unwrap_or_else(|| input.to_string()))
        }
        (None, Some(Value::Number(port))) => format!("{}:{port}", text(record, &["host"])),
        (None, _) if text(record, &["event"]) == "notice" => text(record, &["kind"]).to_owned(),
        (None, _) => text(record, &["host", "event"]).to_owned(),
    }
}

/// The part of its input that a built-in tool acts on. Any other tool may ignore any key, so none speaks for the rest.
fn gist(tool: &str, input: &Value) -> Option<String> {
    let field = |name: &str| input.get(name)?.as_str().filter(|text| !text.is_empty());
    if tool == "SandboxNetworkAccess" {
        return Some(format!("{}:{}", field("host")?, input.get("port")?));
    }
    let name = match tool {
        "Glob" | "Grep" => {
            let places: Vec<_> = ["path", "glob"].into_iter().filter_map(field).collect();
            let place = if places.is_empty() { String::new() } else { format!("in {}: ", places.join(" ")) };
            return Some(place + field("pattern")?);
        }
        "Bash" | "Monitor" => "command",
        "Read" | "Edit" | "Write" | "MultiEdit" => "file_path",
        "NotebookRead" | "NotebookEdit" => "notebook_path",
        "LSP" => "filePath",
        "WebFetch" => "url",
        "WebSearch" => "query",
        "Agent" | "Task" => "description",
        _ => return None,
    };
    field(name).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_calls_subject_is_what_its_tool_acts_on() {
        for (tool, input, expected) in [
            ("mcp__db__run", json!({"command": "ls", "sql": "drop"}), r#"{"command":"ls","sql":"drop"}"#),
            ("Read", json!({"command": "ls", "file_path": "/a"}), "/a"),
            ("Bash", json!({"description": "Look", "command": "rm a"}), "rm a"),
            ("Bash", json!({"description": "Look"}), r#"{"description":"Look"}"#),
            ("Grep", json!({"pattern": "key", "path": "/srv", "glob": "*.pem"}), "in /srv *.pem: key"),
            ("Glob", json!({"pattern": "*.rs"}), "*.rs"),
            ("SandboxNetworkAccess", json!({"host": "a.test", "port": 22}), "a.test:22"),
        ] {
            let record = json!({"tool_name": tool, "tool_input": input});
            assert_eq!(subject(record.as_object().unwrap()), format!("{tool} {expected}"));
        }
    }
}
