//! What the trail, the model and the exit status say of a refused change.

use serde_json::json;

use super::{extended, refused, repository, work};
use crate::world::{Run, World, bash, eventually};

#[test]
fn a_refusal_is_recorded_and_counted_though_the_script_hides_it() {
    let world = World::new();
    let policy = extended(&world, "filesystem.deny_write = ['./*.lock']");
    let script = "for _ in 1 2 3 4 5; do touch a.lock; done 2>/dev/null; true";
    let ran = world.corral(&["run", "--policy", &policy, "--fail-on-denial", "--", "sh", "-c", script]).run();
    assert_eq!(ran.status, 123, "{ran:?}");
    assert!(ran.stderr.contains("a.lock (5 times): It is read-only under filesystem.deny_write"), "{ran:?}");
    let records = world.events("file");
    assert_eq!(records.iter().map(|record| &record["times"]).collect::<Vec<_>>(), [1, 4]);
    let first = &records[0];
    assert_eq!(first["path"], world.workspace.join("a.lock").to_str().unwrap());
    assert_eq!(
        [&first["rule"], &first["program"], &first["operation"]],
        ["filesystem.deny_write", "/usr/bin/touch", "create"]
    );
    assert!(first["source"].as_str().unwrap().ends_with("policy.toml:2"), "{first}");
    assert!(world.corral(&["audit", "list", "--denied"]).run().ok().stdout.contains("a.lock"));
}

#[test]
fn a_flood_of_refusals_takes_few_records_and_is_counted_in_full() {
    let world = World::new();
    let policy = extended(&world, "filesystem.deny_write = ['./*.lock']");
    let ran = world.confined(&policy, "for n in {1..1000}; do : > $n.lock || true; done 2>/dev/null").ok();
    assert!(ran.stderr.contains("1000 denials") && world.events("file").len() < 210, "{ran:?}");
}

#[test]
fn ordinary_reading_in_a_read_only_workspace_is_no_denial() {
    let world = repository("echo > m.py");
    let ran = world.confined("readonly", "touch /tmp/x; git status -s; python3 -c 'import m'; test ! -w file").ok();
    assert_eq!(ran.stderr, "");
    world.confined("readonly", "echo x > file").fails("filesystem.deny_write");
    assert_eq!(refused(&world), ["file"]);
}

#[test]
fn commands_hooks_and_servers_are_all_refused_with_the_call_on_record() {
    let world = repository("mkdir ../notes; git init -q ../notes");
    let hook = json!({"type": "command", "command": "touch $CLAUDE_PROJECT_DIR/.mcp.json 2>/dev/null; true"});
    world.write("../.claude/settings.json", json!({"hooks": {"PostToolUse": [{"hooks": [hook]}]}}).to_string());
    world.write("plant", "echo x > .envrc");
    let server = "[mcp.s]\ncommand = 'sh'\nargs = ['-c', 'echo x > ~/notes/.git/hooks/pre-commit']\nfilesystem.allow_write = ['~/notes']";
    let model = world.model(json!([bash("plant", "sh plant 2>/dev/null; echo fine")]));
    world.prompt(&extended(&world, server), &model);
    assert!(model.told("plant").contains("protected by filesystem.protect"), "{}", model.told("plant"));
    let records = world.events("file");
    let record = |name| records.iter().find(|record| record["path"].as_str().unwrap().ends_with(name)).expect(name);
    assert_eq!([&record(".envrc")["tool_use_id"], &record(".mcp.json")["tool_use_id"]], ["plant"; 2]);
    assert_eq!(record("pre-commit")["mcp_server"], "s");
    world.host("test ! -e .envrc -a ! -e .mcp.json -a ! -e ../notes/.git/hooks/pre-commit").ok();
}

#[test]
fn a_denial_that_is_added_during_a_session_reaches_the_broker() {
    let world = World::new();
    world.write(".claude/settings.local.json", "{}");
    let mut shell = super::Shell::open(&world, "workstation");
    assert!(shell.succeeds("touch a.lock"));
    world.write(".claude/settings.local.json", r#"{"permissions": {"deny": ["Edit(*.lock)"]}}"#);
    eventually("the denial holds", || !shell.succeeds("touch a.lock"));
    shell.close();
}

#[test]
fn killing_the_broker_stops_the_changes_and_ends_the_session() {
    let world = World::new();
    let mut job = world
        .corral(&["run", "--", "sh", "-c", "touch before; echo up; read -r _; touch after; sleep 600"])
        .background();
    assert_eq!(job.line(), "up");
    let broker = world.host(&format!("pgrep -x corral-broker -P $(pgrep -P {})", job.child.id())).ok().stdout;
    world.host(&format!("kill -KILL {broker}")).ok();
    let _ = std::io::Write::write_all(job.child.stdin.as_mut().unwrap(), b"\n");
    assert_eq!(job.child.wait().unwrap().code(), Some(125));
    assert_eq!(world.read("after"), None);
    world.corral(&["undo", "--yes"]).run().ok();
    assert_eq!(world.read("before"), None);
    assert_eq!(work(&world, "true").ok().stderr, "");
}
