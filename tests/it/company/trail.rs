//! The trail's record of effects, and the questions that it answers.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::setup::{agent, confined, prepare, prepared};
use crate::world::{Run, World, bash, call};

fn audit(world: &World, words: &str) -> Vec<Value> {
    prepare(world, &format!("$CORRAL audit {words} --json")).json_lines()
}

#[test]
fn a_call_has_its_end_its_files_and_its_traffic() {
    let world = prepared(
        "git remote add origin https://ann:s3cret@git.test/team/app.git; put dir/inner x; git pack-refs --all",
    );
    let server = world.model(json!({"/page": ["x".repeat(5000)]}));
    let port = server.url.rsplit(':').next().unwrap();
    let model = world.model(json!([
        bash("edit", "echo two > a; mv dir moved; sleep 0.3; exit 3"),
        call("write", "Write", json!({"file_path": world.workspace.join("new"), "content": "x"})),
        bash("fetch", &format!("curl -s localhost:{port}/page >/dev/null")),
        bash("forced", "git push --force https://git.test/other.git"),
        bash("planted", "touch $(printf .env%s rc); curl -s -d x https://github.com/x; true"),
        call("refused", "Write", json!({"file_path": world.workspace.join(".mcp.json"), "content": "x"})),
    ]));
    let policy = format!(
        "extends = 'workstation'\nfilesystem.undo = false\nnetwork.host_ports = [{port}]\npermissions.allow = ['Bash(curl *)', 'Bash(touch *)']"
    );
    let job = "GITHUB_ACTIONS=true GITHUB_WORKFLOW=CI GITHUB_JOB=fix GITHUB_ACTOR=ann";
    agent(&world, &model, &format!("export CORRAL_POLICY={} {job}", world.policy(&policy)), &[]).ok();

    let start = &world.events("session_start")[0];
    let facts = ["hostname", "git rev-parse HEAD"].map(|line| world.host(line).ok().stdout.trim().to_owned());
    assert_eq!(json!([start["machine"], start["commit"]]), json!(facts));
    assert_eq!(
        json!([start["repository"], start["ci"]["job"], start["ci"]["actor"]]),
        json!(["git.test/team/app", "CI/fix", "ann"])
    );
    let [edit, write, fetch, _] = &world.events("call_end")[..] else { panic!("{:?}", world.events("call_end")) };
    assert_eq!(
        json!([edit["ended"], edit["exit_status"], write["ended"], write["requests"]]),
        json!(["error", 3, "success", 0])
    );
    assert!(edit["duration_ms"].as_u64() >= Some(300));
    assert!(fetch["requests"] == 1 && (5000..6000).contains(&fetch["bytes_received"].as_u64().unwrap()), "{fetch}");

    let calls = |filter: &str| -> Value {
        audit(&world, &format!("list {filter}")).iter().map(|it| it["tool_use_id"].clone()).collect()
    };
    for (filter, expected) in [
        ("--file a", json!(["edit"])),
        ("--file $PWD/moved/inner", json!(["edit"])),
        ("--file new", json!(["write"])),
        ("--file ab", json!([])),
        ("--file .envrc", json!(["planted"])),
        ("--file .mcp.json", json!(["refused"])),
        ("--host git.test", json!(["forced"])),
        ("--host localhost --event traffic", json!(["fetch"])),
        ("--host '*.COM'", json!(["planted"])),
    ] {
        assert_eq!(calls(filter), expected, "{filter}");
    }
    assert_eq!(audit(&world, "summary --file new")[0]["sessions"], 1);
    let shown = |words: &str| prepare(&world, &format!("$CORRAL audit {words}"));
    let table = shown("list --file moved").stdout;
    assert!(table.contains("is the CI job CI/fix, started by ann") && table.contains("/moved/  "), "{table}");
    let rows = |filter: &str| -> Vec<HashMap<String, String>> {
        let text = shown(&format!("export --format csv {filter}")).stdout;
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
    };
    let changed = &rows("--file moved")[0];
    assert!(changed["what"].ends_with("/moved/") && changed["paths"].contains("/a\""), "{changed:?}");
    let ends = rows("--event call_end");
    assert_eq!([&changed["ci_job"], &ends[0]["ended"], &ends[0]["exit_status"]], ["CI/fix", "error", "3"]);
    assert_eq!(ends[2]["bytes_received"], fetch["bytes_received"].to_string());
    assert_eq!(shown("export --format ocsf --file new").json_lines()[0]["metadata"]["tags"][0]["value"], "CI/fix");
    assert!(shown("list --event call-end").stderr.contains("has no event `call-end`"));
    let [row] = &audit(&world, "summary")[..] else { panic!() };
    assert_eq!(row["denials_by_category"], json!({"judge": 1, "protected_file": 2, "upload": 1}));
    assert_eq!(world.decision("forced")["category"], "judge");
    let result = &world.events("result")[0];
    assert!((row["cost_usd"].as_f64().unwrap() - result["total_cost_usd"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!(json!([row["sessions"], row["tokens"]]), json!([1, 15 * model.requests().len()]));
}

#[test]
fn many_changes_make_few_records_and_hide_none() {
    let world = prepared("mkdir -p build/work");
    let script = "mkdir node_modules; touch node_modules/{1..3000} own; git init -q; git add own; git commit -qm own";
    confined(&world, "cd build/work", script).ok();
    let paths: Vec<_> = world.events("changed").iter().flat_map(|it| it["paths"].as_array().unwrap().clone()).collect();
    assert!(paths.len() < 150, "{paths:?}");
    for (file, is_found) in [
        ("node_modules/2999", true),
        ("own", true),
        ("build/work/own", true),
        (".git/refs/heads/main", true),
        (".git/index", true),
        (".git/hooks/pre-commit", false),
        ("other", false),
    ] {
        assert_eq!(!audit(&world, &format!("list --file {file}")).is_empty(), is_found, "{file}");
    }
}

#[test]
fn the_trails_of_a_fleet_are_read_together_and_each_is_verified() {
    let world = prepared("");
    let corral = world.program("corral").display().to_string();
    for (machine, sessions) in [("one", 1), ("two", 2)] {
        let session = format!("hostname {machine}; XDG_STATE_HOME=~/fleet/{machine} {corral} run touch .envrc");
        for _ in 0..sessions {
            world
                .command("unshare")
                .args(["--user", "--map-current-user", "--keep-caps", "--uts", "bash", "-c", &session])
                .run();
        }
    }
    world.write("../fleet/checkpoint.jsonl", "{}\n");
    let rows = audit(&world, "summary --by machine --dir ~/fleet --dir ~/fleet/one/corral/audit");
    let rows: Vec<_> = rows.iter().map(|row| json!([row["machine"], row["sessions"], row["denials"]])).collect();
    assert_eq!(rows, [json!(["one", 1, 1]), json!(["two", 2, 2])]);
    assert_eq!(audit(&world, "list --dir ~/fleet --machine 't*' --denied").len(), 2);
    assert_eq!(audit(&world, "verify --dir ~/fleet")[0]["sessions"], 3);
    // An older copy adds nothing. A log that only has another's name does not take its place.
    world.host("cp -r ~/fleet/one ~/older; cp -r ~/older ~/forged; sed -i '$d' ~/older/corral/audit/*.jsonl").ok();
    world.host("sed -i s/envrc/envrc.longer/ ~/forged/corral/audit/*.jsonl").ok();
    assert_eq!(audit(&world, "list --dir ~/older --dir ~/fleet --machine one --denied").len(), 1);
    assert_eq!(audit(&world, "list --dir ~/older --dir ~/fleet --machine one --event session_end").len(), 1);
    assert_eq!(audit(&world, "list --dir ~/forged --dir ~/fleet --machine one --denied").len(), 2);
    world.host(&format!("{corral} audit prune --older-than 0s --dir ~/fleet")).fails("one trail");
    world.host("sed -i s/envrc/other/ ~/fleet/one/corral/audit/*.jsonl").ok();
    let damaged = world.host(&format!("{corral} audit verify --dir ~/fleet"));
    assert!(damaged.status == 1 && damaged.stdout.contains("fleet/one/") && !damaged.stdout.contains("fleet/two/"));
}
