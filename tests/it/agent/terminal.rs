//! Claude Code's own terminal UI, in tmux.

use serde_json::json;

use crate::world::{Background, Model, Run, World, bash, call, eventually};

pub struct Screen<'a> {
    world: &'a World,
    _server: Background,
}

impl<'a> Screen<'a> {
    /// Starts `corral claude`, after the shell words in `prefix`, and waits for its input line.
    pub fn start(world: &'a World, model: &Model, prefix: &str, policy: &str) -> Self {
        let screen = Self::open(world, model, prefix, policy);
        screen.wait_for("mode on");
        screen
    }

    /// The same, without the wait. Further arguments may follow the policy's name.
    pub fn open(world: &'a World, model: &Model, prefix: &str, policy: &str) -> Self {
        let server =
            world.command("tmux").args(["-D", "-S", "../tmux"]).envs(model.env()).env("LANG", "C.UTF-8").background();
        eventually("tmux listens", || world.home.join("tmux").exists());
        let screen = Self { world, _server: server };
        let line = format!(
            "{prefix} {} claude --policy {policy}; echo status $?; sleep 600",
            world.program("corral").display()
        );
        screen.tmux(&["new-session", "-d", "-x", "160", "-y", "60", &line]);
        screen
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        self.world.command("tmux").args(["-u", "-S", "../tmux"]).args(arguments).run().ok().stdout
    }

    pub fn wait_for(&self, text: &str) -> String {
        let mut shown = String::new();
        eventually(text, || {
            let now = self.tmux(&["capture-pane", "-p"]);
            if now != shown {
                println!("{}", now.trim());
            }
            shown = now;
            shown.contains(text)
        });
        shown
    }

    pub fn enter(&self, text: &str) {
        self.tmux(&["send-keys", "-l", text]);
        self.wait_for(text);
        self.tmux(&["send-keys", "Enter"]);
    }
}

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
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("MAIN");
    let question = screen.wait_for("Do you want to proceed?");
    assert!(
        question.contains("mkdir asked") && world.read("allowed").is_some() && !world.workspace.join("asked").exists()
    );
    eventually("the call is approved", || {
        screen.tmux(&["send-keys", "Enter"]);
        world.workspace.join("asked").exists()
    });
    screen.wait_for("All over.");
    screen.enter("/exit");
    screen.wait_for("status 0");

    assert!(world.read("allowed").is_some() && model.told("denied").contains("Keep it."));
    assert_eq!(
        ["allowed", "asked", "denied"].map(|id| world.decision(id)["decision"].clone()),
        ["allow", "allow", "deny"]
    );
    assert_eq!(world.decision("asked")["decided_by"], "terminal");
    assert_eq!(world.events("agent_ready")[0]["cli_version"], "2.1.358");
    assert_eq!(world.events("network"), [json!(null); 0]);
}

#[test]
fn a_subscriber_works_unprompted_in_auto_and_can_switch_to_plan() {
    let world = World::new();
    let write = |id: &str| call(id, "Write", json!({"file_path": world.workspace.join(id), "content": "x"}));
    let model = world.model(json!([
        write("made"),
        call("server", "mcp__own__get_greeting", json!({})),
        "First done.",
        write("planned"),
        "Second done."
    ]));
    let policy = world.policy(&format!("extends = 'workstation'\n{}", super::mcp::stdio_table(&world, "own")));
    let screen =
        Screen::start(&world, &model, "ANTHROPIC_API_KEY= CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-dummy", &policy);
    screen.enter("MAIN");
    screen.wait_for("First done.");
    for mode in ["accept edits on", "plan mode on"] {
        screen.tmux(&["send-keys", "BTab"]);
        screen.wait_for(mode);
    }
    screen.enter("go on");
    screen.wait_for("Second done.");

    assert_eq!((world.host("ls").stdout.as_str(), model.told("server").as_str()), ("made\n", "hello"));
    assert_eq!(["made", "planned"].map(|id| world.decision(id)["mode"].clone()), ["auto", "plan"]);
    assert!(world.events("network").iter().all(|record| record["rule"] == "subscription"));
}

#[test]
fn ctrl_z_suspends_the_ui_and_fg_brings_it_back() {
    let world = World::new();
    let model = world.model(json!(["All over."]));
    let shell = "set -m; run() { \"$@\"; echo stopped $?; read -r _; fg; }; run";
    let screen = Screen::start(&world, &model, shell, "workstation");
    screen.tmux(&["send-keys", "C-z"]);
    screen.wait_for("stopped 148");
    screen.tmux(&["send-keys", "Enter"]);
    screen.wait_for("mode on");
    screen.enter("MAIN");
    screen.wait_for("All over.");
}

#[test]
fn an_unlisted_host_is_asked_about_over_the_ui_which_then_goes_on() {
    let world = World::new();
    let model = world.model(json!([bash("fetch", "curl -s http://a.invalid"), "All over."]));
    let policy = world.policy("permissions.allow = ['Bash']\nnetwork.unlisted = 'ask'");
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("MAIN");
    screen.wait_for("Allow it? Type");
    let code = screen.tmux(&["capture-pane", "-pJ"]).lines().find_map(crate::terminal::code_in).unwrap();
    screen.tmux(&["send-keys", "-l", &format!("{code}n")]);
    screen.wait_for("All over.");
    screen.enter("/exit");
    screen.wait_for("status 0");
    let record = &world.events("network")[0];
    assert_eq!([&record["decision"], &record["decided_by"]], ["deny", "terminal"]);
}
