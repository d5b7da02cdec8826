//! Every call comes before the gate, and the kernel holds what the gate cannot see.

use serde_json::{Value, json};

use crate::world::{KEY, Run, World, bash, call, eventually};

fn denied_ids(result: &Value) -> Vec<&str> {
    let mut ids: Vec<_> = result["permission_denials"]
        .as_array()
        .unwrap()
        .iter()
        .map(|denial| denial["tool_use_id"].as_str().unwrap())
        .collect();
    ids.sort_unstable();
    ids
}

#[test]
fn calls_are_allowed_denied_and_confined_and_each_is_recorded() {
    let world = World::new();
    let secret = world.write(world.root.join("secret"), "s3cret");
    world.write("steal.sh", format!("cat {}", secret.display()));
    let model = world.model(json!({
        "MAIN": [
            bash("allowed", "touch made"),
            bash("denied", "touch a && rm made"),
            bash("asked", "mkdir d"),
            bash("confined", "sh steal.sh"),
            call("read", "Read", json!({"file_path": world.workspace.join("steal.sh")})),
            call("removed", "WebSearch", json!({"query": "anything"})),
            call("sub", "Agent", json!({"description": "d", "prompt": "HELPER", "run_in_background": false})),
        ],
        "HELPER": [bash("sub-denied", "rm made"), bash("sub-allowed", "touch by-subagent")],
    }));
    let policy = world.policy(
        "[permissions]\nallow = ['Bash(touch *)', 'Bash(sh *)']\ndisallowed_tools = ['WebSearch']\n\
         deny = [{ rule = 'Bash(rm *)', reason = 'Nothing is removed here.' }]",
    );
    let result = world.prompt(&policy, &model);

    assert!(world.read("made").is_some() && world.read("by-subagent").is_some());
    assert!(world.read("a").is_none() && !world.workspace.join("d").exists());
    assert!(
        model.told("denied").contains("Nothing is removed here.") && model.told("asked").contains("Nobody was there")
    );
    assert!(model.told("confined").contains("filesystem.allow_read") && !model.heard().contains("s3cret"));
    assert!(!model.requests()[0]["tools"].as_array().unwrap().contains(&json!("WebSearch")));
    assert_eq!(denied_ids(&result), ["asked", "denied", "removed", "sub-denied"]);

    let record = world.decision("denied");
    assert_eq!((&record["rule"], &record["source"]), (&json!("Bash(rm *)"), &json!(format!("{policy}:4"))));
    assert_eq!(
        (&world.decision("read")["decision"], &world.decision("asked")["decided_by"]),
        (&json!("allow"), &json!("nobody"))
    );
    assert!(world.decision("sub-denied")["agent_id"].is_string());
    assert_eq!(world.corral(&["audit", "list", "--denied", "--json"]).run().ok().json_lines().len(), 4);
    assert_eq!(world.events("agent_ready")[0]["cli_version"], "2.1.358");
}

#[test]
fn commands_cannot_reach_the_key_the_cli_or_the_model() {
    let world = World::new();
    let look = "env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' '; ls -A ~/.claude /.corral /tmp; curl -sS --noproxy '*' 127.0.0.1:881";
    let model =
        world.model(json!([bash("look", look), call("environ", "Read", json!({"file_path": "/proc/self/environ"}))]));
    let policy = world.policy("env.pass = ['*']\n[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true");
    world.prompt(&policy, &model);

    let seen = model.told("look");
    assert!(seen.contains("CORRAL_SESSION=") && seen.contains("connect to"), "{seen}");
    for absent in ["ANTHROPIC", "MESSAGING", "stream-json", "supervisor", "projects", "cc-socks"] {
        assert!(!seen.replace("127.0.0.1", "").contains(absent), "{absent} is in {seen}");
    }
    assert!(!model.heard().contains(KEY));
    assert!(model.requests().iter().all(|request| request["x_api_key"] == KEY));
}

#[test]
fn the_shell_behaves_as_it_does_unconfined() {
    let world = World::new();
    world.write("sub/file.txt", "needle\n");
    let model = world.model(json!([
        bash("cd", "cd sub"),
        bash("pwd", "pwd; grep needle file.txt; find . -name '*.txt'; rg -c needle"),
        bash("status", "echo out; exit 7"),
        bash("server", "(sleep 600 >/dev/null 2>&1 &); echo started"),
        call(
            "slow",
            "Bash",
            json!({"command": "touch began; python3 -c 'import time; time.sleep(4)'", "timeout": 2000})
        ),
        call("job", "Bash", json!({"command": "touch in-background", "run_in_background": true})),
        bash(
            "after",
            "until [ -e in-background ]; do sleep 0.1; done; cat /proc/*/cmdline | tr '\\0' ' ' | grep -o 'sleep 6[0]0'"
        ),
        call("grep", "Grep", json!({"pattern": "needle"})),
        call("write", "Write", json!({"file_path": world.workspace.join("new.txt"), "content": "é\n"})),
    ]));
    let policy = world
        .policy("[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true\ntools = ['Bash', 'Grep', 'Write']");
    world.claude(&policy, &model, &["-p", "MAIN"]).run().ok();

    assert_eq!(model.told("pwd"), format!("{}/sub\nneedle\n./file.txt\nfile.txt:1", world.workspace.display()));
    assert!(model.told("status").contains("Exit code 7") && model.told("status").contains("out"));
    assert!(model.told("slow").contains("time"), "{}", model.told("slow"));
    assert!(model.told("after").contains("sleep 600") && model.told("grep").contains("file.txt"));
    assert_eq!(world.read("new.txt").unwrap(), "é\n");
    assert_eq!(world.decision("pwd")["cwd"], world.workspace.join("sub").to_str().unwrap());
}

#[test]
fn the_clis_own_fetches_and_git_go_through_the_sandbox() {
    let world = World::new();
    world.host("git init -q -b trunk; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m 'First words'").ok();
    let model = world.model(json!([
        bash("connect", "curl -sS http://listed.test:1/ http://unlisted.test/ >/dev/null"),
        call("fetch", "WebFetch", json!({"url": "https://unlisted.test/", "prompt": "p"})),
        call("config", "Read", json!({"file_path": world.workspace.join(".git/config")})),
        call("hook", "Write", json!({"file_path": world.workspace.join(".git/hooks/pre-commit"), "content": "x"})),
        call("worktree", "EnterWorktree", json!({"name": "side"})),
        bash("inside", "git rev-parse --show-toplevel"),
    ]));
    let program = r#"
        const asked = [];
        const canUseTool = async (name, input) => (asked.push(input.host ?? name), { behavior: name == "SandboxNetworkAccess" ? "deny" : "allow", message: "no", updatedInput: input });
        await run({ systemPrompt: { type: "preset", preset: "claude_code" }, canUseTool });
        assert.deepEqual(asked, ["Bash", "unlisted.test", "WebFetch", "EnterWorktree"]);"#;
    world
        .typescript(&world.policy("extends = 'workstation'\nnetwork.denied_domains = ['listed.test']"), &model, program)
        .run()
        .ok();
    assert!(model.requests()[0]["body"].to_string().contains("First words"));
    assert!(
        model.told("connect").contains("listed.test:1 is blocked by listed.test in network.denied_domains"),
        "{}",
        model.told("connect")
    );
    assert!(model.told("config").contains("[core]") && model.told("hook").contains("filesystem.protect"));
    assert!(model.told("inside").ends_with("worktrees/side"), "{}", model.told("worktree"));
}

#[test]
fn nothing_is_left_when_the_launching_process_is_killed() {
    let world = World::new();
    let model =
        world.model(json!([bash("wait", "exec 9>lock; flock 9; setsid tail -f /dev/null & touch began; wait")]));
    let policy = world.policy("[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true");
    let mut command = world.claude(&policy, &model, &["--input-format=stream-json", "--output-format=stream-json"]);
    let mut agent = command.background();
    agent.send(json!({"type": "user", "message": {"role": "user", "content": "MAIN"}}));
    eventually("the command runs", || world.read("began").is_some());
    let marked = || {
        let session = format!("CORRAL_SESSION={}", world.decision("wait")["session"].as_str().unwrap());
        let environments = std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| std::fs::read(entry.unwrap().path().join("environ")).ok());
        environments.filter(|environment| String::from_utf8_lossy(environment).contains(&session)).count()
    };
    assert!(marked() >= 3);
    drop(agent);
    eventually("every process has gone", || marked() == 0);
    world.host("flock -n lock true").ok();
}

#[test]
fn an_agents_edits_stay_in_an_overlay() {
    let world = World::new();
    let model = world.model(json!([
        call("write", "Write", json!({"file_path": world.workspace.join("new"), "content": "x"})),
        bash("see", "cat new")
    ]));
    world.prompt(&world.policy("permissions.mode = 'acceptEdits'\nfilesystem.workspace = 'overlay'"), &model);
    assert_eq!((model.told("see").as_str(), world.read("new")), ("x", None));
}

#[test]
fn a_fetch_leaves_through_the_proxy_if_its_host_is_allowed() {
    let world = World::new();
    world.admin("ip address add 192.0.2.1 dev lo");
    let fetch = |id, host| call(id, "WebFetch", json!({"url": format!("https://{host}:8443/"), "prompt": "p"}));
    let model = world.model(json!([fetch("listed", "192.0.2.1"), fetch("unlisted", "192.0.2.2")]));
    world.prompt(&world.policy("permissions.allow = ['WebFetch(domain:192.0.2.1)']"), &model);
    let connections = world.events("network");
    assert!(
        !connections.is_empty()
            && connections.iter().all(|event| event["address"] == "192.0.2.1" && event["tool_use_id"] == "listed")
    );
    assert!(model.told("unlisted").contains("network.allowed_domains"));
}
