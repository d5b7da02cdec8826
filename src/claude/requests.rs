//! Which of a client's control requests and `initialize` fields reach the agent CLI. What is not listed does not.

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
