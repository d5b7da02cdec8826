//! Reads what a hook printed. It may refuse a call or change its input, and may never approve one.

use serde_json::Value;

use super::super::frames::{remove, text};

/// With this status, a hook blocks what it was run for.
pub const BLOCKS: u8 = 2;

/// The JSON object that a hook printed.
#[derive(Debug)]
pub struct HookOutput {
    /// The reason that it gives, if it refuses.
    pub refusal: Option<String>,
    /// It wants the call to be put to a person.
    pub asks: bool,
    json: Value,
}

impl HookOutput {
    /// `None` if it printed no object. It fails for JSON that is past our bounds, which the CLI would have obeyed.
    pub fn parse(output: &[u8]) -> Result<Option<Self>, String> {
        let text = String::from_utf8_lossy(output);
        let text = text.trim_start_matches('\u{feff}').trim_start();
        match crate::wire::json::parse_json(text.as_bytes()) {
            Ok(json) if json.is_object() => {
                let asks = json["hookSpecificOutput"]["permissionDecision"] == "ask";
                Ok(Some(Self { refusal: refusal(&json).map(str::to_owned), asks, json }))
            }
            Err(cause) if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                Err(cause)
            }
            _ => Ok(None),
        }
    }

    /// Takes out the input that it gives in place of the call's.
    pub fn take_updated_input(&mut self) -> Option<Value> {
        remove(self.json.get_mut("hookSpecificOutput")?, "updatedInput")
    }

    /// All of it, apart from whatever would approve a tool call.
    pub fn without_approval(self) -> Value {
        let mut output = self.json;
        if output["decision"] != "block" {
            remove(&mut output, "decision");
        }
        if let Some(specific) = output.get_mut("hookSpecificOutput") {
            if specific["permissionDecision"] == "allow" {
                remove(specific, "permissionDecision");
            }
            if specific["hookEventName"] == "PermissionRequest" && specific["decision"]["behavior"] != "deny" {
                remove(&mut output, "hookSpecificOutput");
            }
        }
        output
    }
}

fn refusal(output: &Value) -> Option<&str> {
    let specific = &output["hookSpecificOutput"];
    if specific["permissionDecision"] == "deny" {
        Some(text(specific, "permissionDecisionReason"))
    } else if specific["decision"]["behavior"] == "deny" {
        Some(text(&specific["decision"], "message"))
    } else if output["decision"] == "block" {
        Some(text(output, "reason"))
    } else if output["continue"] == false {
        Some(text(output, "stopReason"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hook_keeps_its_power_to_refuse_and_loses_that_to_approve() {
        let parse = |output: &Value| HookOutput::parse(format!("\u{feff} {output}").as_bytes()).unwrap().unwrap();
        let refusing = json!({"decision": "block", "new": 1, "hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "no"}});
        assert_eq!(parse(&refusing).refusal.as_deref(), Some("no"));
        assert_eq!(parse(&refusing).without_approval(), refusing);
        let approval =
            json!({"decision": "approve", "hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {}}});
        assert_eq!(parse(&approval).without_approval(), json!({"hookSpecificOutput": {"updatedInput": {}}}));
        let request = json!({"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}});
        assert_eq!(parse(&json!({"hookSpecificOutput": request})).without_approval(), json!({}));
    }
}
