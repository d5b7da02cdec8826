//! Drop-in ceilings, and candidates that are tried without being enforced.

use serde_json::json;

use crate::setup::{agent, confined, prepare, prepared};
use crate::world::bash;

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
