//! Names a tool call for people.

use serde_json::Value;

/// The tool, and what it acts on.
pub fn call_subject(tool: &str, input: &Value) -> String {
    format!("{tool} {}", target(tool, input).unwrap_or_else(|| input.to_string()))
}

/// The part of its input that a built-in tool acts on. Any other tool may ignore any key, so none speaks for the rest.
pub(super) fn target(tool: &str, input: &Value) -> Option<String> {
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
            assert_eq!(call_subject(tool, &input), format!("{tool} {expected}"));
        }
    }
}
