//! Whole sessions' layers, read from a scratch machine.

use serde_json::json;

use super::*;
use crate::claude::hooks;
use crate::policy::scratch::Scratch;
use crate::policy::{Mode, RuleEntry, Unlisted};

const PROJECT: &str = r#"{
    "permissions": { "allow": ["Bash(make *)"], "deny": ["Bash(rm *)"], "defaultMode": "acceptEdits" },
    "env": { "A": "1" },
    "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": "true" }] }] }
}"#;
const SERVERS: &str = r#"{ "mcpServers": { "db": { "command": "db", "args": ["serve"] } } }"#;

fn session(scratch: &Scratch, policy: &str, options: Value) -> Layered {
    let path = scratch.write("policy.toml", policy);
    let sources = Sources::load(path.to_str(), &scratch.places).unwrap();
    let mut layered = effective(&sources, &scratch.places, &SdkOptions::parse(&options)).unwrap();
    // As an agent's session has it: with only the hooks that may run, and a note on the others.
    let found = hooks::find(&layered, &scratch.places, &hooks::ClientDefinitions::default(), &[]).unwrap();
    layered.hooks.retain(|(hook, _)| found.hooks.iter().any(|permitted| permitted.origin == hook.origin));
    layered.notes.extend(found.notes);
    layered
}

fn texts(rules: &[RuleEntry]) -> Vec<String> {
    rules.iter().map(|entry| entry.rule.to_string()).collect()
}

fn trust(scratch: &Scratch) {
    let files = workspace_files(&scratch.places).unwrap();
    Trust::record(&scratch.places, files.iter().map(|file| &file.source)).unwrap();
}

/// The servers that some layer names and that will not be started.
fn refused(layered: &Layered) -> Vec<&str> {
    layered.policy.mcp.iter().filter(|(_, server)| server.transport.is_none()).map(|(name, _)| name.as_str()).collect()
}

#[test]
fn workspace_files_only_narrow_until_their_exact_content_is_trusted() {
    let scratch = Scratch::new();
    let settings = scratch.write("ws/.claude/settings.json", PROJECT);
    scratch.write("ws/.mcp.json", SERVERS);
    scratch.write("ws/.corral.toml", "network.allowed_domains = ['a.test']\nlimits.max_turns = 3");
    let before = session(&scratch, "", json!({}));
    let Policy { permissions, network, env, limits, .. } = &before.policy;
    assert!(permissions.allow.is_empty() && network.allowed_domains.is_empty() && env.set.is_empty());
    assert!(before.hooks.is_empty() && permissions.mode.value == Mode::Default && limits.max_turns.is_some());
    assert_eq!(permissions.deny[0].origin.to_string(), format!("{}:2", settings.display()));
    assert_eq!(refused(&before), ["db"]);
    assert_eq!(before.notes.iter().filter(|note| note.message.contains("corral trust")).count(), 6);

    trust(&scratch);
    let after = session(&scratch, "", json!({}));
    assert_eq!((after.notes, after.hooks.len(), after.policy.permissions.mode.value), (vec![], 1, Mode::AcceptEdits));
    assert!(after.policy.mcp["db"].transport.is_some() && after.files.contains(&settings));
    assert!(session(&scratch, "locked = true", json!({})).policy.permissions.allow.is_empty());

    scratch.write("ws/.claude/settings.json", &PROJECT.replace("make", "curl"));
    let changed = session(&scratch, "", json!({}));
    assert!(changed.policy.permissions.allow.is_empty() && changed.hooks.is_empty());
    assert_eq!(changed.policy.network.allowed_domains.len(), 1);
}

#[test]
fn setting_sources_choose_the_files_and_no_workspace_file_can_change_the_choice() {
    let scratch = Scratch::new();
    for (file, tool) in [
        ("home/.claude/settings.json", "Read"),
        ("ws/.claude/settings.json", "Edit"),
        ("ws/.claude/settings.local.json", "Bash"),
    ] {
        scratch.write(file, &json!({ "permissions": { "deny": [tool] } }).to_string());
    }
    scratch.write("ws/.corral.toml", "permissions = { setting_sources = [], deny = ['Agent'] }");
    let denied = |policy, options| texts(&session(&scratch, policy, options).policy.permissions.deny);
    assert_eq!(denied("", json!({})), ["Read", "Edit", "Bash", "Agent"]);
    assert_eq!(denied("", json!({ "settingSources": [] })), ["Agent"]);
    assert_eq!(
        denied("permissions.setting_sources = ['project']", json!({ "settingSources": ["user", "project"] })),
        ["Edit", "Agent"]
    );
}

#[test]
fn a_leading_slash_is_anchored_at_the_files_own_root() {
    let scratch = Scratch::new();
    let settings = r#"{ "permissions": { "deny": ["Read(/x)"] } }"#;
    for file in ["home/.claude/settings.json", "ws/.claude/settings.json", "ws/conf/flag.json"] {
        scratch.write(file, settings);
    }
    let denied = session(&scratch, "", json!({ "settings": "conf/flag.json" })).policy.filesystem.deny_read;
    let Places { home, cwd, .. } = &scratch.places;
    assert_eq!(
        denied.iter().map(|entry| entry.value.prefix()).collect::<Vec<_>>(),
        [home.join(".claude/x"), cwd.join("x"), cwd.join("conf/x")]
    );
}

#[test]
fn the_machines_managed_settings_bind_the_policy_and_the_request() {
    let scratch = Scratch::new();
    let managed = json!({
        "permissions": { "deny": ["Bash(curl *)"], "disableBypassPermissionsMode": "disable", "disableAutoMode": "disable" },
        "allowManagedPermissionRulesOnly": true,
        "allowManagedHooksOnly": true,
        "deniedMcpServers": [{ "serverCommand": ["db", "serve"] }],
        "sandbox": { "autoAllowBashIfSandboxed": false, "network": { "allowedDomains": ["a.test"], "allowManagedDomainsOnly": true } },
    });
    scratch.write("etc/claude-code/managed-settings.json", &managed.to_string());
    scratch
        .write("etc/claude-code/managed-settings.d/10-team.json", r#"{ "permissions": { "allow": ["Bash(ls *)"] } }"#);
    let options = json!({
        "permissionMode": "bypassPermissions",
        "allowDangerouslySkipPermissions": true,
        "allowedTools": ["Edit"],
        "settingSources": [],
        "settings": PROJECT,
        "sandbox": { "autoAllowBashIfSandboxed": true },
        "mcpServers": SERVERS,
    });
    let layered = session(&scratch, "extends = 'workstation'", options);
    let Policy { permissions, network, .. } = &layered.policy;
    assert_eq!(
        (texts(&permissions.allow), texts(&permissions.deny)),
        (vec!["Bash(ls *)".into()], vec!["Bash(curl *)".into(), "Bash(rm *)".into()])
    );
    assert!(permissions.allowed_modes.value.iter().all(|mode| mode.is_within(Mode::AcceptEdits)));
    assert!(permissions.mode.value.is_within(Mode::AcceptEdits) && !permissions.auto_allow_bash.value);
    assert_eq!((network.allowed_domains.len(), network.unlisted.value), (1, Unlisted::Deny));
    assert_eq!(
        (layered.hooks.len(), refused(&layered), &layered.managed().next().unwrap().value),
        (0, vec!["db"], &managed)
    );
}

#[test]
fn managed_servers_are_the_only_ones_and_cannot_be_replaced() {
    let scratch = Scratch::new();
    scratch.write("etc/claude-code/managed-mcp.json", SERVERS);
    let layered =
        session(&scratch, "", json!({ "mcpServers": { "db": { "command": "mine" }, "extra": { "command": "x" } } }));
    assert!(layered.policy.mcp["db"].transport.as_ref().unwrap().origin.file.ends_with("managed-mcp.json"));
    assert_eq!(refused(&layered), ["extra"]);
}

#[test]
fn a_clients_managed_settings_cannot_widen_a_locked_policy() {
    let options = json!({ "managedSettings": serde_json::from_str::<Value>(PROJECT).unwrap() });
    let Layered { policy, hooks, .. } = session(&Scratch::new(), "locked = true", options);
    assert!(policy.permissions.allow.is_empty() && policy.env.set.is_empty() && hooks.is_empty());
    assert_eq!(texts(&policy.permissions.deny), ["Bash(rm *)"]);
}

#[test]
fn a_callback_is_asked_unless_somebody_chose_a_mode() {
    let scratch = Scratch::new();
    let mode = |policy, options| session(&scratch, policy, options).policy.permissions.mode.value;
    let shipped = "extends = 'workstation'";
    assert_eq!(mode(shipped, json!({})), Mode::Auto);
    assert_eq!(mode(shipped, json!({ "canUseTool": true })), Mode::Default);
    assert_eq!(mode(shipped, json!({ "canUseTool": true, "permissionMode": "auto" })), Mode::Auto);
    assert_eq!(mode("permissions.mode = 'auto'", json!({ "canUseTool": true })), Mode::Auto);
}

#[test]
fn a_workspace_file_that_cannot_be_read_stops_the_launch_without_hanging() {
    let scratch = Scratch::new();
    let sources = Sources::load(None, &scratch.places).unwrap();
    let refusal = || effective(&sources, &scratch.places, &SdkOptions::default()).unwrap_err().to_string();
    nix::unistd::mkfifo(&scratch.places.cwd.join(".mcp.json"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(refusal().contains(".mcp.json: not a regular file"));
    scratch.write("ws/.claude/settings.json", "{\n\"permissions\": {},\n}");
    assert!(refusal().contains("settings.json:3: not JSON"));
}
