//! Reads what a hook printed. It may refuse a call or change its input, and may never approve one.

use serde_json::{Value, json};

use super::super::frames::{remove, text};

/// With this status, a hook blocks what it was run for.
pub const BLOCKS: u8 = 2;

/// The JSON object that a hook printed, if it printed one.
///
/// It fails for JSON that is past our bounds, which the CLI would have obeyed.
pub fn parse(output: &[u8]) -> Result<Option<Value>, String> {
    let text = String::from_utf8_lossy(output);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match crate::wire::json::parse_json(text.as_bytes()) {
        Ok(output) if output.is_object() => Ok(Some(output)),
        Err(cause) if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            Err(cause)
        }
        _ => Ok(None),
    }
}

/// Takes out of the answer to a tool call whatever would approve that.
pub fn remove_approval(output: &mut Value) {
    if output["decision"] != "block" {
        remove(output, "decision");
    }
    if let Some(specific) = output.get_mut("hookSpecificOutput") {
        if specific["permissionDecision"] == "allow" {
            remove(specific, "permissionDecision");
        }
        if specific["hookEventName"] == "PermissionRequest" && specific["decision"]["behavior"] != "deny" {
            remove(output, "hookSpecificOutput");
        }
    }
}

/// The reason that an answer gives, if it refuses.
pub fn refusal(output: &Value) -> Option<&str> {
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

/// The answer of a `PreToolUse` hook.
pub fn for_tool_call(decision: &str, reason: &str) -> Value {
    json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_keeps_its_power_to_refuse_and_loses_that_to_approve() {
        let disarm = |output: Value| {
            let mut output = parse(format!("\u{feff} {output}").as_bytes()).unwrap().unwrap();
            remove_approval(&mut output);
            output
        };
        let refusing = json!({"decision": "block", "hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": "no"}});
        assert_eq!((&disarm(refusing.clone()), refusal(&refusing)), (&refusing, Some("no")));
        let approval =
            json!({"decision": "approve", "hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {}}});
        assert_eq!(disarm(approval), json!({"hookSpecificOutput": {"updatedInput": {}}}));
        let request = json!({"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}});
        assert_eq!(disarm(json!({"hookSpecificOutput": request})), json!({}));
    }
}
