//! A reload reaches every session, whatever state that and its user's files are in.

use serde_json::json;

use super::machine::Machine;
use super::{Caller, id};
use crate::world::{Run, bash, eventually};

#[test]
fn a_users_broken_files_do_not_keep_a_new_ceiling_out() {
    let Some(machine) = Machine::boot(&[("policies/team.toml", "permissions.allow = ['Bash']")]) else { return };
    let [root, alice] = ["root", "alice"].map(|name| machine.user(name));
    let calls = ["mkdir ceiling", "touch team", "touch settings", "touch policy", "touch allowed"];
    machine.model([json!("one")].into_iter().chain(calls.map(|call| bash(&call[6..], call))).collect());
    let files = r#"mkdir ~/.claude; echo '{"permissions": {"deny": ["Bash(touch settings)"]}}' > ~/.claude/settings.json
        printf '%s\n' "extends = 'team'" "permissions.deny = ['Bash(touch policy)']" \
            "permissions.setting_sources = ['user']" > ~/own.toml"#;
    alice.shell(files).ok();
    let session = alice.agent("/home/alice/own.toml").ok().stdout.trim().to_owned();
    alice.until(&session, "result", "success");

    alice.shell("echo '{' | tee ~/.claude/settings.json ~/own.toml").ok();
    machine.install("ceiling.toml", "permissions.deny = ['Bash(mkdir *)']");
    machine.install("policies/team.toml", "[permissions]\nallow = ['Bash']\ndeny = ['Bash(touch team)']");
    assert_eq!(root.json(&["reload"]), [json!({"need_restart": [session]})]);
    alice.corral(&["send", &session, "go on"]).run().ok();
    eventually("the last call has run", || machine.read("/home/alice/work/allowed").is_some());
    assert_eq!(alice.shell("ls").ok().stdout, "allowed\n");
    assert_eq!(alice.row(&session)["denied"], 4);
}

#[test]
fn a_session_that_cannot_follow_a_new_ceiling_ends() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice] = ["root", "alice"].map(|name| machine.user(name));
    alice.shell("echo 'env.set.X = \"1\"' > .corral.toml; corral trust").ok();
    let session = alice.detach("workstation", "touch up; sleep 600");
    eventually("it is up", || machine.read("/home/alice/work/up").is_some());
    alice.shell("echo '{' | tee ~/.local/state/corral/trust/*.json").ok();
    assert_eq!(root.json(&["reload"]), [json!({"need_restart": [session]})]);
    assert_eq!(alice.row(&session)["state"], "running");

    machine.install("ceiling.toml", "permissions.deny = ['Bash(mkdir *)']");
    root.corral(&["reload"]).run().ok();
    let ended = alice.until(&session, "state", "ended");
    assert!(ended["end_reason"].as_str().unwrap().contains("cannot follow the reloaded policies"), "{ended}");
}

#[test]
fn a_session_that_waits_for_its_prompt_is_reloaded_and_stopped() {
    let open = "permissions.allow = ['Bash']\nfilesystem.allow_read = ['~/notes']";
    let Some(machine) = Machine::boot(&[("policies/open.toml", open)]) else { return };
    let [root, alice] = ["root", "alice"].map(|name| machine.user(name));
    machine.model(json!([bash("read", "cat /home/alice/notes > copy")]));
    alice.shell("echo noted > ~/notes").ok();
    let start = || {
        let caller = alice.corral(&["claude", "--policy", "open", "--", "-p"]).background();
        eventually("it is listed", || alice.json(&["ps"]).len() == 1);
        (caller, alice.json(&["ps"]).remove(0))
    };

    let (mut caller, session) = start();
    assert_eq!(session["state"], "starting");
    alice.corral(&["pause", id(&session)]).run().fails("its state is starting");
    alice.corral(&["stop", id(&session)]).run().ok();
    assert_eq!(caller.child.wait().unwrap().code(), Some(143));

    let (mut caller, _) = start();
    machine.install("ceiling.toml", "filesystem.allow_read = []");
    assert_eq!(root.json(&["reload"]), [json!({"need_restart": []})]);
    caller.send("MAIN");
    assert!(caller.child.wait().unwrap().success());
    assert_eq!(machine.read("/home/alice/work/copy").as_deref(), Some(""));
}

#[test]
fn a_reload_does_not_wait_for_a_launcher() {
    let Some(machine) = Machine::boot(&[("daemon.toml", "max_sessions = 1")]) else { return };
    let [root, alice] = ["root", "alice"].map(|name| machine.user(name));
    let signal_spawner =
        |signal| root.shell(&format!("kill -{signal} $(cat /proc/$(cat /run/test/pid)/task/*/children)"));
    signal_spawner("STOP").ok();
    // One takes the only place and waits for its launcher, so the first to end is the other.
    let script = "for _ in 1 2; do corral run echo ran 2>&1 & done; wait";
    let mut callers = alice.command("bash").args(["-c", script]).background();
    assert!(callers.line().contains("max_sessions"));
    root.command("timeout").args(["20", "corral", "reload"]).run().ok();
    signal_spawner("CONT").ok();
    assert_eq!(callers.line(), "ran");
}
