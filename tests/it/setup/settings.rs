//! Settings are followed as they change, and a program gets no more than it asked for.

use serde_json::json;

use super::{after, agent, made, notices, prepare, prepared};
use crate::world::{Model, Run, World, bash, call, eventually};

/// Runs a session whose first command waits while `change` is made outside. Returns which of the two calls ran.
fn after_change(world: &World, line: &str, change: &str) -> (String, Model) {
    world.write("wait", "touch waiting; until [ -e changed ]; do sleep 0.05; done; rm waiting changed");
    let model = world.model(json!([
        bash("wait", "sh wait"),
        bash("first", "ls"),
        bash("guarded", "touch guarded"),
        bash("free", "touch free")
    ]));
    let mut command = after(world, line);
    command.arg(world.program("corral")).args(["claude", "--", "-p", "MAIN"]).envs(model.env());
    let mut session = command.background();
    drop(session.child.stdin.take());
    eventually("the command waits", || world.read("waiting").is_some());
    prepare(world, &format!("{change}; touch changed"));
    assert!(session.child.wait().unwrap().success());
    (made(world), model)
}

#[test]
fn a_denial_that_is_added_during_a_session_holds_at_once() {
    let world = prepared("put ~/p.toml \"extends = 'workstation'\"; put .claude/settings.local.json {}");
    let in_toml = r#"permissions.deny = ["Bash(touch guarded)"]"#;
    for (file, text) in [
        (".claude/settings.local.json", "$DENIAL"),
        (".claude/settings.json", "$DENIAL"),
        ("~/.claude/settings.json", "$DENIAL"),
        ("/etc/claude-code/managed-settings.d/new.json", "$DENIAL"),
        (".corral.toml", "$TOML"),
        ("~/p.toml", "$TOML"),
    ] {
        let (ran, model) =
            after_change(&world, "export CORRAL_POLICY=~/p.toml", &format!("TOML='{in_toml}'; put {file} \"{text}\""));
        assert!(ran == "free" && model.told("guarded").contains("Corral denied"), "{file}: {ran}");
        assert!(world.decision("guarded")["source"].as_str().unwrap().contains(file.trim_start_matches('~')));
        prepare(&world, &format!("rm {file}"));
    }
    assert_eq!(notices(&world, "reload").lines().count(), 6);
}

#[test]
fn a_guard_that_is_added_during_a_session_misses_no_call() {
    let world = prepared("");
    let (ran, model) =
        after_change(&world, "", r#"program ~/guard "$GUARD"; put ~/.claude/settings.json "$(hook '~/guard')""#);
    assert!(ran == "free" && model.told("guarded").contains("no way"), "{ran}");
    assert!(model.told("first").contains("Make the same call again"), "{}", model.told("first"));
}

#[test]
fn a_guard_whose_files_change_during_a_session_runs_as_it_is_now() {
    let world = prepared(r#"program ~/.claude/guard true; put ~/.claude/settings.json "$(hook '~/.claude/guard')""#);
    assert_eq!(after_change(&world, "", r#"program ~/new "$GUARD"; mv ~/new ~/.claude/guard"#).0, "free");
    prepare(&world, r#"program ~/.claude/guard "[ ! -e ~/frozen ] || $(printf '{ %s; }' "$GUARD")""#);
    assert_eq!(after_change(&world, "", "touch ~/frozen").0, "free");
}

#[test]
fn a_change_during_a_session_takes_no_denial_away_and_grants_nothing() {
    let world = prepared(r#"put ~/.claude/settings.json "$DENIAL""#);
    assert_eq!(after_change(&world, "", "put ~/.claude/settings.json '{'").0, "free");
    assert!(notices(&world, "policy").contains("last good version"));

    prepare(&world, r#"rm ~/.claude/settings.json; put .claude/settings.json "$DENIAL"; "$CORRAL" trust"#);
    let widened = r#"put .claude/settings.json '{"permissions": {"allow": ["Bash"], "defaultMode": "plan"}}'"#;
    assert_eq!(after_change(&world, "", widened).0, "free");
}

#[test]
fn settings_that_cannot_be_read_stop_the_launch() {
    let world = prepared("");
    let model = world.model(json!([bash("free", "touch free")]));
    let piped = r#"exec 9< <(echo '{"permissions": {"deny": ["Bash"]}}')"#;
    for flag in ["--settings", "--managed-settings"] {
        agent(&world, &model, piped, &[flag, "/dev/fd/9"]).fails("not a regular file");
    }
    for (setup, cause) in [
        ("ln -s gone ~/.claude/settings.json", "cannot be read"),
        ("put ~/.claude/settings.json {}; chmod 0 ~/.claude/settings.json", "Permission denied"),
        ("mkfifo ~/.claude/settings.json", "not a regular file"),
        (r#"put ~/.claude/settings.json '{"hooks": []}'"#, "write an object"),
        (r#"put ~/.claude/settings.json '{"permissions": {"deny": ["Bash(rm *"]}}'"#, "does not end with"),
        ("put ~/.claude.json '{'", ".claude.json"),
        (r#"put /etc/claude-code/managed-settings.json '{"policyHelper": {"path": "/opt/p"}}'"#, "policyHelper"),
    ] {
        prepare(&world, &format!("rm -rf ~/.claude ~/.claude.json; mkdir ~/.claude; {setup}"));
        agent(&world, &model, "", &[]).fails(cause);
    }
    assert!(model.requests().is_empty());
}

#[test]
fn a_list_of_allowed_tools_refuses_the_rest_under_any_shipped_policy() {
    let world = prepared("");
    let model = world.model(json!([
        bash("unlisted", "rm a"),
        bash("listed", "touch free"),
        bash("risky", "git reset --hard"),
        call("read", "Read", json!({"file_path": world.workspace.join("a")})),
    ]));
    let program = |tools: &str| {
        format!(
            "import anyio, os
from claude_agent_sdk import query, ClaudeAgentOptions
async def main():
    async for message in query(prompt='MAIN', options=ClaudeAgentOptions(cli_path=os.environ['WRAPPER'], allowed_tools={tools})):
        print(getattr(message, 'data', {{}}).get('permissionMode', ''), end='')
anyio.run(main)"
        )
    };
    assert_eq!(world.python("workstation", &model, &program("['Read', 'Grep']")).run().ok().stdout, "default");
    assert!(world.read("a").is_some() && made(&world).is_empty() && model.told("read").contains("one"));

    // The lock drops the list's rules, so what it names is judged by the policy's own mode.
    world.python("ci", &model, &program("['Read', 'Bash(touch *)', 'Bash(git *)']")).run().ok();
    assert!(world.read("a").is_some() && made(&world) == "free");
    let summary = |id| ["decision", "mode"].map(|field| world.decision(id)[field].as_str().unwrap().to_owned());
    assert_eq!(
        [summary("unlisted"), summary("listed"), summary("risky")],
        [["deny", "default"], ["allow", "auto"], ["deny", "auto"]]
    );
}

#[test]
fn a_mistyped_denial_reaches_the_kernel_as_it_was_meant() {
    let world = prepared("put ~/data/key s3cret; put a.pem s3cret");
    let rules = "['Read($HOME/data/key)', 'Read(*.{pem,p12})']";
    let policy = world.policy(&format!("permissions.deny = {rules}\nfilesystem.allow_read = ['~/data']"));
    for file in ["~/data/key", "a.pem"] {
        world.confined(&policy, &format!("cat {file}")).fails("Permission denied");
    }
}
