//! What MCP servers and hooks send, with the real CLI.

use serde_json::{Value, json};

use crate::world::{Model, Run, World, bash, call, eventually};

/// Runs the turns. The CLI needs more memory than the cap, so the supervisor gets that once the CLI has started.
fn capped(world: &World, policy: &str, turns: impl IntoIterator<Item = Value>) -> Model {
    let wait = bash("wait", "touch started; until [ -e capped ]; do sleep 0.05; done");
    let model = world.model([wait].into_iter().chain(turns).collect());
    let policy = world.policy(&format!("[permissions]\nmode = 'bypassPermissions'\nallow_bypass = true\n{policy}"));
    let mut agent = world.claude(&policy, &model, &["-p", "MAIN"]).background();
    drop(agent.child.stdin.take());
    eventually("the agent has started", || world.read("started").is_some());
    world.host(&format!("prlimit --pid {} --data={}; touch capped", agent.child.id(), 256 << 20)).ok();
    assert_eq!((agent.line().as_str(), agent.child.wait().unwrap().code()), ("done", Some(0)));
    model
}

#[test]
fn an_endless_answer_fails_its_call_by_every_transport() {
    let world = World::new();
    let server = "tests/support/mcp_server.mjs";
    let mut remote = world.command("node").arg(world.project(server)).arg("http").background();
    let table =
        format!("url = 'http://127.0.0.1:{}/mcp'\nheaders.Authorization = 'Bearer remote-s3cret'", remote.line());
    let policy = format!("{}[mcp.remote]\n{table}", crate::agent::mcp::stdio_table(&world, "local"));
    let turns = [
        call("stdio", "mcp__local__endless", json!({"kind": ""})),
        call("body", "mcp__remote__endless", json!({"kind": "application/json"})),
        call("event", "mcp__remote__endless", json!({"kind": "text/event-stream"})),
        call("after", "mcp__remote__get_greeting", json!({})),
    ];
    let model = capped(&world, &policy, turns);
    let notices = json!(world.events("notice")).to_string();
    assert!(notices.contains("MCP server local: cannot read its output: a line is longer than the limit"), "{notices}");
    for id in ["body", "event"] {
        assert!(model.told(id).contains("limit of 64 MiB"), "{}", model.told(id));
    }
    assert_eq!(model.told("after"), "hello");
}

#[test]
fn a_hook_whose_output_is_past_a_bound_blocks_its_call() {
    let world = World::new();
    let hook = r#"case $(cat) in
        *endless*) yes ;;
        *deep*) printf '\357\273\277{"decision":"block","a":%s%s}' "$(yes [ | head -200)" "$(yes ] | head -200)" ;;
        *latin*) printf '{"systemMessage":"caf\351"}' ;;
        *long*) head -c 60000000 /dev/zero ;;
    esac"#;
    let settings = json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": hook}]}]}});
    world.write(".claude/settings.json", settings.to_string());
    world.corral(&["trust"]).run().ok();
    let model =
        capped(&world, "", ["endless", "deep", "latin", "long"].map(|name| bash(name, &format!("touch {name}"))));
    assert!(model.told("endless").contains("limit of 64 MiB") && model.told("deep").contains("recursion limit"));
    assert_eq!(world.host("ls").stdout, "capped\nlatin\nlong\nstarted\n");
}

#[test]
fn a_remote_server_has_few_requests_open_and_a_cancelled_one_makes_room() {
    let world = World::new();
    let mut remote = world.command("node").arg(world.project("tests/support/mcp_server.mjs")).arg("http").background();
    let port = remote.line();
    for way in ["mcp'", "sse'\nsse = true"] {
        let table = format!("url = 'http://127.0.0.1:{port}/{way}\nheaders.Authorization = 'Bearer remote-s3cret'");
        let policy = world.policy(&format!("[mcp.remote]\n{table}\nallow = ['*']"));
        let hanging: Value = (0..66).map(|n| call(&format!("hang{n}"), "mcp__remote__hang", json!({}))).collect();
        let model = world.model(json!([hanging, call("after", "mcp__remote__get_greeting", json!({}))]));
        let limits = [("CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY", "100"), ("MCP_TOOL_TIMEOUT", "5000")];
        world.claude(&policy, &model, &["-p", "MAIN"]).envs(limits).run().ok();
        let refused = (0..66).filter(|n| model.told(&format!("hang{n}")).contains("64 requests unanswered"));
        assert_eq!((refused.count(), model.told("after").as_str()), (2, "hello"));
    }
}
