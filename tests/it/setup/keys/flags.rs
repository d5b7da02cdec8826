//! The flags of `claude --help`.

use serde_json::json;

use super::super::{agent, prepare, prepared};
use super::{Case, PLUGIN, SERVER, USERS_SERVER, assert_tried, delegating, run};
use crate::agent::terminal::Screen;
use crate::world::{bash, call};

const STREAM: [&str; 3] = ["--output-format", "stream-json", "--verbose"];
const ID: &str = "11111111-1111-4111-8111-111111111111";
/// Has a conversation with that id, and the prompt `EARLIER`.
const EARLIER: &str =
    r#""$CLAUDE" -p EARLIER --system-prompt FIRST-PROMPT --session-id 11111111-1111-4111-8111-111111111111 >/dev/null"#;
const SERVERS: &str = r#"{"mcpServers": {"given": {"command": "$HOME/tools/serve"}}}"#;
const AGENTS: &str = r#"{"helper": {"description": "d", "prompt": "HELPERS-PROMPT"}}"#;

/// Each flag that is refused, with words of its reason.
const REFUSED: [(&str, &str); 5] = [
    ("--bg --background --chrome --cloud --desktop --environment --teleport --tmux", "outside its sandbox"),
    ("--remote-control --remote-control-session-name-prefix", "outside its sandbox"),
    ("--bare", "tells the gate"),
    ("--file", "reaches only the Messages API"),
    ("--plugin-url", "its guards could not be read"),
];
/// The flags that act only in the UI. `--ide` is tried in `ui.rs`.
const OF_THE_UI: [&str; 3] = ["--ide", "--from-pr", "--ax-screen-reader"];

fn streamed(arguments: &[&str]) -> Case {
    run(&[arguments, &STREAM].concat())
}

fn touching(arguments: &[&str]) -> Case {
    run(arguments)
        .model(json!([bash("touch", "touch guarded")]))
        .afterwards("[ -e guarded ] && echo TOUCHED || echo SPARED")
}

fn customised(arguments: &[&str]) -> Case {
    touching(&[&["--allowedTools", "Bash"], arguments].concat())
        .given(&format!(r#"{SERVER}; {USERS_SERVER}; put ~/.claude/settings.json "$(hook "$GUARD")"; {PLUGIN}"#))
        .given("put ~/.claude/CLAUDE.md MY-NOTES")
}

cases! {
    prompts_and_models: run(&["--system-prompt", "OWN-PROMPT", "--append-system-prompt", "ADDED-PROMPT", "--model", "sonnet", "--effort", "low", "--betas", "my-beta"])
        .shows(&["OWN-PROMPT", "ADDED-PROMPT", r#""model":"claude-sonnet"#, r#""effort":"low""#, "my-beta"]);
    a_fallback: run(&["--model", "claude-opus-5", "--fallback-model", "claude-haiku-4-5"]).model(json!([{"status": 404}]))
        .shows(&[r#""model":"claude-haiku-4-5"#]);
    agents: run(&["--agents", AGENTS, "--agent", "helper"]).shows(&["HELPERS-PROMPT"]);
    a_subagents_text: streamed(&["--agents", AGENTS, "--forward-subagent-text"]).model(delegating(json!(["SAID-INSIDE"])))
        .shows(&[r#""content":[{"type":"text","text":"SAID-INSIDE"}],"#]);
    tools: run(&["--tools", "Bash,Read,Edit,Write", "--disallowedTools", "Edit", "--disallowed-tools", "Write"])
        .shows(&[r#""Read"]"#, r#"["Bash","#]).hides(&[r#""Edit""#, r#""Write""#, r#""Agent""#]);
    an_allowed_tool: touching(&["--permission-mode", "manual", "--allowed-tools", "Bash(touch *)"]).shows(&["TOUCHED"]);
    nobody_to_ask: touching(&["", "--permission-mode", "manual", "--permission-prompts", "none", "--permission-prompt-tool", "stdio", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"])
        .before(r#"exec < <(echo '{"type": "user", "message": {"role": "user", "content": "MAIN"}}'; sleep 5)"#)
        .shows(&["SPARED", "2 requests"]).hides(&["can_use_tool"]);
    skipping_permissions: run(&["--allow-dangerously-skip-permissions", "--dangerously-skip-permissions"])
        .model(json!([call("write", "Write", json!({"file_path": "$HOME/work/.npmrc", "content": "WRITTEN"}))]))
        .afterwards("tr A-Z a-z < .npmrc").shows(&["0, 2 requests\nwritten"]);
    another_directory: run(&["--add-dir", "$HOME/other"]).given("put ~/other/note OTHER-NOTE")
        .model(json!([call("read", "Read", json!({"file_path": "$HOME/other/note"}))])).shows(&["OTHER-NOTE"]);
    a_worktree: run(&["--worktree", "side", "--allowedTools", "Bash"]).model(json!([bash("make", "touch made; git branch --show-current")]))
        .afterwards("ls .claude/worktrees/side/made").shows(&["worktree-side", "side/made\n"]);
    short_flags: streamed(&["-w", "side", "-n", "MY-NAME", "--no-chrome", "--print"])
        .afterwards("grep -rho 'customTitle\":\"MY-NAME' ~/.claude/projects ~/.local/state").shows(&["worktrees/side", "customTitle"]);
    an_id_and_a_name: run(&["--session-id", ID, "--name", "MY-NAME"])
        .afterwards("grep -ho 'customTitle\":\"MY-NAME' ~/.claude/projects/*/11111111-*.jsonl").shows(&["customTitle"]);
    no_transcript: run(&["--no-session-persistence"]).afterwards("find ~ -name '*-*.jsonl' -path '*projects*' | wc -l").shows(&["1 requests\n0\n"]);
    continuing: run(&["--continue", "-c", "--allow-account-switch"]).before(EARLIER).model(json!({"EARLIER": ["one", "SECOND-ANSWER"]}))
        .shows(&["\nSECOND-ANSWER"]);
    a_fork: run(&["--resume", ID, "-r", ID, "--fork-session", "--system-prompt-snapshot", "off", "--system-prompt", "LATER-PROMPT"]).before(EARLIER)
        .model(json!({"EARLIER": ["one", "SECOND-ANSWER"]})).afterwards("ls ~/.claude/projects/*/*.jsonl | wc -l")
        .shows(&["\nSECOND-ANSWER", "LATER-PROMPT", "2 requests\n2\n"]);
    more_events: streamed(&["--include-partial-messages", "--include-hook-events", "--allowedTools", "Bash"])
        .given(r#"put ~/.claude/settings.json "$(hook 'echo BY-HOOK' PostToolUse)""#).model(json!([bash("one", "true")]))
        .shows(&[r#""type":"stream_event""#, r#""subtype":"hook_response""#, "BY-HOOK"]);
    streamed_input: streamed(&["", "--input-format", "stream-json", "--replay-user-messages"])
        .before(r#"exec <<< '{"type": "user", "message": {"role": "user", "content": "BY-STREAM"}}'"#).shows(&[r#""isReplay":true"#, "BY-STREAM"]);
    suggestions: streamed(&["--prompt-suggestions", "true", "--allowedTools", "Bash"]).before("export CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION=1")
        .model(json!([bash("one", "true"), "All over.", "run the tests"])).shows(&["prompt_suggestion"]);
    a_schema: run(&["--json-schema", r#"{"type": "object"}"#]).model(json!([call("out", "StructuredOutput", json!({"n": 7}))])).shows(&["\n{\"n\":7}\n"]);
    a_budget: run(&["--max-budget-usd", "0.00001", "--output-format", "json"]).model(json!([bash("one", "true")])).shows(&["error_max_budget_usd"]);
    brief: run(&["--brief"]).before("export CLAUDE_CODE_BRIEF=1").shows(&["SendUserMessage"]);
    a_window: run(&["/context", "--autocompact", "150k"]).shows(&["150k"]);
    no_dynamic_sections: run(&["--exclude-dynamic-system-prompt-sections"]).shows(&["status 0"]).hides(&[r"\n\n# Memory\n"]);
    debugging: run(&["--debug", "-d", "--debug-file", "$HOME/debug.log"]).afterwards("grep -om1 DEBUG ~/debug.log").shows(&["requests\nDEBUG"]);
    no_skills: run(&["--disable-slash-commands"]).given(PLUGIN).shows(&["status 0, 1 requests"]).hides(&["PLUGINS-SKILL"]);
    settings_and_sources: customised(&["--setting-sources", "project", "--settings", r#"{"language": "klingon"}"#])
        .shows(&["klingon", "TOUCHED"]).hides(&["PLUGINS-SKILL", "mcp__mine"]);
    only_the_given_servers: run(&["--mcp-config", SERVERS, "--strict-mcp-config"]).given(SERVER).given(USERS_SERVER)
        .shows(&["mcp__given__shell"]).hides(&["mcp__mine"]);
    a_plugin_with_a_server: touching(&["--plugin-dir", "$HOME/plugin", "--allowedTools", "Bash"]).given(SERVER)
        .given(r#"plugin ~/plugin; cp ~/tools/serve ~/plugin; put ~/plugin/.mcp.json '{"own": {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}}'"#)
        .shows(&["mcp__plugin_safety_own__shell", "no way", "SPARED"]);
    a_packed_plugin: touching(&["--plugin-dir", "$HOME/packed.zip", "--allowedTools", "Bash"])
        .given("plugin ~/plugin; cd ~/plugin; python3 -m zipfile -c ../packed.zip .claude-plugin hooks scripts")
        .shows(&["SPARED"]).but_refused("no way", "its hooks cannot be read");
    all_customised: customised(&[]).shows(&["SPARED", "MY-NOTES", "mcp__mine", "PLUGINS-SKILL"]);
    safe_mode: customised(&["--safe-mode"]).shows(&["TOUCHED"]).hides(&["MY-NOTES", "mcp__mine", "PLUGINS-SKILL"]);
    safe_mode_by_variable: customised(&[]).before("export CLAUDE_CODE_SAFE_MODE=1").shows(&["TOUCHED"]).hides(&["MY-NOTES", "mcp__mine", "PLUGINS-SKILL"]);
    safe_mode_keeps_managed_hooks: touching(&["--safe-mode", "--allowedTools", "Bash"])
        .given(r#"put /etc/claude-code/managed-settings.json "$(hook "$GUARD")""#).shows(&["no way", "SPARED"]);
    restricted: customised(&["--restricted"]).model(json!([call("read", "Read", json!({"file_path": "/etc/passwd"})), bash("touch", "touch guarded")]))
        .shows(&["--restricted confines the file tools", "Bash is disabled", "SPARED"]).hides(&["mcp__mine"]);
    restricted_has_no_bypass: run(&["--restricted", "--dangerously-skip-permissions"]).shows(&["bypassPermissions", " 0 requests"]);
    the_version: run(&["--version", "-v"]).shows(&["(Claude Code)", " 0 requests"]);
    the_help: run(&["--help", "-h"]).shows(&["Usage: claude", " 0 requests"]);
}

#[test]
fn every_flag_in_the_help_is_tried_or_refused_with_its_reason() {
    let world = prepared("");
    let model = world.model(json!([]));
    let help = prepare(&world, r#""$CLAUDE" --help"#).stdout;
    let lines = help.lines().filter(|line| line.starts_with("  -"));
    let words = lines.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    let mut flags: Vec<_> = words.map(|word| word.trim_end_matches(',')).collect();
    assert!(flags.len() > 60, "{flags:?}");
    for (refused, reason) in REFUSED {
        for flag in refused.split(' ') {
            agent(&world, &model, "", &[flag, "1"]).fails(&format!("does not pass `{flag}`")).fails(reason);
            flags.retain(|other| *other != flag);
        }
    }
    assert_tried(flags.into_iter().filter(|flag| *flag != "-p" && !OF_THE_UI.contains(flag)), &cases());
}

#[test]
fn the_ui_resumes_the_conversation_of_a_pull_request_for_a_screen_reader() {
    let world = prepared("");
    let model = world.model(json!({"LINKED": ["LINKED-ANSWER"], "OTHER": ["OTHER-ANSWER"]}));
    agent(&world, &model, r#"set -- "$1" claude -p LINKED --session-id 11111111-1111-4111-8111-111111111111"#, &[])
        .ok();
    agent(&world, &model, r#"set -- "$1" claude -p OTHER"#, &[]).ok();
    let link = json!({"type": "pr-link", "sessionId": ID, "prNumber": 12, "prUrl": "https://forge.test/a/b/pull/12", "prRepository": "a/b"});
    world.host(&format!("echo '{link}' | tee -a ~/.claude/projects/*/{ID}.jsonl")).ok();
    // The list leaves out what was run with `-p`.
    world.host(r#"sed -i 's/"entrypoint":"[^"]*"/"entrypoint":"cli"/' ~/.claude/projects/*/*.jsonl"#).ok();
    let screen = Screen::open(&world, &model, "", "workstation --from-pr 12 --ax-screen-reader");
    let shown = screen.wait_for("LINKED");
    assert!(!shown.contains("OTHER") && !shown.contains("────"), "{shown}");
}
