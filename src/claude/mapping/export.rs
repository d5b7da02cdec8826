//! Writes a policy as Claude's settings or SDK options, for use where Corral is not.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::policy::*;
use crate::rule::exceptions;

/// JSON, and the keys of the policy that it could not express.
#[derive(Debug)]
pub struct Exported {
    pub json: Value,
    pub left_out: Vec<&'static str>,
}

/// The policy as a project's `settings.json`.
pub fn export_settings(policy: &Policy) -> Exported {
    let Permissions { tools, setting_sources, .. } = &policy.permissions;
    let mut left_out = inexpressible(policy);
    left_out.extend(present([
        ("permissions.tools", tools.is_some()),
        ("permissions.setting_sources", !setting_sources.origin.is_default()),
        ("limits.max_turns", policy.limits.max_turns.is_some()),
        ("limits.max_budget_usd", policy.limits.max_budget_usd.is_some()),
        ("the definitions of MCP servers", policy.mcp.values().any(|server| server.transport.is_some())),
    ]));
    Exported { json: without_empty(settings(policy)), left_out }
}

/// The policy as the TypeScript SDK's options.
pub fn export_options(policy: &Policy) -> Exported {
    let Policy { permissions, limits, .. } = policy;
    let servers: Map<_, _> = policy.mcp.iter().filter_map(|(name, held)| Some((name.clone(), server(held)?))).collect();
    let json = json!({
        "permissionMode": permissions.mode.value,
        "allowDangerouslySkipPermissions": permissions.allow_bypass.value.then_some(true),
        "tools": permissions.tools.as_ref().map(|tools| &tools.value),
        "settingSources": permissions.setting_sources.value,
        "maxTurns": limits.max_turns.as_ref().map(|limit| limit.value),
        "maxBudgetUsd": limits.max_budget_usd.as_ref().map(|limit| limit.value),
        "mcpServers": servers,
        "settings": settings(policy),
    });
    Exported { json: without_empty(json), left_out: inexpressible(policy) }
}

fn has_exceptions(entry: &RuleEntry) -> bool {
    !exceptions::split(&entry.rule.to_string()).1.is_empty()
}

fn settings(policy: &Policy) -> Value {
    let Policy { permissions, filesystem, network, env, anchors, .. } = policy;
    // An exception in settings would narrow the rules before its own too.
    let rules = |rules: &[RuleEntry]| list(rules, |entry| json!(exceptions::split(&entry.rule.to_string()).0));
    let approvals: Vec<_> = permissions.allow.iter().filter(|entry| !has_exceptions(entry)).cloned().collect();
    let paths = |paths: &[Sourced<_>]| list(paths, |path: &Sourced<std::path::PathBuf>| portable(&path.value, anchors));
    let patterns = |patterns: &[Sourced<crate::rule::PathPattern>]| {
        list(patterns, |path| portable(Path::new(&path.value.without_exceptions().to_string()), anchors))
    };
    let hosts = |hosts: &[Sourced<crate::rule::HostPattern>]| list(hosts, |host| json!(host.value.to_string()));
    let disabled = |mode| (!permissions.allowed_modes.value.contains(&mode)).then_some("disable");
    let bypass_is_closed = policy.locked || !permissions.allow_bypass.origin.is_default();
    json!({
        "permissions": {
            "defaultMode": permissions.mode.value,
            "allow": rules(&approvals),
            "ask": rules(&[&permissions.ask[..], &permissions.ask_other].concat()),
            "deny": rules(&[&permissions.deny[..], &permissions.disallowed_tools].concat()),
            "additionalDirectories": paths(&permissions.additional_directories),
            "disableBypassPermissionsMode": if bypass_is_closed { disabled(Mode::BypassPermissions) } else { None },
            "disableAutoMode": disabled(Mode::Auto),
            "denyInsteadOfPrompting": permissions.approvers.value.is_empty().then_some(true),
        },
        "sandbox": {
            "enabled": true,
            "failIfUnavailable": true,
            "allowUnsandboxedCommands": false,
            "autoAllowBashIfSandboxed": permissions.auto_allow_bash.value,
            "filesystem": {
                "allowRead": paths(&filesystem.allow_read),
                "allowWrite": paths(&filesystem.allow_write),
                "denyRead": patterns(&filesystem.deny_read),
                "denyWrite": patterns(&filesystem.deny_write),
            },
            "network": {
                "allowedDomains": hosts(&network.allowed_domains),
                "allow": list(&network.fetch_domains, |host| json!({ "domain": host.value.to_string(), "access": "read" })),
                "deniedDomains": hosts(&network.denied_domains),
                "strictAllowlist": network.unlisted.value == Unlisted::Deny,
                "allowUnixSockets": paths(&network.unix_sockets),
            },
            "credentials": { "envVars": list(&env.deny, |name| json!({ "name": name.value, "mode": "deny" })) },
        },
        "env": env.set.iter().map(|(name, text)| (name.clone(), json!(text.value))).collect::<Map<_, _>>(),
        "disableAllHooks": (!permissions.settings_hooks.value).then_some(true),
        "availableModels": permissions.models.as_ref().map(|models| models.value.iter().map(|name| name.trim_matches(['*', '-'])).collect::<Vec<_>>()),
        "allowedMcpServers": permissions.mcp_servers.as_ref().map(|names| names.value.iter().map(|name| json!({ "serverName": name })).collect::<Vec<_>>()),
    })
}

fn server(server: &McpServer) -> Option<Value> {
    let passed = server.grants.env.pass.iter().filter(|name| !name.value.contains('*'));
    let passed = passed.map(|name| (name.value.clone(), json!(format!("${{{}}}", name.value))));
    let env: Map<_, _> =
        passed.chain(server.grants.env.set.iter().map(|(name, text)| (name.clone(), json!(text.value)))).collect();
    Some(match &server.transport.as_ref()?.value {
        McpTransport::Stdio { command, args } => {
            json!({ "type": "stdio", "command": command, "args": args, "env": env })
        }
        McpTransport::Http { url, sse, headers } => {
            json!({ "type": if *sse { "sse" } else { "http" }, "url": url, "headers": headers })
        }
    })
}

/// What neither settings nor options can say.
fn inexpressible(policy: &Policy) -> Vec<&'static str> {
    let Policy { permissions, filesystem, network, limits, .. } = policy;
    let switchable = |mode: &Mode| permissions.allowed_modes.value.contains(mode) || Mode::Auto.is_within(*mode);
    let confined = |server: &McpServer| server.mode.is_some() || server.transport.is_some();
    let mut rules = permissions.deny.iter().chain(&permissions.ask);
    present([
        ("locked", policy.locked),
        ("permissions.allowed_modes", !Mode::ALL.iter().all(switchable)),
        ("permissions.approvers", matches!(permissions.approvers.value.len(), 1 | 2)),
        ("the reasons of rules", rules.any(|entry| entry.reason.is_some())),
        (
            "the exceptions of rules",
            permissions.allow.iter().chain(&permissions.deny).chain(&permissions.ask).any(has_exceptions),
        ),
        ("filesystem.toolchains", !filesystem.toolchains.is_empty()),
        ("filesystem.protect", filesystem.protected.iter().any(|entry| !entry.origin.is_default())),
        ("filesystem.workspace", filesystem.workspace.value == WorkspaceView::Overlay),
        ("filesystem.home", filesystem.home.value == HomeKind::Ephemeral),
        ("filesystem.new_protected_paths", filesystem.new_protected_paths.value == NewProtected::Quarantine),
        ("filesystem.undo", !filesystem.undo.value),
        ("filesystem.require_broker", filesystem.require_broker.value),
        ("network.allow_requests", !network.allow_requests.is_empty()),
        ("network.ask_requests", !network.ask_requests.is_empty()),
        ("network.deny_requests", !network.deny_requests.is_empty()),
        ("git", policy.git.credentials.value != Lending::Deny || !policy.git.protected_branches.is_empty()),
        ("credentials", !policy.credentials.is_empty()),
        ("network.host_ports", !network.host_ports.is_empty()),
        ("network.publish_ports", !network.publish_ports.is_empty()),
        ("network.auto_publish", network.auto_publish.value),
        ("permissions.debuggers", policy.permissions.debuggers.value),
        ("env.pass", !policy.env.pass.is_empty()),
        ("limits.memory", limits.memory_bytes.is_some()),
        ("limits.tasks", limits.tasks.is_some()),
        ("limits.undo_size", limits.undo_bytes.is_some()),
        ("limits.cpu", limits.cpu_percent.is_some()),
        ("limits.wall_time", limits.wall_time.is_some()),
        ("the modes and sandboxes of MCP servers", policy.mcp.values().any(confined)),
        ("who answers for permissions.ask_other", !permissions.ask_other.is_empty()),
        ("limits.approval_time", limits.approval_time.is_some()),
        ("commands", !policy.commands.is_empty()),
        ("classifier", policy.classifier.is_some()),
    ])
}

fn present<const N: usize>(keys: [(&'static str, bool); N]) -> Vec<&'static str> {
    keys.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key).collect()
}

/// A list of grants or denials, or null if it is empty. An empty restriction means something, and is not built here.
fn list<T>(items: &[T], written: impl Fn(&T) -> Value) -> Value {
    if items.is_empty() { Value::Null } else { items.iter().map(written).collect() }
}

/// The path as it would be written to hold on another machine.
fn portable(path: &Path, anchors: &Anchors) -> Value {
    let below = |anchor: &Path, sign: &str| Some(format!("{sign}/{}", path.strip_prefix(anchor).ok()?.display()));
    json!(
        below(&anchors.workspace, ".")
            .or_else(|| below(&anchors.home, "~"))
            .unwrap_or_else(|| path.display().to_string())
    )
}

fn without_empty(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let kept = members.into_iter().map(|(name, value)| (name, without_empty(value)));
    Value::Object(kept.filter(|(_, value)| !value.is_null() && *value != json!({})).collect())
}
