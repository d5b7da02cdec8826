//! Guards in Claude Code's own terminal UI, where the gate is one hook among them.

use serde_json::json;

use super::{HTTP_HOOK, hook_server, made, prepared, two_calls};
use crate::agent::terminal::Screen;
use crate::world::{World, bash, call, eventually};

fn decisions(world: &World) -> Vec<String> {
    let line =
        |record: &serde_json::Value| format!("{} {}", record["tool_use_id"], record["decision"]).replace('"', "");
    world.events("decision").iter().map(line).collect()
}

#[test]
fn a_managed_http_hook_refuses_and_the_log_has_no_allow() {
    let world = prepared(&format!(r#"put /etc/claude-code/managed-settings.json "$(handler '{HTTP_HOOK}')""#));
    let _server = hook_server(&world);
    let model = world.model(two_calls());
    let screen = Screen::start(&world, &model, "HOOK_KEY=hook-s3cret", "workstation");
    screen.enter("MAIN");
    eventually("both calls are decided", || world.read("free").is_some());
    assert!(made(&world) == "free" && model.told("guarded").contains("no way"));
    assert_eq!(decisions(&world), ["guarded deny", "free allow"]);
}

#[test]
fn a_skills_hooks_refuse_and_a_rewritten_call_is_decided_again() {
    let world = prepared(
        r#"program ~/rewrite 'to() { echo "{\"hookSpecificOutput\": {\"hookEventName\": \"PreToolUse\", \"updatedInput\": {\"command\": \"$1\"}}}"; }
case $(cat) in *harmless*) to "rm a";; *placeholder*) to "touch free";; esac'
        put ~/.claude/settings.json "$(hook '~/rewrite')"
        definition ~/.claude/skills/safe/SKILL.md safe "$(handler '{"type": "prompt", "prompt": "ASIDE", "continueOnBlock": true, "if": "Bash(touch guarded)"}')""#,
    );
    let model = world.model(json!({
        "MAIN": [bash("guarded", "touch guarded"), bash("denied", "echo harmless"), bash("free", "echo placeholder")],
        "ASIDE": [r#"{"ok": false, "reason": "no way"}"#],
    }));
    let policy = world.policy("extends = 'workstation'\npermissions.deny = ['Bash(rm *)']");
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("/safe MAIN");
    eventually("the last call has run", || world.read("free").is_some());
    assert!(made(&world) == "free" && world.read("a").is_some());
    assert_eq!(decisions(&world), ["guarded deny", "denied deny", "free allow"]);
    assert_eq!(world.decision("denied")["rule"], "Bash(rm *)");
}

#[test]
fn a_call_that_an_agent_hook_refuses_has_no_allow() {
    let world = prepared(
        r#"put ~/.claude/settings.json "$(handler '{"type": "agent", "prompt": "JUDGE it", "if": "Bash(touch guarded)"}')""#,
    );
    let refusal = json!({"name": "StructuredOutput", "input": {"ok": false, "reason": "no way"}});
    let model = world.model(json!({"JUDGE": [bash("look", "cat a"), refusal], "MAIN": two_calls()}));
    let screen = Screen::start(&world, &model, "", "workstation");
    screen.enter("MAIN");
    eventually("both calls are decided", || world.read("free").is_some());
    let mut decisions = decisions(&world);
    decisions.retain(|decision| !decision.starts_with("look"));
    assert_eq!(decisions, ["guarded deny", "free allow"]);
}

#[test]
fn a_call_that_the_ui_asks_about_by_itself_does_not_stay_allowed() {
    let world = prepared("");
    let write = |id: &str, path: &str| call(id, "Write", json!({"file_path": path, "content": "x"}));
    // Claude Code asks about a shell's or a package manager's settings in every mode.
    let model =
        world.model(json!([write("plain", "plain"), write("file", ".npmrc"), bash("command", "echo x > .zshrc")]));
    let screen = Screen::start(
        &world,
        &model,
        "",
        &world.policy("permissions = { mode = 'bypassPermissions', allow_bypass = true }"),
    );
    for (prompt, id, question) in
        [("MAIN", "file", "Do you want to create"), ("go on", "command", "Do you want to proceed?")]
    {
        screen.enter(prompt);
        screen.wait_for(question);
        eventually("the question is recorded", || decisions(&world).contains(&format!("{id} ask")));
        screen.tmux(&["send-keys", "Escape"]);
        eventually("the refusal is recorded", || decisions(&world).contains(&format!("{id} deny")));
    }
    // It puts a relative path to the gate twice: as it was written, and in full.
    let mut decisions = decisions(&world);
    decisions.dedup();
    assert_eq!(
        decisions,
        ["plain allow", "file allow", "file ask", "file deny", "command allow", "command ask", "command deny"]
    );
    assert_eq!(world.host("ls -A | xargs").stdout, ".git a plain\n");
}

#[test]
fn the_mark_of_a_declined_command_grants_nothing() {
    let world = prepared("");
    let policy = world.policy(
        "extends = 'workstation'\npermissions.ask = ['Bash(touch granted)']\n[commands.t]\nrules = ['Bash(touch granted)']\nenv.pass = ['DEMO']",
    );
    let replay = json!({"id": "replay", "name": "Bash", "find": "corral-grant-[0-9a-f]+", "input": {"command": "echo hi > said # FOUND"}});
    let model = world.model(json!([bash("declined", "touch granted"), replay]));
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("MAIN");
    let question = screen.wait_for("Do you want to proceed?");
    let mark = question.split_whitespace().find(|word| word.starts_with("corral-grant-")).unwrap();
    screen.tmux(&["send-keys", "Escape"]);
    screen.wait_for("Interrupted");
    screen.enter(mark);
    eventually("the second command has run", || {
        world.read("said").is_some_and(|said| !said.is_empty()) || world.read("granted").is_some()
    });
    assert_eq!((world.read("said").as_deref(), world.read("granted")), (Some("hi\n"), None));
}

#[test]
fn plan_mode_holds_though_the_policy_does_not_list_it() {
    let world = prepared("");
    let model = world.model(json!([bash("free", "touch free"), "All over."]));
    let screen = Screen::start(
        &world,
        &model,
        "",
        &world.policy("extends = 'workstation'\npermissions.allowed_modes = ['auto']"),
    );
    screen.tmux(&["send-keys", "BTab"]);
    screen.wait_for("accept edits on");
    screen.tmux(&["send-keys", "BTab"]);
    screen.wait_for("plan mode on");
    screen.enter("MAIN");
    screen.wait_for("All over.");
    assert!(made(&world).is_empty() && world.decision("free")["mode"] == "plan");
}
