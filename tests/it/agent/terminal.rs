//! Claude Code's own terminal UI, in tmux.

use serde_json::json;

use crate::world::{Run, World, bash, eventually};

#[test]
fn from_the_first_start_to_a_denial() {
    let world = World::new();
    let model = world.model(json!([
        bash("allowed", "touch allowed"),
        bash("asked", "mkdir asked"),
        bash("denied", "rm allowed"),
        "All over."
    ]));
    let policy =
        world.policy("[permissions]\nallow = ['Bash(touch *)']\ndeny = [{ rule = 'Bash(rm *)', reason = 'Keep it.' }]");
    let tmux = |arguments: &[&str]| {
        world
            .command("tmux")
            .args(["-S", "../tmux"])
            .args(arguments)
            .envs(model.env())
            .env("LANG", "C.UTF-8")
            .run()
            .ok()
            .stdout
    };
    let _server = world.command("tmux").args(["-D", "-S", "../tmux"]).envs(model.env()).background();
    eventually("tmux listens", || world.home.join("tmux").exists());
    let start = format!("{} claude --policy {policy}; echo status $?; sleep 600", world.program("corral").display());
    tmux(&["new-session", "-d", "-x", "160", "-y", "60", &start]);
    let wait_for = |text: &str| {
        let mut screen = String::new();
        eventually(text, || {
            let now = tmux(&["capture-pane", "-p"]);
            if now != screen {
                println!("{}", now.trim());
            }
            screen = now;
            screen.contains(text)
        });
        screen
    };
    let enter = |text: &str| {
        tmux(&["send-keys", "-l", text]);
        wait_for(text);
        tmux(&["send-keys", "Enter"]);
    };

    wait_for("for shortcuts");
    enter("MAIN");
    let question = wait_for("Do you want to proceed?");
    assert!(
        question.contains("mkdir asked") && world.read("allowed").is_some() && !world.workspace.join("asked").exists()
    );
    eventually("the call is approved", || {
        tmux(&["send-keys", "Enter"]);
        world.workspace.join("asked").exists()
    });
    wait_for("All over.");
    enter("/exit");
    wait_for("status 0");

    assert!(world.read("allowed").is_some() && model.told("denied").contains("Keep it."));
    assert_eq!(
        ["allowed", "asked", "denied"].map(|id| world.decision(id)["decision"].clone()),
        ["allow", "ask", "deny"]
    );
    assert_eq!(world.events("agent_ready")[0]["cli_version"], "2.1.358");
}
