//! What the terminal UI can do for its user: answers, the editor, images and the commands in skills.

use serde_json::json;

use super::{after, agent, prepare, prepared};
use crate::agent::terminal::Screen;
use crate::world::{Run, World, bash, call, eventually};

fn trail(world: &World) -> Vec<String> {
    let line = |it: serde_json::Value| format!("{} {} {}", it["tool_use_id"], it["decision"], it["decided_by"]);
    world.events("decision").into_iter().map(|record| line(record).replace('"', "")).collect()
}

#[test]
fn the_trail_has_each_answer_and_ctrl_y_is_remembered_for_the_project() {
    let world = prepared("");
    let turns =
        [("always", "mkdir -p made"), ("again", "mkdir -p made"), ("ruled", "touch ruled"), ("refused", "touch no")];
    let model = world.model(json!(turns.map(|(id, command)| bash(id, command))));
    let policy = world.policy("permissions.ask = ['Bash(touch ruled)']");
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("MAIN");
    let answer = |shown: &str, key: &str, line: &str| {
        let prompt = screen.wait_for(shown);
        eventually(line, || {
            let is_done = trail(&world).iter().any(|it| it == line);
            if !is_done && screen.tmux(&["capture-pane", "-p"]).contains(shown) {
                screen.tmux(&["send-keys", key]);
                std::thread::sleep(std::time::Duration::from_millis(700));
            }
            is_done
        });
        prompt
    };
    answer("Ctrl+Y", "C-y", "always allow terminal");
    assert!(!answer("Bash(touch ruled)", "Enter", "ruled allow terminal").contains("Ctrl+Y"));
    answer("Ctrl+Y", "Escape", "refused deny terminal");
    assert_eq!(trail(&world)[..3], ["always ask policy", "always allow terminal", "again allow policy"]);
    assert_eq!(world.host("ls; git status --short --ignored .claude").stdout, "a\nmade\nruled\n");

    let allowed = |line: &str| {
        agent(&world, &model, &format!("export CORRAL_POLICY={policy}; {line}"), &[]).ok();
        world.decision("always")["decision"] == "allow"
    };
    assert!(allowed("mkdir below; cd below") && !allowed("mkdir ../other; cd ../other"));
    prepare(&world, "echo \"permissions.allow = ['Bash(ls)']\" > /etc/corral/ceiling.toml");
    assert!(!allowed(""));
}

#[test]
fn the_editor_and_the_clipboard_serve_a_key_press_and_no_job() {
    let world = prepared(
        r#"put ~/.claude/keybindings.json '{"bindings": [{"context": "Chat", "bindings": {"ctrl+n": "chat:externalEditor"}}]}'
        put ~/private s3cret; program ~/bin/edit 'echo "$(cat $1) and $(cat ~/private | wc -c)" > $1'
        program ~/bin/xclip "case \$* in *TARGETS*) echo image/png;; *) cat $PROJECT/docs/audit-report.png;; esac""#,
    );
    let model = world.model(json!([bash("look", "ls /.corral/bin; echo $VISUAL"), "All over."]));
    let screen = Screen::start(&world, &model, "PATH=~/bin:$PATH EDITOR=edit", "workstation");
    screen.wait_for("corral: manual mode is auto here");
    screen.tmux(&["send-keys", "-l", "MAIN"]);
    screen.wait_for("MAIN");
    screen.tmux(&["send-keys", "C-n"]);
    screen.wait_for("MAIN and 7");
    screen.tmux(&["send-keys", "C-v"]);
    screen.wait_for("[Image #1]");
    screen.tmux(&["send-keys", "Enter"]);
    screen.wait_for("All over.");
    assert!(model.heard().contains(r#""type":"image""#));
    assert!(!model.told("look").contains("corral-editor") && !model.told("look").contains("xclip"));
}

const COMMAND: &str = "put ~/.claude/commands/look.md 'It says !`echo inline-$((6 * 7)); touch made`'
    put ~/.claude/commands/wipe.md '---\nallowed-tools: Bash\n---\nIt says !`rm a`'";

#[test]
fn a_skills_command_is_decided_and_runs() {
    let world =
        prepared(&format!("{COMMAND}; git clone -q . ../clone; cd ../clone; echo two > a; git commit -qam Changed"));
    let model = world.model(json!([call("skill", "Skill", json!({"skill": "wipe"}))]));
    let policy = world.policy("extends = 'workstation'\npermissions.deny = ['Bash(rm *)']");
    let run = |prompt| world.claude(&policy, &model, &["-p", prompt]);
    run("/look").run().ok();
    run("/wipe").run();
    after(&world, "cd ../clone")
        .arg(world.program("corral"))
        .args(["claude", "-p", "/security-review"])
        .envs(model.env())
        .run()
        .ok();
    run("MAIN").run().ok();
    assert_eq!(["inline-42", "+two"].map(|text| model.heard().contains(text)), [true; 2], "{:?}", trail(&world));
    assert!(world.read("made").is_some() && world.read("a").is_some());
    assert_eq!(world.events("decision")[1]["rule"], "Bash(rm *)");

    let screen = Screen::start(&world, &model, "rm made;", &policy);
    screen.enter("/look");
    eventually("it has run", || world.read("made").is_some());
    screen.wait_for("done");
    screen.enter("/wipe");
    eventually("it is refused", || trail(&world).iter().filter(|line| line.contains("deny")).count() == 3);
    assert!(world.read("a").is_some());
}

#[test]
fn a_hooks_agent_runs_no_command_that_the_policy_denies() {
    let hook = json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "agent", "prompt": "CHECK $ARGUMENTS"}]}]}});
    let world = prepared(&format!("put ~/.claude/settings.json '{hook}'"));
    let model = world.model(json!({"CHECK": [bash("hooks", "rm a")], "MAIN": ["All over."]}));
    let policy = world.policy("extends = 'workstation'\npermissions.deny = ['Bash(rm *)']");
    world.claude(&policy, &model, &["-p", "MAIN"]).run();
    assert!(world.read("a").is_some(), "{}", model.told("hooks"));
    let screen = Screen::start(&world, &model, "", &policy);
    screen.enter("MAIN");
    screen.wait_for("All over.");
    assert!(world.read("a").is_some(), "{}", model.told("hooks"));
}

#[test]
fn telemetry_reaches_the_users_collector_and_no_command_does() {
    let world = prepared("");
    let collector = world.model(json!([]));
    let model = world.model(json!([bash("try", &format!("curl -s {}/by-command", collector.url))]));
    let env = json!({"CLAUDE_CODE_ENABLE_TELEMETRY": "1", "OTEL_LOGS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_EXPORTER_OTLP_HEADERS": "authorization=key"});
    world.write("../.claude/settings.json", json!({"env": env}).to_string());
    agent(&world, &model, "", &[]).ok();
    let heard = collector.requests();
    assert!(
        !heard.is_empty() && heard.iter().all(|it| it["path"] == "/v1/logs" && it["authorization"] == "key"),
        "{heard:?}"
    );
    prepare(&world, "echo 'network.host_ports = []' > /etc/corral/ceiling.toml");
    assert!(agent(&world, &model, "", &[]).ok().stderr.contains("the collector gets no telemetry"));
    assert_eq!(collector.requests().len(), heard.len());
}

#[test]
fn the_ui_reaches_the_users_ide_and_runs_no_code_there() {
    let world = prepared("");
    let mut server = world.command("/usr/bin/python3");
    let mut ide = server.arg(world.project("tests/support/ide.py")).arg("../.claude/ide").background();
    let port = ide.line();
    let tool = |name: &str| call(name, &format!("mcp__ide__{name}"), json!({}));
    let look = bash("look", &format!("cat ~/.claude/ide/*; curl -s 127.0.0.1:{port}; echo status $?"));
    let model = world.model(json!([tool("getDiagnostics"), tool("executeCode"), look, "All over."]));
    let policy = world.policy("extends = 'workstation'\npermissions.allow = ['mcp__ide']");
    let screen = Screen::start(&world, &model, "", &format!("{policy} --ide"));
    assert_eq!(ide.line(), "connected");
    screen.enter("MAIN");
    screen.wait_for("All over.");
    assert_eq!(model.told("getDiagnostics"), "getDiagnostics ran");
    assert!(!model.told("executeCode").contains(" ran") && model.told("look").ends_with("status 7"));
    assert!(!model.heard().contains("s3cret"));
}

#[test]
fn a_guard_of_a_skills_commands_has_its_say_before_the_gate() {
    let guard = "$(hook 'sleep 0.3; echo no way >&2; exit 2' PreSkillShellCommand)";
    let world = prepared(&format!("{COMMAND}; put ~/.claude/settings.json \"{guard}\""));
    let model = world.model(json!([]));
    world.claude("workstation", &model, &["-p", "/look"]).run();
    let outcomes: Vec<_> = world.events("decision").into_iter().map(|record| record["decision"].clone()).collect();
    assert_eq!((outcomes, world.read("made")), (vec![json!("deny")], None));
}
