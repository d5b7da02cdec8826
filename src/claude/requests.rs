//! Which of a client's control requests and `initialize` fields reach the agent CLI. What is not listed does not.

use serde_json::{Value, json};

use super::frames::{items, text};
use super::managed::merge;
use crate::rule::{Tool, ToolKind};

/// Requests that change nothing about what may run.
pub const PASSED: &str = "interrupt end_session stop_task background_tasks cancel_async_message set_max_thinking_tokens \
    set_prompt_suggestions_paused prompt_draft_activity rename_session generate_session_title side_question \
    seed_read_state file_suggestions rewind_files reload_plugins reload_skills reload_output_styles mcp_message \
    mcp_reconnect mcp_toggle mcp_read_resource get_binary_version get_context_usage get_hooks_listing get_plan \
    get_session_cost get_settings get_status get_task_output get_usage list_models list_permission_rules \
    export_conversation";

/// Fields of `initialize` that the policy takes as options, each with the field of the reply that confirms it.
pub const OPTIONS_IN_INITIALIZE: [(&str, &str); 5] = [
    ("settings", "settings_applied"),
    ("managedSettings", "managed_settings_applied"),
    ("disallowedTools", "disallowed_tools_applied"),
    ("additionalDirectories", "additional_directories_applied"),
    ("mcpServers", "mcp_servers_applied"),
];

/// The other fields of `initialize` that are passed on.
pub const PASSED_FIELDS: &str = "subtype hooks agents sdkMcpServers sdkMcpServerConfigs sdkMcpServerManifests \
    sdkMcpServerManifestsOrigin jsonSchema systemPrompt appendSystemPrompt appendSubagentSystemPrompt \
    systemPromptSnapshot planModeInstructions excludeDynamicSections toolAliases title skills plugins \
    promptSuggestions agentProgressSummaries forwardSubagentText forwardNestedSubagentToolCalls supportedDialogKinds \
    perTaskStopAffordance askWhenAutoModeCannotCheck rapidFollowupPreempt agentSdkVersion";

pub fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|listed| listed == name)
}

/// What a client could send back as `updatedPermissions`, so as not to be asked about such a call again.
pub fn suggestions(tool: &str, input: &Value) -> Value {
    let allow =
        |rule: Value| json!([{"type": "addRules", "rules": [rule], "behavior": "allow", "destination": "session"}]);
    let host = || Some(format!("domain:{}", url::Url::parse(text(input, "url")).ok()?.host_str()?));
    match (Tool::named(tool).map(|tool| tool.kind), text(input, "command")) {
        (Some(ToolKind::Edit), _) => json!([{"type": "setMode", "mode": "acceptEdits", "destination": "session"}]),
        // In a rule, a star would stand for any text.
        (Some(ToolKind::Shell), command) if !command.is_empty() && !command.contains(['*', '\\', '\n']) => {
            allow(json!({"toolName": tool, "ruleContent": command}))
        }
        (Some(ToolKind::Fetch), _) => {
            host().map_or(json!([]), |host| allow(json!({"toolName": tool, "ruleContent": host})))
        }
        (None, _) if tool.starts_with("mcp__") => allow(json!({"toolName": tool})),
        _ => json!([]),
    }
}

/// Applies one entry of `updatedPermissions` to `settings`. It cannot take away what another layer says.
pub fn apply_update(settings: &mut Value, update: &Value) {
    let rule = |rule: &Value| match rule["ruleContent"].as_str() {
        Some(content) => json!(format!("{}({content})", text(rule, "toolName"))),
        None => rule["toolName"].clone(),
    };
    let (kind, behavior) = (text(update, "type"), text(update, "behavior"));
    let (key, entries): (_, Vec<_>) = match kind {
        "addRules" | "replaceRules" | "removeRules" if is_among("allow ask deny", behavior) => {
            (behavior, items(update, "rules").iter().map(rule).collect())
        }
        "addDirectories" | "removeDirectories" => ("additionalDirectories", items(update, "directories").to_vec()),
        _ => return,
    };
    merge(settings, json!({"permissions": {key: []}}));
    if let Some(held) = settings["permissions"][key].as_array_mut() {
        held.retain(|entry| kind != "replaceRules" && !entries.contains(entry));
        held.extend(entries.into_iter().filter(|_| !kind.starts_with("remove")));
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
            apply_update(&mut settings, &update);
        }
        assert_eq!(settings, json!({"permissions": {"allow": ["Bash(c)"]}}));
    }
}
