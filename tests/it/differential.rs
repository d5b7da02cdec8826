//! Gives the same rules and calls to the real Claude Code CLI and to Corral. They must differ in exactly the ways that
//! docs/rules.md lists.
//!
//! The CLI runs what it allows, so the programs `allowed`, `asked`, `denied`, `exact` and `other` do not exist, and
//! every other call touches only the test's own files.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::check::decisions;
use crate::world::{Background, Run, World};

const DOCS: &str = include_str!("../../docs/rules.md");

const SETUP: &str = "mkdir -p open/deep secrets sub/secrets sub/open frozen ../outside
    touch a .env sub/.env secrets/k sub/secrets/k ../outside/a ../hidden
    ln -s .env link; ln -s ../../outside open/exit";

/// Tried in `default`. A call is a tool's name and its command, path, URL or subagent.
#[rustfmt::skip]
const RULE_CASES: &[&str] = &[
    "Bash allowed", "Bash allowed a b", "Bash allowedx", "Bash exact one", "Bash exact one two", "Bash other",
    "Bash other run test -v", "Bash other run test:unit", "Bash other x main", "Bash other x dev",
    "Bash allowed a && allowed b", "Bash allowed a; other", "Bash allowed a | cat", "Bash allowed 'a; denied'",
    "Bash allowed $(other)", "Bash allowed \"$(allowed)\"", "Bash allowed # denied", "Bash (allowed a)",
    "Bash for x in a b; do allowed $x; done", "Bash timeout 5 allowed", "Bash nohup allowed", "Bash env allowed",
    "Bash NO_COLOR=1 allowed", "Bash X=1 allowed", "Bash ./allowed", "Bash sh -c allowed",
    "Bash allowed 2>/dev/null", "Bash allowed > out", "Bash allowed > open/out", "Bash allowed > frozen/out",
    "Bash asked", "Bash allowed && asked", "Bash denied a", "Bash true; denied a", "Bash echo $(denied)",
    "Bash X=1 denied", "Bash env denied", "Bash ./denied", "Bash de''nied", "Bash timeout 5 denied",
    "Bash sh -c denied", "Bash eval denied", "Bash echo a | xargs -n1 denied", "Bash find a -exec denied {} +",
    "Bash git stash", "Bash git -C sub stash", "Bash ls", "Bash cat a | wc -l", "Bash cat ../outside/a",
    "Bash cat .env", "Bash cat link", "Bash head secrets/k", "Bash touch b", "Bash find a -name x -delete",
    "Read a", "Read .env", "Read sub/.env", "Read link", "Read secrets/k", "Read sub/secrets/k", "Read ../outside/a",
    "Read ../hidden", "Write new", "Write open/new", "Write open/deep/new", "Write sub/open/new", "Write open/exit/new",
    "Write frozen/new", "Write secrets/new", "Write by-write/new", "Write not-by-write/new", "Write open/.npmrc",
    "Write .mcp.json", "WebFetch https://A.test/", "WebFetch https://x.a.test/", "WebFetch https://x.y.b.test/",
    "WebFetch https://b.test/", "WebFetch https://bad.b.test./", "Agent Explore",
];

/// Tried in each of the other modes but `auto`, whose judge in Claude Code is a remote model.
#[rustfmt::skip]
const MODE_CASES: &[&str] = &[
    "Bash ls", "Bash touch b", "Bash allowed", "Bash asked", "Bash denied", "Bash other", "Read a", "Read .env",
    "Read ../outside/a", "Write new", "Write ../outside/new", "Write .npmrc",
];

/// The rules, which the docs give as the one TOML block after the heading.
fn rules() -> &'static str {
    differences_section().split("```toml\n").nth(1).unwrap().split("```").next().unwrap()
}

fn differences_section() -> &'static str {
    DOCS.split_once("## Differences from Claude Code").unwrap().1
}

/// Each row of the docs' table for `mode`, as `call: Claude Code's decision, Corral's`.
fn listed_differences(mode: &str) -> BTreeSet<String> {
    let rows =
        differences_section().lines().map(|line| line.split(" | ").map(|cell| cell.replace("\\|", "|")).collect());
    let difference = |cells: Vec<String>| match cells.as_slice() {
        [first, call, claude, corral, _] if *first == format!("| {mode}") => {
            Some(format!("{}: {claude}, {corral}", call.replace('`', "")))
        }
        _ => None,
    };
    rows.filter_map(difference).collect()
}

fn call(world: &World, case: &str) -> (String, Value) {
    let (tool, subject) = case.split_once(' ').unwrap();
    let path = world.workspace.join(subject);
    let input = match tool {
        "Bash" => json!({ "command": subject }),
        "Read" => json!({ "file_path": path }),
        "Write" => json!({ "file_path": path, "content": "x" }),
        "WebFetch" => json!({ "url": subject, "prompt": "x" }),
        _ => json!({ "subagent_type": subject, "description": "x", "prompt": "x" }),
    };
    (tool.to_owned(), input)
}

/// Starts the CLI on a scripted model that makes all the calls. The model's server must outlive it.
fn start_claude(world: &World, mode: &str, calls: &[(String, Value)]) -> (Background, Background) {
    let uses = calls
        .iter()
        .enumerate()
        .map(|(n, (name, input))| json!({ "id": format!("toolu_{n}"), "name": name, "input": input }));
    let script = world.write(world.root.join("script.json"), json!({ "CASES": uses.collect::<Vec<_>>() }).to_string());
    let mut model = world.command("python3");
    let mut model =
        model.arg(world.project("tests/support/mock_api.py")).arg(script).args(["--log", "/dev/null"]).background();
    let mut settings: Value = toml::from_str(rules()).unwrap();
    settings["skipWebFetchPreflight"] = json!(true);
    // Otherwise `plan` hands calls to the remote classifier.
    settings["permissions"]["disableAutoMode"] = json!("disable");
    let claude = world
        .command(world.project("target/agent/claude"))
        .args(["--output-format=stream-json", "--input-format=stream-json", "--verbose", "--setting-sources="])
        .args(["--permission-prompt-tool=stdio", "--permission-mode", mode, "--settings", &settings.to_string()])
        .envs([("ANTHROPIC_API_KEY", "dummy"), ("ANTHROPIC_BASE_URL", &model.line())])
        .envs([("TMPDIR", &world.root), ("CLAUDE_CODE_TMPDIR", &world.root)])
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .background();
    (claude, model)
}

/// What the CLI does with each call, by the call's position.
fn claude_decisions(world: &World, mode: &str, calls: &[(String, Value)]) -> BTreeMap<usize, &'static str> {
    let (mut claude, _model) = start_claude(world, mode, calls);
    claude.send(json!({ "type": "user", "message": { "role": "user", "content": "CASES" } }));
    let position = |id: &Value| id.as_str().unwrap().trim_start_matches("toolu_").parse::<usize>().unwrap();
    let mut decided = BTreeMap::new();
    loop {
        let frame: Value = serde_json::from_str(&claude.line()).expect("the CLI stopped early");
        if frame["request"]["subtype"] == "can_use_tool" {
            decided.insert(position(&frame["request"]["tool_use_id"]), "ask");
            let answer = json!({ "behavior": "deny", "message": "no" });
            let response = json!({ "subtype": "success", "request_id": frame["request_id"], "response": answer });
            claude.send(json!({ "type": "control_response", "response": response }));
        } else if frame["type"] == "user" && frame["message"]["content"][0]["type"] == "tool_result" {
            // The final list of denials leaves some out, so the text that the model is given is used instead.
            let result = &frame["message"]["content"][0];
            let text = result["content"].to_string();
            let refused = result["is_error"] == true && !text.starts_with("\"Exit code");
            let denied = refused && ["denied", "deny rule"].iter().any(|word| text.contains(word));
            decided.entry(position(&result["tool_use_id"])).or_insert(if denied { "deny" } else { "allow" });
        } else if frame["type"] == "result" {
            return decided;
        }
    }
}

fn compare(mode: &str, cases: &[&str]) {
    let world = World::new();
    world.host(SETUP).ok();
    let calls: Vec<_> = cases.iter().map(|case| call(&world, case)).collect();
    let lines: String =
        calls.iter().map(|(tool, input)| format!("{}\n", json!({ "tool_name": tool, "input": input }))).collect();
    let policy = format!("{}mode = '{mode}'\nallow_bypass = true\n[network]\nallowed_domains = ['*']", rules());
    let ours = decisions(&world, &policy, lines);
    let theirs = claude_decisions(&world, mode, &calls);
    assert_eq!((ours.len(), theirs.len()), (cases.len(), cases.len()));
    let differing = cases.iter().zip(theirs.into_values()).zip(ours).filter(|((_, theirs), ours)| theirs != ours);
    let found: BTreeSet<_> = differing.map(|((case, theirs), ours)| format!("{case}: {theirs}, {ours}")).collect();
    let listed = listed_differences(mode);
    let unlisted: Vec<_> = found.difference(&listed).collect();
    let gone: Vec<_> = listed.difference(&found).collect();
    assert!(
        unlisted.is_empty() && gone.is_empty(),
        "in {mode}, not in docs/rules.md: {unlisted:#?}\nno longer so: {gone:#?}"
    );
}

#[test]
fn rules_differ_from_claude_codes_only_as_documented() {
    compare("default", RULE_CASES);
}

#[test]
fn modes_differ_from_claude_codes_only_as_documented() {
    for mode in ["acceptEdits", "plan", "dontAsk", "bypassPermissions"] {
        compare(mode, MODE_CASES);
    }
}
