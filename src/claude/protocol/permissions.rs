//! A question to a client about a call, and its answer.

use serde::Deserialize;
use serde_json::{Value, json};

use super::control::{Request, Response};
use super::hook_event::HookBasics;
use crate::claude::frames::{self, items, text};
use crate::claude::managed::merge;
use crate::policy::{Mode, word};
use crate::rule::{Tool, ToolKind};

#[derive(Debug)]
pub struct PermissionQuestion {
    pub tool_name: String,
    input: Value,
    reason: String,
    tool_use_id: Value,
    /// The CLI's own request, if the question is about one.
    original: Value,
}

impl PermissionQuestion {
    /// `new_id` names a call that the CLI has not named.
    pub fn new(
        tool_name: String,
        input: Value,
        reason: String,
        original: Value,
        new_id: impl FnOnce() -> String,
    ) -> Self {
        let tool_use_id = original.get("tool_use_id").cloned().unwrap_or_else(|| new_id().into());
        Self { tool_name, input, reason, tool_use_id, original }
    }

    /// Calls one of the client's `PermissionRequest` hooks.
    pub fn to_hook_callback(&self, id: &str, callback_id: &Value, basics: &HookBasics, mode: Mode) -> Request {
        let mut event = Value::from(basics.0.clone());
        event["hook_event_name"] = "PermissionRequest".into();
        event["tool_name"] = self.tool_name.as_str().into();
        event["tool_input"] = self.input.clone();
        event["permission_mode"] = word(&mode).into();
        let body = json!({
            "subtype": "hook_callback",
            "callback_id": callback_id,
            "tool_use_id": self.tool_use_id,
            "input": event,
        });
        Request::new(id, body)
    }

    /// Calls the client's `canUseTool`.
    pub fn into_can_use_tool(self, id: &str) -> Request {
        let mut body = self.original;
        // What the CLI says of why it asks is about our catch-all rule.
        for field in ["decision_reason_type", "matched_ask_rule", "suppress_always_allow_rule"] {
            frames::remove(&mut body, field);
        }
        frames::remove(&mut body, "input");
        let own = json!({
            "subtype": "can_use_tool",
            "tool_name": self.tool_name,
            "input": self.input,
            "tool_use_id": self.tool_use_id,
            "decision_reason": self.reason,
        });
        merge(&mut body, own);
        body["permission_suggestions"] = suggestions(&self.tool_name, &self.input);
        Request::new(id, body)
    }
}

/// The narrowest rule that would allow such a call again.
fn suggested_rule(tool: &str, input: &Value) -> Option<Value> {
    let command = text(input, "command");
    let content = match Tool::named(tool).map(|tool| tool.kind) {
        // In a rule, a star would stand for any text.
        Some(ToolKind::Shell) if !command.is_empty() && !command.contains(['*', '\\', '\n']) => command.to_owned(),
        Some(ToolKind::Fetch) => format!("domain:{}", url::Url::parse(text(input, "url")).ok()?.host_str()?),
        None if tool.starts_with("mcp__") => return Some(json!({"toolName": tool})),
        _ => return None,
    };
    Some(json!({"toolName": tool, "ruleContent": content}))
}

/// The same, as a policy spells it.
pub fn rule_for(tool: &str, input: &Value) -> Option<String> {
    rule_text(&suggested_rule(tool, input)?).as_str().map(str::to_owned)
}

/// What a client could send back as `updatedPermissions`, so as not to be asked about such a call again.
fn suggestions(tool: &str, input: &Value) -> Value {
    if Tool::named(tool).is_some_and(|tool| tool.kind == ToolKind::Edit) {
        return json!([{"type": "setMode", "mode": "acceptEdits", "destination": "session"}]);
    }
    let allow = |rule| json!([{"type": "addRules", "rules": [rule], "behavior": "allow", "destination": "session"}]);
    suggested_rule(tool, input).map_or(json!([]), allow)
}

/// What an answer about a call says, besides yes or no.
#[derive(Clone, Debug, Default)]
pub struct PermissionResult {
    pub message: Option<String>,
    /// A denial also ends the turn.
    pub interrupt: bool,
    pub updated_input: Option<Value>,
    /// The allow rules of `updatedPermissions` that are meant for the project's settings.
    pub projects_rules: Vec<String>,
    /// Some other entry is meant for a settings file.
    pub updates_settings_file: bool,
    pub rule_updates: Vec<RuleUpdate>,
    /// `Err` says why an entry names no mode.
    pub mode_updates: Vec<Result<Mode, String>>,
}

impl PermissionResult {
    pub fn parse(result: &Value) -> Self {
        let mut parsed = Self {
            message: result["message"].as_str().map(str::to_owned),
            interrupt: result["interrupt"] == true,
            updated_input: result.get("updatedInput").filter(|input| input.is_object()).cloned(),
            ..Self::default()
        };
        for update in items(result, "updatedPermissions") {
            let destination = text(update, "destination");
            if ["localSettings", "projectSettings"].contains(&destination)
                && update["type"] == "addRules"
                && update["behavior"] == "allow"
            {
                let rules = items(update, "rules").iter().map(rule_text);
                parsed.projects_rules.extend(rules.filter_map(|rule| rule.as_str().map(str::to_owned)));
            } else {
                parsed.updates_settings_file |= destination.ends_with("Settings");
            }
            if update["type"] == "setMode" {
                parsed.mode_updates.push(Mode::deserialize(&update["mode"]).map_err(|error| error.to_string()));
            } else {
                parsed.rule_updates.push(RuleUpdate::parse(update));
            }
        }
        parsed
    }

    /// Whatever does not plainly allow a call denies it.
    pub fn is_approval(result: &Value) -> bool {
        result["behavior"] == "allow"
    }

    /// The result in a `PermissionRequest` hook's response, if it gave one.
    pub fn in_hook_response(response: &Response) -> Option<Value> {
        let output = response.reply().ok()?;
        let decision = &output["hookSpecificOutput"]["decision"];
        if decision["behavior"].is_string() { Some(decision.clone()) } else { None }
    }

    pub fn approval(input: Value) -> Value {
        json!({"behavior": "allow", "updatedInput": input})
    }

    pub fn denial(message: &str, interrupt: Option<bool>) -> Value {
        let mut result = json!({"behavior": "deny", "message": message});
        if let Some(interrupt) = interrupt {
            result["interrupt"] = interrupt.into();
        }
        result
    }
}

/// An entry of `updatedPermissions` that changes a list under `permissions`.
#[derive(Clone, Debug)]
pub enum RuleUpdate {
    Add { list: String, entries: Vec<Value> },
    Replace { list: String, entries: Vec<Value> },
    Remove { list: String, entries: Vec<Value> },
    Unknown,
}

impl RuleUpdate {
    fn parse(update: &Value) -> Self {
        let kind = text(update, "type");
        let behavior = text(update, "behavior");
        let list;
        let entries;
        if kind.ends_with("Directories") {
            list = "additionalDirectories".to_owned();
            entries = items(update, "directories").to_vec();
        } else if matches!(behavior, "allow" | "ask" | "deny") {
            list = behavior.to_owned();
            entries = items(update, "rules").iter().map(rule_text).collect();
        } else {
            return Self::Unknown;
        }
        match kind {
            "addRules" | "addDirectories" => Self::Add { list, entries },
            "replaceRules" => Self::Replace { list, entries },
            "removeRules" | "removeDirectories" => Self::Remove { list, entries },
            _ => Self::Unknown,
        }
    }

    /// It cannot take away what another layer says.
    pub(super) fn apply(&self, settings: &mut Value) {
        let (Self::Add { list, entries } | Self::Replace { list, entries } | Self::Remove { list, entries }) = self
        else {
            return;
        };
        merge(settings, json!({"permissions": {list: []}}));
        let Some(current) = settings["permissions"][list].as_array_mut() else { return };
        if matches!(self, Self::Replace { .. }) {
            current.clear();
        }
        current.retain(|entry| !entries.contains(entry));
        if !matches!(self, Self::Remove { .. }) {
            current.extend(entries.iter().cloned());
        }
    }
}

/// A rule as a settings file spells it.
fn rule_text(rule: &Value) -> Value {
    match rule["ruleContent"].as_str() {
        Some(content) => format!("{}({content})", text(rule, "toolName")).into(),
        None => rule["toolName"].clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn updates_add_up_to_settings() {
        let mut settings = Value::Null;
        let rules = |kind, content| json!({"type": kind, "behavior": "allow", "rules": [{"toolName": "Bash", "ruleContent": content}]});
        for update in
            [rules("addRules", "a"), rules("replaceRules", "b"), rules("addRules", "c"), rules("removeRules", "b")]
        {
            RuleUpdate::parse(&update).apply(&mut settings);
        }
        assert_eq!(settings, json!({"permissions": {"allow": ["Bash(c)"]}}));
    }
}
