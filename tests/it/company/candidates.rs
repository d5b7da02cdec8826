//! Drop-in ceilings, and candidates that are tried without being enforced.

use serde_json::json;

use crate::agent::terminal::Screen;
use crate::setup::{agent, confined, prepare, prepared};
use crate::world::{Run, World, bash, eventually};

#[test]
fn each_drop_in_file_binds() {
    let world = prepared(
        r#"cd /etc/corral; put ceiling.toml $'policies = ["ci", "workstation"]\npermissions.debuggers = true'
        put ceiling.d/10-deploys.toml 'permissions.deny = ["Bash(make deploy)"]'; put ceiling.d/old.toml.bak broken
        put ceiling.d/20-choice.toml 'policies = ["strict", "workstation"]'"#,
    );
    assert!(prepare(&world, "$CORRAL check Bash 'make deploy'").stdout.contains("ceiling.d/10-deploys.toml:1"));
    assert!(prepare(&world, "$CORRAL policy show").stdout.contains("debuggers = true"));
    for policy in ["ci", "strict"] {
        world.confined(policy, "true").fails("does not let you choose");
    }
    let widening = r#"cd /etc/corral; put ceiling.toml 'filesystem.home = "ephemeral"'
        put ceiling.d/20-choice.toml $'permissions.debuggers = true\nfilesystem.ci_caches = true'; cd -
        $CORRAL policy show; $CORRAL policy show ci"#;
    let shown = prepare(&world, widening).stdout;
    assert!(!shown.contains("debuggers = true") && !shown.contains("ci_caches = true"), "{shown}");
    prepare(&world, "put /etc/corral/ceiling.d/30.toml 'permissions.denny = []'");
    confined(&world, "", "true").fails("30.toml:1");
}

#[test]
fn a_candidate_in_the_shadow_records_its_differences_and_changes_nothing() {
    let world = prepared(
        r#"put ~/candidate.toml $'permissions.deny = ["Bash(touch *)"]\nfilesystem.deny_write = ["./made"]\nnetwork.host_ports = []'
        put /etc/corral/shadow/ceiling.toml "$(cat ~/candidate.toml)""#,
    );
    let server = world.model(json!({"/": ["there"]}));
    let port = server.url.rsplit(':').next().unwrap();
    let model = world.model(json!([
        bash("same", "ls"),
        bash("touch", "touch made"),
        bash("fetch", &format!("curl -s localhost:{port}"))
    ]));
    let policy = world.policy(&format!("extends = 'workstation'\nnetwork.host_ports = [{port}]"));
    agent(&world, &model, &format!("export CORRAL_POLICY={policy} CORRAL_FAIL_ON_DENIAL=1"), &[]).ok();
    assert!(world.read("made").is_some() && model.told("fetch").contains("there"));
    let differences = world.events("shadow");
    let said: Vec<_> =
        differences.iter().map(|it| format!("{} {} {}", it["enforced"], it["candidate"], it["what"])).collect();
    let made = world.workspace.join("made").display().to_string();
    let expected = ["the policy", "Bash touch made", &made, &format!("localhost:{port}")];
    assert_eq!(said, expected.map(|what| format!(r#""allow" "deny" "{what}""#)));

    assert!(prepare(&world, "$CORRAL check --ceiling ~/candidate.toml Bash 'touch x'").stdout.starts_with("deny"));
    assert!(prepare(&world, "$CORRAL audit replay --ceiling ~/candidate.toml").stdout.contains("2 would change"));

    prepare(&world, "rm -r /etc/corral/shadow");
    agent(
        &world,
        &world.model(json!([bash("read", "ls"), bash("own", "touch own")])),
        "export CORRAL_SHADOW=readonly",
        &[],
    )
    .ok();
    let own: Vec<_> = world.events("shadow").into_iter().filter(|it| !differences.contains(it)).collect();
    assert!(!own.is_empty() && own.iter().all(|it| it["tool_use_id"] == "own"), "{own:?}");
    assert!(
        confined(&world, "export CORRAL_SHADOW=missing", "true").ok().stderr.contains("no policy runs in the shadow")
    );
}

#[test]
fn a_replay_under_a_ceiling_counts_refused_launches_and_needs_no_policy_file() {
    let world = prepared("");
    let server = world.model(json!({"/": ["there"]}));
    let port = server.url.rsplit(':').next().unwrap();
    world.write("../own.toml", format!("network.host_ports = [{port}]"));
    let replay = |ceiling: &str| {
        world.write("../candidate.toml", ceiling);
        let line = "$CORRAL audit replay --ceiling ~/candidate.toml --fail-if-changed --json; echo $?";
        let mut lines = prepare(&world, &format!("set +e; {line}")).json_lines();
        let status = lines.pop().unwrap();
        json!([status, lines.iter().map(|it| it["after"].clone()).collect::<Vec<_>>()])
    };
    confined(&world, "export CORRAL_POLICY=ci", "true").ok();
    assert_eq!(replay("policies = ['ci']"), json!([0, []]));
    assert_eq!(replay("policies = ['strict']"), json!([1, ["deny"]]));

    confined(&world, "export CORRAL_POLICY=~/own.toml", &format!("curl -s localhost:{port}")).ok();
    prepare(&world, "rm ~/own.toml");
    assert_eq!(replay(""), json!([0, []]));
    assert_eq!(replay("network.host_ports = []"), json!([1, ["deny"]]));
    prepare(&world, "rm -r ~/.local/state/corral/audit/policies");
    assert_eq!(replay(""), json!([1, ["undecidable", "undecidable"]]));
}

#[test]
fn a_candidate_ceiling_is_tried_on_the_launch_the_model_and_its_endpoint() {
    let world = prepared(r#"put /etc/corral/ceiling.d/kept.toml 'permissions.deny = ["Bash(ls)"]'"#);
    let model = world.model(json!([bash("denied", "ls"), bash("allowed", "pwd")]));
    for (candidate, reason) in [
        ("policies = ['ci']", "does not let you choose"),
        ("require_daemon = true", "require_daemon"),
        ("permissions.models = ['claude-haiku-*']", "does not permit the model"),
        ("permissions.model_endpoints = ['https://a.test']", "permissions.model_endpoints"),
    ] {
        let file = "/etc/corral/shadow/ceiling.d/new.toml";
        prepare(&world, &format!("rm -rf ~/.local/state/corral/audit; put {file} \"{candidate}\""));
        agent(&world, &model, "true", &[]).ok();
        let [difference] = &world.events("shadow")[..] else { panic!("{:?}", world.events("shadow")) };
        assert!(difference["reason"].as_str().unwrap().contains(reason), "{difference}");
        let replayed = prepare(&world, &format!("$CORRAL audit replay --ceiling {file}")).stdout;
        assert!(replayed.contains("allow -> deny") && replayed.contains(reason), "{replayed}");
    }
}

pub const CANDIDATE: &str = "/etc/corral/shadow/ceiling.d/new.toml";

/// What the shadow has recorded, and what a replay under the same ceiling would change.
pub fn objections(world: &World) -> [Vec<String>; 2] {
    let replayed = world.corral(&["audit", "replay", "--json", "--ceiling", CANDIDATE]).run().ok().json_lines();
    [world.events("shadow"), replayed].map(|all| all.iter().map(|it| it["reason"].as_str().unwrap().into()).collect())
}

#[test]
fn a_candidates_limit_objects_to_just_those_sessions_that_it_would_stop() {
    let world = prepared("");
    let model =
        world.model(json!([bash("one", "sleep 1"), [bash("two", "pwd"), bash("three", "ls"), bash("four", "id")]]));
    for (limit, reason) in [
        ("max_turns = 2", Some("after turn 2")),
        ("max_turns = 3", None),
        ("max_budget_usd = 0.000001", Some("spent its")),
        ("max_budget_usd = 100", None),
        ("wall_time = '1s'", Some("out of time")),
        ("wall_time = '1h'", None),
    ] {
        let forget = "rm -rf ~/.local/state/corral/audit";
        prepare(&world, &format!("{forget} /etc/corral/ceiling.toml; put {CANDIDATE} \"limits.{limit}\""));
        agent(&world, &model, "true", &[]).ok();
        for found in objections(&world) {
            assert!(
                found.len() == reason.iter().len() && found.concat().contains(reason.unwrap_or("")),
                "{limit}: {found:?}"
            );
        }
        prepare(&world, &format!("{forget}; cp {CANDIDATE} /etc/corral/ceiling.toml"));
        assert_eq!(agent(&world, &model, "true", &[]).status != 0, reason.is_some(), "{limit}");
        assert_eq!(objections(&world), [[""; 0]; 2], "{limit}");
    }
}

#[test]
fn a_candidates_turns_are_tried_in_the_ui_and_a_limit_that_cannot_be_is_named() {
    let world = prepared(&format!("put {CANDIDATE} $'limits.max_turns = 1\\nlimits.undo_size = \"1M\"'"));
    let model = world.model(json!([bash("one", "touch one")]));
    let screen = Screen::start(&world, &model, "CLAUDE_CODE_DISABLE_TERMINAL_TITLE=1", "workstation");
    screen.enter("MAIN");
    eventually("the shadow objects", || world.events("shadow").len() == 2);
    let keys: Vec<_> = world.events("shadow").iter().map(|difference| difference["what"].clone()).collect();
    assert_eq!(keys, ["limits.undo_size", "limits.max_turns"]);
    let replayed = world.corral(&["audit", "replay", "--ceiling", CANDIDATE]).run().ok().stdout;
    assert!(replayed.contains("after turn 1") && replayed.contains("needed of limits.undo_size"), "{replayed}");
}

#[test]
fn a_session_that_ran_out_of_time_is_a_change_under_a_lower_limit_only() {
    let world = World::new();
    let policy = |time: &str| world.policy(&format!("limits.wall_time = '{time}'"));
    world.confined(&policy("2s"), "sleep 9").fails("ran out of time");
    let replay = |time| world.corral(&["audit", "replay", "--fail-if-changed", "--policy", &policy(time)]).run().status;
    assert_eq!(["1s", "2s", "1h"].map(replay), [1, 0, 0]);
}
