//! The keys of an MCP server's definition. `oauth` and `tools` are tried in `agent/mcp.rs`.

use serde_json::{Value, json};

use super::{Case, SERVER, assert_tried, declared, run};
use crate::world::call;

/// The user has the server `mine`, and the model has it run `script`.
fn defined(definition: Value, script: &str) -> Case {
    run(&["--allowedTools", "mcp__mine"])
        .given(SERVER)
        .file("~/.claude.json", json!({"mcpServers": {"mine": definition}}))
        .model(json!([call("call", "mcp__mine__shell", json!({"script": script}))]))
}

/// The same for one that listens on a port.
fn remote(mut definition: Value, path: &str) -> Case {
    definition["url"] = format!("http://127.0.0.1:${{SERVED}}/{path}").into();
    Case { server: Some(["node", "mcp_server.mjs", "http"]), ..defined(definition, "echo REMOTE | rev") }
}

cases! {
    a_program: defined(json!({"type": "stdio", "command": "env", "args": ["A=${GIVEN}", "$HOME/tools/serve"], "env": {"B": "${UNSET:-b}"}}), "echo $A-$B")
        .before("export GIVEN=given").shows(&["given-b"]);
    a_timeout: defined(json!({"command": "$HOME/tools/serve", "timeout": 1000}), "sleep 20").shows(&["timed out after 1s"]);
    always_loaded: defined(json!({"command": "$HOME/tools/serve", "alwaysLoad": true}), "true").before("export ENABLE_TOOL_SEARCH=true")
        .shows(&[r#"{"name":"mcp__mine__shell","description""#]);
    over_http: remote(json!({"type": "http", "headers": {"Authorization": "Bearer remote-s3cret"}}), "mcp").shows(&["ETOMER"]);
    over_sse: remote(json!({"type": "sse", "headers": {"Authorization": "Bearer remote-s3cret"}}), "sse").shows(&["ETOMER"]);
    a_helper_for_headers: remote(json!({"type": "http", "headersHelper": r#"echo '{"Authorization": "Bearer remote-s3cret"}'"#}), "mcp")
        .but_refused("ETOMER", "headersHelper: it would run a program outside");
    a_plugins_options: run(&["/safety:s", "--allowedTools", "mcp__plugin_safety_own"]).given(SERVER)
        .users(json!({"pluginConfigs": {"safety@own": {"options": {"word": "CHOSEN"}}}}))
        .file("~/market/safety/skills/s/SKILL.md", "MAIN <${user_config.word}>")
        .file("~/market/safety/.mcp.json", json!({"own": {"command": "${CLAUDE_PLUGIN_ROOT}/serve", "env": {"W": "${user_config.word}", "D": "${CLAUDE_PLUGIN_DATA}"}}}))
        .given("cp ~/tools/serve ~/market/safety; installed")
        .file("~/market/safety/.claude-plugin/plugin.json", json!({"name": "safety", "userConfig": {"word": {"type": "string", "title": "t", "description": "d"}}}))
        .model(json!([call("call", "mcp__plugin_safety_own__shell", json!({"script": "touch $D/data && echo [$W]"}))]))
        .shows(&["<CHOSEN>", "[CHOSEN]"]);
}

#[test]
fn every_key_is_tried() {
    let keys =
        ["Stdio", "Http", "SSE"].map(|kind| declared(&format!("export declare type Mcp{kind}ServerConfig "))).concat();
    assert!(keys.len() > 12, "{keys:?}");
    assert_tried(keys.iter().map(|(key, _)| key.as_str()).filter(|key| *key != "tools"), &cases());
}
