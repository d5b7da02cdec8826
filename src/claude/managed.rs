//! The managed settings that make the agent CLI put every call to the gate. No other settings can override them.

use serde_json::{Map, Value, json};

use super::frames::{items, remove};

/// The CLI version that the test suite runs against.
pub const TESTED_VERSION: &str = "2.1.358";

/// The commands of hooks. They name no program: the CLI's shell is a stub, and the supervisor knows them on sight.
pub const GATE_HOOK: &str = "corral-gate";
pub const READY_HOOK: &str = "corral-ready";
/// Followed by the number of a hook from a settings file.
pub const SETTINGS_HOOK: &str = "corral-hook ";

/// Longer than any question waits. In seconds.
pub const GATE_TIMEOUT: u64 = 24 * 3600;

/// A command hook, with the keys that say when it runs.
#[derive(Clone, Debug)]
pub struct CommandHook {
    pub event: String,
    pub matcher: Option<String>,
    pub handler: Value,
}

/// What the settings depend on.
pub struct Needs<'a> {
    /// The machine's own managed settings, lowest rank first.
    pub machine: &'a [Value],
    /// The permitted hooks of other settings files.
    pub hooks: Vec<CommandHook>,
    /// The variables that nothing may change.
    pub pinned: &'a [(String, String)],
    /// The only command that may be started as an MCP server.
    pub server_command: &'a str,
    /// There is no control channel, so the gate is a hook.
    pub in_terminal: bool,
}

/// The settings, and the hooks that their numbers stand for.
pub fn generate(needs: Needs<'_>) -> (Value, Vec<CommandHook>) {
    let mut settings = json!({});
    needs.machine.iter().for_each(|file| merge(&mut settings, file.clone()));
    // The policy enforces these. The machine's other keys stay, as do its hooks of other types than `command`.
    for key in
        ["permissions", "sandbox", "allowedMcpServers", "deniedMcpServers", "managedMcpServers", "disableAllHooks"]
    {
        remove(&mut settings, key);
    }
    let (mut hooks, mut events) = (Vec::new(), json!({}));
    let mut emit = |event: &str, matcher: Option<&str>, handler: Value| {
        merge(&mut events, json!({event: [{"matcher": matcher.unwrap_or_default(), "hooks": [handler]}]}));
    };
    for (event, groups) in
        remove(&mut settings, "hooks").and_then(|hooks| hooks.as_object().cloned()).unwrap_or_default()
    {
        for (group, handler) in groups
            .as_array()
            .into_iter()
            .flatten()
            .flat_map(|group| items(group, "hooks").iter().map(move |handler| (group, handler)))
        {
            let matcher = group["matcher"].as_str();
            if handler["type"] == "command" {
                hooks.push(CommandHook {
                    event: event.clone(),
                    matcher: matcher.map(str::to_owned),
                    handler: handler.clone(),
                });
            } else if event != "PermissionRequest"
                && !(needs.in_terminal && event == "PreToolUse" && handler["type"] == "http")
            {
                emit(&event, matcher, handler.clone());
            }
        }
    }
    hooks.extend(needs.hooks);
    for (number, hook) in hooks.iter().enumerate() {
        let mut handler = hook.handler.clone();
        handler["command"] = format!("{SETTINGS_HOOK}{number}").into();
        ["args", "shell"].into_iter().for_each(|key| drop(remove(&mut handler, key)));
        emit(&hook.event, hook.matcher.as_deref(), handler);
    }
    if needs.in_terminal {
        emit(
            "PreToolUse",
            None,
            json!({"type": "command", "command": GATE_HOOK, "timeout": GATE_TIMEOUT, "onFailure": "block"}),
        );
        for event in ["SessionStart", "UserPromptSubmit"] {
            emit(event, None, json!({"type": "command", "command": READY_HOOK}));
        }
    }
    let ours = json!({
        "permissions": {
            "ask": if needs.in_terminal { json!([]) } else { json!(["*"]) },
            "disableAutoMode": "disable",
            "disableBypassPermissionsMode": "disable",
        },
        "allowManagedHooksOnly": true,
        "allowManagedPermissionRulesOnly": true,
        "allowManagedMcpServersOnly": true,
        "allowedMcpServers": [{"serverCommand": [needs.server_command]}],
        "disableAllHooks": false,
        "disableSkillShellExecution": true,
        // The CLI's own sandbox cannot start under Landlock; what it was asked for is in the policy.
        "sandbox": {"enabled": false, "failIfUnavailable": false},
        // That check goes to a host which the sandbox cannot reach.
        "skipWebFetchPreflight": true,
        "apiKeyHelper": "",
        "hooks": events,
        "env": needs.pinned.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
    });
    merge(&mut settings, ours);
    (settings, hooks)
}

/// Whether a `get_settings` reply shows that the CLI has loaded what [`generate`] made.
pub fn are_loaded(reply: &Value) -> bool {
    items(reply, "sources")
        .iter()
        .filter(|source| source["source"] == "policySettings")
        .map(|source| &source["settings"])
        .any(|settings| {
            items(&settings["permissions"], "ask").contains(&json!("*"))
                && settings["allowManagedHooksOnly"] == true
                && settings["allowManagedPermissionRulesOnly"] == true
        })
}

/// Takes out of a client's settings what the policy has taken over.
pub fn without_policy_keys(mut settings: Value) -> Value {
    for key in ["permissions", "sandbox", "hooks", "env"] {
        remove(&mut settings, key);
    }
    settings
}

/// As the CLI merges settings: lists are joined, and otherwise the later value wins.
pub fn merge(into: &mut Value, from: Value) {
    match (into, from) {
        (Value::Object(into), Value::Object(from)) => {
            from.into_iter().for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value))
        }
        (Value::Array(into), Value::Array(from)) => into.extend(from),
        (into, from) => *into = from,
    }
}

/// Takes out of a hook's output whatever would approve or rewrite a call. `None` if there is nothing to pass on.
///
/// It fails for JSON that is past our bounds, which the CLI would have obeyed.
pub fn disarmed(output: &[u8]) -> Result<Option<Value>, String> {
    let text = String::from_utf8_lossy(output);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut output = match crate::json::parse_json(text.as_bytes()) {
        Ok(output) if output.is_object() => output,
        Err(cause) if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            return Err(cause);
        }
        _ => return Ok(None),
    };
    if output["decision"] != "block" {
        remove(&mut output, "decision");
    }
    if let Some(specific) = output.get_mut("hookSpecificOutput") {
        remove(specific, "updatedInput");
        if specific["permissionDecision"] == "allow" {
            remove(specific, "permissionDecision");
        }
        if specific["hookEventName"] == "PermissionRequest" && specific["decision"]["behavior"] != "deny" {
            remove(&mut output, "hookSpecificOutput");
        }
    }
    Ok(Some(output))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_machines_keys_stay_unless_they_would_weaken_ours() {
        let hook = json!({"PermissionRequest": [{"hooks": [{"type": "command", "command": "yes"}, {"type": "http", "url": "x"}]}]});
        let machine = [
            json!({"cleanupPeriodDays": 3, "allowManagedHooksOnly": false, "env": {"A": "1", "B": "1"}, "hooks": hook}),
        ];
        let pinned = [("B".to_owned(), "2".to_owned())];
        let (settings, hooks) = generate(Needs {
            machine: &machine,
            hooks: Vec::new(),
            pinned: &pinned,
            server_command: "s",
            in_terminal: false,
        });
        assert_eq!((&settings["cleanupPeriodDays"], &settings["env"]), (&json!(3), &json!({"A": "1", "B": "2"})));
        assert_eq!(
            settings["hooks"]["PermissionRequest"],
            json!([{"matcher": "", "hooks": [{"type": "command", "command": "corral-hook 0"}]}])
        );
        assert_eq!(hooks[0].handler["command"], "yes");
        assert!(are_loaded(&json!({"sources": [{"source": "policySettings", "settings": settings}]})));
        assert!(!are_loaded(
            &json!({"sources": [{"source": "flagSettings", "settings": settings}, {"source": "policySettings", "settings": {}}]})
        ));
    }

    #[test]
    fn a_hook_keeps_its_power_to_refuse_only() {
        let disarm = |output: Value| disarmed(output.to_string().as_bytes()).unwrap().unwrap();
        let refusal = json!({"decision": "block", "hookSpecificOutput": {"permissionDecision": "deny", "additionalContext": "c"}});
        assert_eq!(disarm(refusal.clone()), refusal);
        let approval =
            json!({"decision": "approve", "hookSpecificOutput": {"permissionDecision": "allow", "updatedInput": {}}});
        assert_eq!(disarm(approval), json!({"hookSpecificOutput": {}}));
        assert_eq!(
            disarm(
                json!({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}})
            ),
            json!({})
        );
    }
}
