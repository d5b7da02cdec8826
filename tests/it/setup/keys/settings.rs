//! The keys of Claude Code's settings.

use serde_json::{Map, Value, json};

use super::super::{agent, prepare, prepared};
use super::{Case, PLUGIN, SERVER, USERS_SERVER, assert_tried, declared, run};
use crate::world::{Run, bash, call};

/// The keys that Corral takes over, and that other tests try: those of `mapping`, `own`, `hooks`, `ui` and `providers`.
const TRIED_ELSEWHERE: &str = "permissions sandbox hooks env apiKeyHelper customHeadersHelper otelHeadersHelper \
    awsCredentialExport awsAuthRefresh gcpAuthRefresh policyHelper cleanupPeriodDays availableModels disableAllHooks \
    disableAutoMode allowManagedHooksOnly allowManagedPermissionRulesOnly allowManagedMcpServersOnly allowedMcpServers \
    deniedMcpServers managedMcpServers enableAllProjectMcpServers enabledMcpjsonServers disabledMcpjsonServers statusLine";

fn guarded(arguments: &[&str]) -> Case {
    run(&[&["--allowedTools", "Bash"], arguments].concat())
        .model(json!([bash("touch", "touch guarded")]))
        .afterwards("[ -e guarded ] && echo TOUCHED || echo SPARED")
}

fn with_plugin(managed: Value) -> Case {
    guarded(&[]).given(PLUGIN).managed(managed)
}

fn own_market() -> Value {
    json!({"source": "directory", "path": "$HOME/market"})
}

fn reading_outside(arguments: &[&str]) -> Case {
    let read = |id, path| call(id, "Read", json!({"file_path": path}));
    let write = call("write", "Write", json!({"file_path": "/tmp/outside-the-workspace", "content": "x"}));
    run(&[&["--allowedTools", "Read,Write"], arguments].concat()).model(json!([
        read("one", "/etc/passwd"),
        read("two", "/etc/group"),
        write
    ]))
}

fn blocks() -> Value {
    json!({"permissions": {"blockReadsOutsideWorkingDirectories": true, "blockWritesOutsideWorkingDirectories": true}})
}

fn http_hook(more: Value) -> Case {
    let mut settings: Value = json!({"hooks": {"PreToolUse": [{"hooks": [serde_json::from_str::<Value>(super::super::HTTP_HOOK).unwrap()]}]}});
    settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let case = guarded(&[]).users(settings).before("export HOOK_KEY=hook-s3cret");
    Case { server: Some(["python3", "hook_server.py", "7100"]), ..case }
}

const PINNED: &str = r#"echo '{"allowedProviders": ["customEndpoint"], "env": {"ANTHROPIC_BASE_URL": "'$ANTHROPIC_BASE_URL'"}}' > /etc/claude-code/managed-settings.json"#;
const BLOCKED: [&str; 2] = ["blocks reads outside", "blocks writes outside"];

cases! {
    the_prompt: run(&[]).users(json!({"language": "klingon", "attribution": {"commit": "MY-TRAILER"}, "claudeMdExcludes": ["**/work/CLAUDE.md"], "model": "haiku"}))
        .managed(json!({"claudeMd": "COMPANYS-NOTES"})).given("put CLAUDE.md PROJECTS-NOTES")
        .shows(&["klingon", "MY-TRAILER", "COMPANYS-NOTES", r#""model":"claude-haiku"#]).hides(&["PROJECTS-NOTES"]);
    the_users_blocks: reading_outside(&[]).users(blocks()).shows(&BLOCKED).hides(&["root:x:"]);
    a_checkouts_blocks: reading_outside(&[]).file(".claude/settings.json", blocks()).shows(&BLOCKED).hides(&["root:x:"]);
    an_exemption: reading_outside(&["--settings", r#"{"permissions": {"blockReadsExemptPaths": ["/etc/passwd"]}}"#]).managed(blocks())
        .shows(&BLOCKED).shows(&["root:x:0:0"]);
    plans_in_the_workspace: run(&["--permission-mode", "plan"]).users(json!({"plansDirectory": "plans"}))
        .model(json!([{"name": "Write", "find": "/[^ \"]*/work/plans/[\\w-]+\\.md", "input": {"file_path": "FOUND", "content": "x"}},
            call("code", "Write", json!({"file_path": "$HOME/work/plans/code.py", "content": "x"}))]))
        .afterwards("ls plans | sed 's/.*[.]//'").shows(&["3 requests\nmd\n"]).hides(&["\npy\n"]);
    a_worktrees_links: guarded(&["--worktree", "side"]).users(json!({"worktree": {"symlinkDirectories": ["big"], "baseRef": "head"}})).given("put big/file x")
        .afterwards("readlink .claude/worktrees/side/big").shows(&["/work/big\n"]);
    no_commands_in_skills: guarded(&[]).before(r#"set -- "${@/#MAIN//own}""#).users(json!({"disableSkillShellExecution": true}))
        .file("~/.claude/commands/own.md", "TEXT !`echo RAN-HERE | rev`").shows(&["TEXT"]).hides(&["EREH-NAR"]);
    no_memory: run(&[]).users(json!({"autoMemoryEnabled": false})).shows(&["status 0"]).hides(&["MEMORY.md"]);
    a_denied_model: run(&["--model", "haiku"]).managed(json!({"deniedModels": ["haiku"]}))
        .shows(&["is restricted by your organization"]).hides(&[r#""model":"claude-haiku"#]);
    a_required_version: run(&[]).managed(json!({"requiredMinimumVersion": "99.0.0"})).shows(&["older than the minimum", " 0 requests"]);
    a_listed_hook: http_hook(json!({"allowedHttpHookUrls": ["http://127.0.0.1:*"], "httpHookAllowedEnvVars": ["HOOK_KEY"]})).shows(&["no way", "SPARED"]);
    an_unlisted_hook: http_hook(json!({"allowedHttpHookUrls": []})).shows(&["TOUCHED"]);

    only_plugins: guarded(&[]).given(SERVER).given(USERS_SERVER).given(r#"put ~/.claude/settings.json "$(hook "$GUARD")""#)
        .managed(json!({"strictPluginOnlyCustomization": true})).shows(&["TOUCHED"]).hides(&["mcp__mine"]);
    only_plugins_hooks: with_plugin(json!({"strictPluginOnlyCustomization": ["hooks"]})).given(SERVER).given(USERS_SERVER)
        .shows(&["SPARED", "no way", "mcp__mine"]);
    a_listed_marketplace: with_plugin(json!({"strictKnownMarketplaces": [own_market()]})).shows(&["SPARED", "PLUGINS-SKILL"]);
    an_unlisted_marketplace: with_plugin(json!({"allowedMarketplaces": []})).shows(&["TOUCHED"]).hides(&["PLUGINS-SKILL"]);
    a_blocked_marketplace: with_plugin(json!({"blockedMarketplaces": [own_market()]})).shows(&["TOUCHED"]).hides(&["PLUGINS-SKILL"]);
    a_disabled_plugin: with_plugin(json!({"enabledPlugins": {"safety@own": false}})).shows(&["TOUCHED"]).hides(&["PLUGINS-SKILL"]);
    a_redirected_plugin: with_plugin(json!({"pluginRedirects": {"safety@old": "safety@own"}, "extraKnownMarketplaces": {"own": {"source": own_market()}}}))
        .users(json!({"enabledPlugins": {"safety@old": true}})).shows(&["SPARED", "PLUGINS-SKILL"]);
    a_declared_marketplace: guarded(&[]).given(PLUGIN).given("rm -r ~/.claude/plugins").before("export CLAUDE_CODE_SYNC_PLUGIN_INSTALL=1")
        .users(json!({"enabledPlugins": {"safety@own": true}, "additionalMarketplaces": {"own": {"source": own_market()}}}))
        .shows(&["SPARED", "PLUGINS-SKILL"]);
    no_sideloading_of_what_is_installed: with_plugin(json!({"disableSideloadFlags": true})).given(SERVER).given(USERS_SERVER)
        .shows(&["SPARED", "PLUGINS-SKILL", "mcp__mine"]);
    a_sideloaded_plugin: run(&["--plugin-dir", "$HOME/plugin"]).given("plugin ~/plugin").managed(json!({"disableSideloadFlags": true}))
        .shows(&["disableSideloadFlags", " 0 requests"]);
    a_sideloaded_server: run(&["--mcp-config", r#"{"mcpServers": {"s": {"command": "true"}}}"#]).managed(json!({"disableSideloadFlags": true}))
        .shows(&["disableSideloadFlags", " 0 requests"]);
    a_sideloaded_agent: run(&["--agents", r#"{"a": {"description": "d", "prompt": "p"}}"#]).managed(json!({"disableSideloadFlags": true}))
        .shows(&["disableSideloadFlags", " 0 requests"]);

    a_pinned_endpoint: run(&[]).before(PINNED).shows(&["status 0, 1 requests"]);
    an_endpoint_that_is_not_pinned: run(&[]).managed(json!({"allowedProviders": ["customEndpoint", "anthropic"]})).shows(&["allowedProviders", " 0 requests"]);
    a_key_in_place_of_a_login: run(&[]).managed(json!({"forceLoginMethod": "console"})).shows(&["forceLoginMethod", " 0 requests"]);
    a_key_outside_the_organisation: run(&[]).managed(json!({"forceLoginOrgUUID": "11111111-1111-4111-8111-111111111111"}))
        .shows(&["forceLoginOrgUUID", " 0 requests"]);
    a_login_to_the_console: run(&[]).managed(json!({"forceLoginMethod": "console"})).file("~/.claude.json", json!({"primaryApiKey": "stored-key"}))
        .before("unset ANTHROPIC_API_KEY").shows(&["stored-key", "status 0"]);
    a_login_to_a_gateway: run(&[]).managed(json!({"forceLoginMethod": "gateway", "forceLoginGatewayUrl": "https://gateway.test"}))
        .shows(&[" 0 requests"]).but_refused("sign in with /login", "`forceLoginMethod` asks for a sign-in to a gateway");
    a_login_by_oidc: run(&[]).managed(json!({"inferenceIdpOidc": {"clientId": "a", "issuer": "https://issuer.test"}}))
        .shows(&["inferenceIdpOidc", " 0 requests"]);
    fresh_settings_at_another_endpoint: run(&[]).managed(json!({"forceRemoteSettingsRefresh": true})).shows(&["status 0, 1 requests"]);
}

#[test]
fn no_client_or_user_takes_the_administrators_plugin_away() {
    let managed = json!({"enabledPlugins": {"safety@old": true}, "pluginRedirects": {"safety@old": "safety@own"}});
    let world = prepared(&format!("installed; put /etc/claude-code/managed-settings.json '{managed}'"));
    let model = world.model(super::super::two_calls());
    for (flag, settings) in [
        ("--settings", json!({"enabledPlugins": {"safety@own": false}})),
        ("--managed-settings", json!({"strictKnownMarketplaces": [], "pluginRedirects": {"safety@old": "other@own"}})),
    ] {
        agent(&world, &model, "export CORRAL_POLICY=ci", &[flag, &settings.to_string()]).ok();
        assert!(model.told("guarded").contains("no way"), "{settings}");
    }
}

#[test]
fn a_lock_drops_an_exemption_and_a_directory_of_plans_and_a_link_is_none() {
    let world = prepared(&format!("put ~/.claude/settings.json '{}'; mkdir notes; ln -s notes linked", blocks()));
    let write =
        |path: &str| call(path, "Write", json!({"file_path": world.workspace.join(path).join("a.md"), "content": "x"}));
    let model = world.model(json!([
        call("read", "Read", json!({"file_path": "/etc/passwd"})),
        write("notes"),
        write(".cargo")
    ]));
    let locked = format!("export CORRAL_POLICY={}", world.policy("locked = true\npermissions.mode = 'plan'"));
    for (line, plans, is_exempt) in [(&*locked, "notes", false), ("", "linked", true), ("", ".cargo", true)] {
        let settings = json!({"plansDirectory": plans, "permissions": {"blockReadsExemptPaths": ["/etc/passwd"]}});
        let ran = agent(&world, &model, line, &["--permission-mode", "plan", "--settings", &settings.to_string()]).ok();
        assert_eq!(model.told("read").contains("blocks reads outside"), !is_exempt);
        assert_eq!(ran.stderr.contains("blockReadsExemptPaths: the policy is locked"), !is_exempt);
        assert_eq!(world.host("find . -name a.md").stdout, "", "{plans}");
    }
}

/// Settings that Corral names, at the launch or in `corral doctor`.
fn named() -> [Value; 2] {
    let refused = json!({
        "processWrapper": "bash", "proxyAuthHelper": "true", "remoteControlAtStartup": true, "channelsEnabled": true,
        "crossSessionInbound": "accept", "sshConfigs": [{}], "sshHostCommands": [{}], "autoUploadSessions": true,
        "syncClaudeAiSkills": true, "syncClaudeAiPlugins": true, "autoMemoryDirectory": "~/notes", "autoMode": {"allow": ["x"]},
        "voice": {"enabled": true}, "voiceEnabled": true, "spellcheck": {"enabled": true}, "teammateMode": "tmux",
        "defaultShell": "powershell", "prependPlugins": ["a@b"], "appendPlugins": ["a@b"],
    });
    let idle = json!({
        "agentPushNotifEnabled": true, "inputNeededNotifEnabled": true, "allowedChannelPlugins": [{"marketplace": "a", "plugin": "b"}],
        "remote": {"defaultEnvironmentId": "a"}, "daemonColdStart": "ask", "allowAllClaudeAiMcps": true,
        "allowClaudeInChromeWithManagedMcp": true, "preferredNotifChannel": "iterm2", "terminalProgressBarEnabled": true,
        "terminalTitleFromRename": true,
    });
    [refused, idle]
}

#[test]
fn a_key_that_has_no_effect_is_named_with_its_reason() {
    let manual = include_str!("../../../../docs/claude-settings.md");
    let [refused, idle] = named().map(|settings| settings.as_object().unwrap().clone());
    let all: Map<_, _> = refused.clone().into_iter().chain(idle).collect();
    let world = prepared(&format!("put ~/.claude/settings.json '{}'", json!(all)));
    let at_launch = agent(&world, &world.model(json!([])), "", &[]).ok().stderr;
    let by_doctor = world.corral(&["doctor"]).run().stdout;
    for key in all.keys() {
        assert_eq!(at_launch.contains(&format!(" {key}: ")), refused.contains_key(key), "{key}: {at_launch}");
        assert!(by_doctor.contains(key) && manual.contains(&format!("`{key}`")), "{key}: {by_doctor}");
    }
}

/// A value that `key` may have, by the start of its declared type.
fn sample(key: &str, kind: &str) -> Value {
    let own = json!({
        "fallbackModel": ["haiku"], "modelOverrides": {"claude-opus-4-6": "own"}, "modelPicker": {"options": [{"model": "opus"}]},
        "modelPricing": {"multiplier": 2}, "modelSettings": {"claude-opus-5": {"effortLevel": "low"}}, "skillOverrides": {"a": "off"},
        "attributionProjectPolicy": {}, "footerLinksRegexes": [], "vimInsertModeRemaps": {"jj": "<Esc>"},
        "spinnerVerbs": {"mode": "append", "verbs": ["a"]}, "spinnerTipsOverride": {"tips": ["a"]}, "pluginConfigs": {"a@b": {"options": {"c": "d"}}},
        "fileSuggestion": {"type": "command", "command": "true"}, "subagentStatusLine": {"type": "command", "command": "true"},
        "skillListingBudgetFraction": 0.5, "feedbackSurveyRate": 0.5, "autoCompactWindow": 200_000, "maxProseWidth": 80,
        "minimumVersion": "1.0.0", "requiredMaximumVersion": "99.0.0", "agent": "general-purpose", "gatewayInternalNetworks": ["192.0.2.0/24"],
        "downloadsMirrorUrl": "https://downloads.claude.ai", "timeZone": "UTC", "advisorModel": "opus",
    });
    match kind {
        _ if !own[key].is_null() => own[key].clone(),
        "boolean;" => json!(true),
        "string;" => json!("word"),
        "string[];" => json!(["word"]),
        "number;" => json!(5000),
        _ => json!(kind.split('\'').nth(1).unwrap_or_else(|| panic!("{key} needs a value of the type {kind}"))),
    }
}

#[test]
fn every_other_key_reaches_claude_code_as_it_was_written() {
    let mut others = declared("export declare interface Settings ");
    assert!(others.len() > 150, "{others:?}");
    let cases = cases();
    let is_set =
        |key: &str| cases.iter().any(|case| format!("{}{}", case.setup, case.before).contains(&format!("\"{key}\":")));
    others.retain(|(key, _)| !is_set(key) && !TRIED_ELSEWHERE.split_whitespace().any(|tried| tried == key));
    others.retain(|(key, _)| named().iter().all(|settings| settings[key].is_null()));
    let settings: Map<_, _> = others.iter().map(|(key, kind)| (key.clone(), sample(key, kind))).collect();
    assert_tried(["blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories"], &cases);

    for file in ["~/.claude/settings.json", "/etc/claude-code/managed-settings.json"] {
        let world = prepared(&format!("put {file} '{}'", json!(settings)));
        let model = world.model(json!([]));
        let variables = model.env().map(|(name, value)| format!("{name}={value}")).join(" ");
        let ask = |id, subtype| json!({"type": "control_request", "request_id": id, "request": {"subtype": subtype}});
        let input = format!("{}\n{}", ask("start", "initialize"), ask("settings", "get_settings"));
        let [plain, confined] = ["$CLAUDE", "$CORRAL claude"].map(|cli| {
            let flags = "-p --input-format stream-json --output-format stream-json --verbose";
            let replies =
                prepare(&world, &format!("{{ echo '{input}'; sleep 4; }} | {variables} {cli} {flags}")).json_lines();
            let reply = replies.iter().find(|reply| reply["response"]["request_id"] == "settings").unwrap();
            reply["response"]["response"]["effective"].clone()
        });
        let loaded = settings.keys().filter(|key| !plain[key].is_null()).count();
        let lost: Vec<_> = settings.keys().filter(|key| plain[key] != confined[key] && !plain[key].is_null()).collect();
        assert!(
            lost.is_empty() && loaded > settings.len() * 3 / 4,
            "{file}: {loaded} of {} loaded, and {lost:?} differ",
            settings.len()
        );
    }
}
