//! Imports of each form that real settings take, compared with the policy that they should mean.

use serde_json::json;

use super::*;
use crate::policy::Policy;

fn imported(text: &str) -> Result<(String, Vec<Note>), Error> {
    import(&Source { name: "s.json".into(), path: None, text: text.into() }, None, &Anchors::example())
}

/// Checks that `settings` import as `policy`, and returns the notes.
#[track_caller]
fn check(settings: &Value, policy: &str) -> Vec<String> {
    let (toml, notes) = imported(&format!("{settings:#}")).unwrap();
    assert_eq!(Policy::example(&toml).to_toml(), Policy::example(policy).to_toml());
    notes.iter().map(Note::to_string).collect()
}

#[track_caller]
fn assert_noted(notes: &[String], parts: &[&str]) {
    for part in parts {
        assert!(notes.iter().any(|note| note.contains(part)), "{part} is not in {notes:#?}");
    }
}

#[test]
fn sdk_options_become_a_layer() {
    let options = json!({
        "permissionMode": "manual", "allowDangerouslySkipPermissions": true, "tools": ["Bash", "Task"],
        "allowedTools": ["Bash(make *)"], "disallowedTools": ["WebSearch"], "additionalDirectories": ["../lib"],
        "settingSources": [], "maxTurns": 5, "maxBudgetUsd": 2, "env": { "SECRET": "x" }, "model": "m",
        "sandbox": { "enabled": true, "autoAllowBashIfSandboxed": true },
        "settings": { "permissions": { "defaultMode": "plan", "ask": ["Edit"] } },
    });
    let policy = r#"limits = { max_turns = 5, max_budget_usd = 2 }
        [permissions]
        allow_bypass = true
        auto_allow_bash = true
        tools = ["Bash", "Agent"]
        allow = ["Bash(make *)"]
        ask = ["Edit"]
        disallowed_tools = ["WebSearch"]
        additional_directories = ["/lib"]
        setting_sources = []"#;
    assert_noted(&check(&options, policy), &["info: env:", "info: model:"]);
    check(&json!({ "tools": { "type": "preset", "preset": "claude_code" } }), "");
    check(&json!({ "tools": [] }), "permissions.tools = []");
    let layer = request(&options, &Anchors::example()).unwrap().layer;
    assert_eq!(layer.origin(layer.document.limits.max_turns.as_ref().unwrap()).to_string(), "client request");
}

#[test]
fn saved_debris_is_kept_with_a_warning_or_named_as_dropped() {
    let settings = json!({ "_comment": "x", "permissions": {
        "allow": ["Bash(npm test:*) ", "Bash(npm test:*)", "Bash(for:*)", "Bash(xargs:*)", "Write(a/**)", "Bash(a\nb \\(c\\))", "git status", 7],
        "deny": ["Bash(wget *|sh*)", "Write(/dist)", "Edit(/tmp/**)", "Read(C:\\keys)", "Frobnicate", "Task(x)"],
        "denny": ["Bash"],
    }});
    let policy = r#"[permissions]
        allow = ["Bash(npm test:*)", "Bash(for:*)", "Bash(xargs:*)", "Write(a/**)", "Bash(a\nb \\(c\\))"]
        deny = ["Bash(wget *|sh*)", "Write(/dist)", "Edit(/tmp/**)", 'Read(C:\keys)', "Frobnicate", "Task(x)"]"#;
    let warned = [
        "s.json:7: warning: `Bash(for:*)`",
        "`Bash(xargs:*)`",
        "`Write(a/**)`",
        "`Edit(/tmp/**)`",
        "Windows",
        "`Frobnicate`",
    ];
    let notes = check(&settings, policy);
    assert_noted(&notes, &warned);
    assert_noted(
        &notes,
        &["dropped: permissions.allow: \"git status\"", "7: it is not a string", "dropped: permissions.denny"],
    );
}

#[test]
fn denials_hold_when_repeated_alone_or_at_the_wrong_level() {
    let (toml, _) = imported(r#"{ "deny": ["Read"], "permissions": { "deny": "Edit", "deny": ["Bash"] } }"#).unwrap();
    assert_eq!(Policy::example(&toml).permissions.deny.len(), 3);
    let notes = check(&json!({ "allow": ["Bash"], "disableBypassPermissionsMode": "disable" }), "");
    assert_noted(&notes, &["dropped: allow", "warning: disableBypassPermissionsMode"]);
}

#[test]
fn a_denial_or_restriction_of_the_wrong_type_is_an_error_at_its_line() {
    for member in [
        r#""permissions": { "deny": [{}] }"#,
        r#""permissions": []"#,
        r#""tools": 3"#,
        r#""maxTurns": -1"#,
        r#""permissionMode": "yolo""#,
    ] {
        let error = imported(&format!("{{\n{member} }}")).unwrap_err().to_string();
        assert!(error.starts_with("s.json:2: ") && error.contains("; write "), "{error}");
    }
    assert!(imported("[]").unwrap_err().to_string().contains("the file holds []"));
    assert!(imported(&"[".repeat(200_000)).unwrap_err().to_string().contains("not JSON"));
}

#[test]
fn every_sandbox_field_is_mapped_or_named_with_a_reason() {
    let unmapped = json!({
        "enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": true, "excludedCommands": ["docker"],
        "allowManagedExcludedCommandsOnly": true, "enableWeakerNestedSandbox": true, "allowNestedUserNamespaces": true,
        "enableWeakerNetworkIsolation": true, "allowAppleEvents": true, "allowNewRepositories": true, "limits": "all",
        "ignoreViolations": {}, "ripgrep": {}, "bwrapPath": "b", "socatPath": "s",
    });
    let network = json!({
        "allowAllUnixSockets": true, "httpProxyPort": 1, "socksProxyPort": 2, "tlsTerminate": {}, "allowMachLookup": ["m"],
        "trustGitOverSsh": ["g"], "allowLocalBinding": true, "allowLocalPorts": [3], "covers": "everything",
    });
    let credentials = json!({ "preset": "standard", "allowPlaintextInject": true, "awsPairs": [{}], "sigv4": {} });
    for (prefix, fields) in [
        ("", unmapped),
        ("network", network),
        ("credentials", credentials),
        ("filesystem", json!({ "disabled": true })),
    ] {
        let sandbox = if prefix.is_empty() { fields.clone() } else { json!({ prefix: fields }) };
        let notes = check(&json!({ "sandbox": sandbox }), "");
        assert_eq!(notes.len(), fields.as_object().unwrap().len());
        assert!(notes.iter().all(|note| !note.contains("does not know")), "{notes:#?}");
    }
}

#[test]
fn sandbox_lists_map_and_conditions_are_read_strictly() {
    let settings = json!({ "sandbox": {
        "filesystem": {
            "allowWrite": ["//tmp/build", "~/.cache/*/x"], "allowRead": ["/opt"], "denyRead": ["**/.env"], "denyWrite": ["./dist"],
            "allow": [{ "path": ["/a", "/b"] }], "deny": ["/c", { "path": "/d", "access": "write" }], "ask": [{ "path": "/e" }],
        },
        "network": {
            "allowedDomains": ["*.a.test"], "deniedDomains": ["b.test"], "strictAllowlist": true, "httpProxyPort": null,
            "allow": [{ "domain": "c.test" }, { "domain": "d.test", "access": "read" }, { "domain": "g.test", "path": ["/a", "/b/*"] },
                { "domain": "h.test", "when": "true" }],
            "deny": [{ "domain": ["e.test"], "path": "/x" }, { "domain": "i.test", "access": "write", "unless": ["/y"] }],
            "ask": ["f.test"], "allowUnixSockets": ["/run/x.sock"],
        },
        "credentials": { "files": [{ "path": "~/.netrc", "mode": "mask" }], "envVars": [
            { "name": "KEY", "mode": "deny" }, { "name": "LENT", "mode": "mask", "injectHosts": ["c.test"] },
            { "name": "JWT", "mode": "mask", "decode": "jwt" },
        ]},
    }});
    let policy = r#"env.deny = ["KEY", "LENT", "JWT"]
        credentials.LENT = { hosts = ["c.test"], env = "LENT" }
        credentials."~/.netrc" = { hosts = ["*.a.test"], file = "~/.netrc", mask_file = true }
        [filesystem]
        allow_read = ["/opt"]
        allow_write = ["/tmp/build", "/a", "/b"]
        deny_read = ["**/.env", "/c", "/e", "~/.netrc"]
        deny_write = ["./dist", "/d"]
        [network]
        allowed_domains = ["*.a.test", "c.test"]
        fetch_domains = ["d.test"]
        allow_requests = ["g.test/a/**", "g.test/b/*"]
        ask_requests = ["f.test"]
        deny_requests = ["e.test/x", "WRITE i.test"]
        denied_domains = ["b.test", "f.test:22"]
        unix_sockets = ["/run/x.sock"]"#;
    assert_noted(&check(&settings, policy), &["is a glob", "evaluate `when`", "evaluate `unless`", "not masked"]);
}

#[test]
fn a_read_that_is_opened_inside_a_denial_is_explained() {
    let reads = |deny, allow| json!({ "sandbox": { "filesystem": { "denyRead": [deny], "allowRead": [allow] } } });
    assert_noted(&check(&reads("~/", "~/src"), "filesystem.allow_read = ['~/src']"), &["is left out"]);
    let both = "filesystem = { allow_read = ['~/.ssh/config'], deny_read = ['~/.ssh'] }";
    assert_noted(&check(&reads("~/.ssh", "~/.ssh/config"), both), &["also hides"]);
}

#[test]
fn approving_sandboxed_commands_needs_a_sandbox_that_was_not_disabled() {
    check(&json!({ "sandbox": { "enabled": false, "autoAllowBashIfSandboxed": true } }), "");
}

#[test]
fn managed_settings_become_a_locked_policy() {
    let settings = json!({
        "allowManagedPermissionRulesOnly": true, "availableModels": ["opus[1m]", "opus"], "env": { "N": 3 },
        "allowedMcpServers": [{ "serverName": "a" }, { "serverUrl": "https://*" }], "deniedMcpServers": [{ "serverName": "b.c" }],
    });
    let policy = "locked = true\nenv.set.N = '3'\npermissions = { models = ['*opus*'], mcp_servers = ['a'], deny = ['mcp__b_c__*'] }";
    assert_noted(&check(&settings, policy), &["admits servers by name"]);
    let bypass = "permissions = { mode = 'bypassPermissions', allow_bypass = true }";
    check(&json!({ "permissions": { "defaultMode": "bypassPermissions" } }), bypass);
    check(
        &json!({ "permissions": { "defaultMode": "bypassPermissions", "disableBypassPermissionsMode": "disable" } }),
        "",
    );
}

#[test]
fn disabling_one_mode_does_not_open_bypass() {
    let settings = json!({ "allowManagedPermissionRulesOnly": true, "permissions": { "disableAutoMode": "disable" } });
    let modes = Policy::example(&imported(&settings.to_string()).unwrap().0).permissions.allowed_modes.value;
    assert!(!modes.contains(&crate::policy::Mode::Auto) && !modes.contains(&crate::policy::Mode::BypassPermissions));
}

#[test]
fn servers_keep_their_references_and_get_only_those_variables() {
    let file = json!({ "mcpServers": {
        "a b": { "command": "a", "args": ["${ROOT}"], "env": { "T": "${T}", "U": "${V:-}" }, "cwd": "/" },
        "remote": { "type": "sse", "url": "${BASE}/sse", "headers": { "Authorization": "Bearer ${T}" },
                    "tools": [{ "name": "drop", "permission_policy": "always_deny" }] },
        "socket": { "type": "ws", "url": "wss://a.test" },
    }});
    let policy = r#"[mcp]
        "a b" = { command = "a", args = ["${ROOT}"], env.pass = ["ROOT", "T", "V"], env.set.U = "${V:-}" }
        remote = { url = "${BASE}/sse", sse = true, headers.Authorization = "Bearer ${T}", env.pass = ["BASE", "T"], deny = ["drop"] }"#;
    assert_noted(&check(&file, policy), &["dropped: mcpServers.a b.cwd", "dropped: mcpServers.socket"]);
}

#[test]
fn a_byte_order_mark_crlf_and_accents_change_nothing() {
    let clean = "{\n\"permissions\": {\n\"deny\": [\"Read(./données/**)\"], \"allow\": [\"oops(\"]\n}}\n";
    let (toml, notes) = imported(clean).unwrap();
    assert!(toml.contains("# Calls that never run. Deny beats ask.\ndeny = [\"Read(./données/**)\"]"), "{toml}");
    assert_eq!(imported(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap(), (toml, notes));
}

#[test]
fn text_from_the_file_cannot_escape_a_comment_or_a_string() {
    let key = "x\n[permissions]\nallow_bypass = true\n\u{1b}";
    let (toml, _) = imported(&json!({ key: 1, "mcpServers": { key: { "command": key } } }).to_string()).unwrap();
    assert!(!Policy::example(&toml).permissions.allow_bypass.value && !toml.contains('\u{1b}'));
}

#[test]
fn an_export_imports_as_the_same_policy_and_names_what_it_left_out() {
    let expressible = r#"
        permissions = { mode = "acceptEdits", tools = [], allow = ["Bash(make *)"], deny = ["Read(.env)"], setting_sources = [] }
        filesystem = { allow_read = ["~/docs"], allow_write = ["/data"], deny_write = ["./"] }
        network = { allowed_domains = ["*.a.test"], denied_domains = ["b.a.test"] }
        env = { set.A = "1", deny = ["B"] }
        limits.max_turns = 4
        mcp.s = { command = "s", env.pass = ["T"] }
    "#;
    let policy = Policy::example(&format!("{expressible}\nlimits.tasks = 9"));
    let Exported { json, left_out } = export_options(&policy);
    check(&json, expressible);
    assert_eq!(json["settings"]["sandbox"]["filesystem"]["allowRead"], json!(["~/docs"]));
    assert_eq!(left_out, ["limits.tasks", "the modes and sandboxes of MCP servers"]);
    assert!(export_settings(&policy).left_out.contains(&"permissions.tools"));
}
