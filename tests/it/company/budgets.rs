//! What the model costs, and the limits on that.

use serde_json::json;

use crate::agent::terminal::Screen;
use crate::daemon::Caller;
use crate::daemon::machine::Machine;
use crate::setup::notices;
use crate::world::{Run, World, bash, eventually};

#[test]
fn the_limits_on_turns_and_cost_hold_in_the_ui_or_are_named() {
    for (limit, message) in [("max_turns = 1", "has used its turns"), ("max_budget_usd = 0.000001", "has spent its")] {
        let world = World::new();
        let model = world.model(json!([bash("one", "touch one"), bash("two", "touch two")]));
        let policy = world.policy(&format!("extends = 'workstation'\nlimits.{limit}"));
        let screen = Screen::start(&world, &model, "CLAUDE_CODE_DISABLE_TERMINAL_TITLE=1", &policy);
        screen.enter("MAIN");
        screen.wait_for(message);
        assert!(world.host("ls").stdout == "one\n" && notices(&world, "limit").contains(message));
        assert_eq!(world.events("call_end")[0]["ended"], "success");
        if limit.starts_with("max_turns") {
            screen.enter("go on");
            eventually("the next prompt has a turn", || model.requests().len() == 2);
        }
    }
    let world = World::new();
    let model = world.model(json!([]));
    let subscriber = "ANTHROPIC_API_KEY= CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-dummy";
    let _screen = Screen::start(&world, &model, subscriber, &world.policy("limits.max_turns = 1"));
    assert!(notices(&world, "limit").contains("does not hold in the terminal UI"));
}

/// Checks that the relay's cost is the CLI's own, for each model with each of these usages.
fn compare_prices(models: &str, usages: &[serde_json::Value]) {
    let mut wrong = Vec::new();
    for usage in usages {
        let world = World::new();
        let model = world.model_with(json!([]), &["--usage", &usage.to_string()]);
        for name in models.split_whitespace() {
            let arguments = ["-p", "MAIN", "--output-format=json", "--model", &format!("claude-{name}")];
            let result = world.claude("strict", &model, &arguments).run().ok().json_lines().remove(0);
            let ours = world.events("usage").into_iter().max_by_key(|record| record["time"].to_string()).unwrap();
            let [ours, its] = [&ours["cost_usd"], &result["total_cost_usd"]].map(|cost| cost.as_f64().unwrap());
            if (ours - its).abs() > 1e-9 {
                wrong.push(format!("{name}, {}, {}: {ours} against {its}", usage["input_tokens"], usage["speed"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn usage(input_tokens: u32, speed: &str) -> serde_json::Value {
    json!({
        "input_tokens": input_tokens, "output_tokens": 700, "cache_read_input_tokens": 1100, "speed": speed,
        "cache_creation_input_tokens": 130, "cache_creation": {"ephemeral_1h_input_tokens": 30, "ephemeral_5m_input_tokens": 100},
        "server_tool_use": {"web_search_requests": 2},
    })
}

#[test]
fn the_cost_is_the_clis_own() {
    compare_prices("opus-5-6 sonnet-4-5-20250929 haiku-5-5", &[usage(17, "standard")]);
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn each_price_is_the_clis_own() {
    let opus = "opus-4-5 opus-4-6 opus-4-7 opus-4-8 opus-5 opus-5-5 opus-5-6";
    let others = "fable-5 fable-5-1 fable-5-2 mythos-5 mythos-5-1 mythos-5-2 sonnet-4-6 sonnet-5 sonnet-5-5 sonnet-5-6 \
        haiku-4-5 haiku-5-5";
    compare_prices("haiku-5-5 sonnet-5-6", &[usage(98_700, "standard"), usage(98_800, "standard")]);
    compare_prices(&format!("{opus} {others}"), &[usage(17, "standard"), usage(17, "fast")]);
}

#[test]
fn the_administrators_key_is_for_some_models_and_a_budget_that_outlasts_the_daemon() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice] = ["root", "alice"].map(|name| machine.user(name));
    machine.model(json!([]));
    // A reply has 10 tokens of input, so it costs a dollar.
    let settings = "model_url = 'http://127.0.0.1:8111'\nmodels = ['claude-haiku-*']\ndaily_budget_usd = 0
        prices.claude-haiku-4-5 = { input = 100000, output = 0, cache_read = 0 }\nusers.alice.daily_budget_usd = 2";
    machine.install("daemon.toml", settings);
    root.corral(&["reload"]).run().ok();
    let ask = |model| alice.corral(&["claude", "-p", "MAIN", "--model", model]).run();
    let refused = |model, cause: &str| {
        let ran = ask(model);
        assert!(ran.status == 1 && ran.stdout.contains(cause), "{ran:?}");
    };
    refused("claude-opus-5", "the administrator's key is not for claude-opus-5");
    let mut open = alice.corral(&["claude", "-p", "MAIN", "--model", "claude-haiku-4-5"]);
    open.env("CLAUDE_CODE_EXTRA_BODY", r#"{"fallbacks": "default"}"#).run().ok();
    assert!(machine.read("/run/test/model.log").unwrap().contains(r#""fallbacks": null"#));
    machine.signal_daemon("KILL");
    machine.start_daemon();
    ask("claude-haiku-4-5").ok();
    refused("claude-haiku-4-5", "you have spent your $2 for today");
    assert_eq!(machine.read("/run/test/model.log").unwrap().lines().count(), 2);

    root.shell(r#"sed -i 's/"day":"[^"]*"/"day":"2020-01-01"/' /var/lib/corral/spending/*"#).ok();
    machine.signal_daemon("KILL");
    machine.start_daemon();
    ask("claude-haiku-4-5").ok();

    let session = alice.corral(&["run", "--detach", "sleep", "600"]).run().ok().stdout.trim().to_owned();
    for words in [&["pause", &session][..], &["resume", &session], &["reload"], &["stop", &session]] {
        root.corral(words).run().ok();
    }
    let orders = alice.corral(&["audit", "list", "--event", "order", "--json"]).run().ok().json_lines();
    let orders: Vec<_> = orders.iter().map(|record| json!([record["order"], record["by"]])).collect();
    assert_eq!(orders, ["pause", "resume", "reload", "stop"].map(|order| json!([order, "root"])));
}

#[test]
fn a_list_of_models_leaves_the_service_no_choice_of_its_own() {
    let world = crate::world::World::new();
    let model = world.model(json!([]));
    for (policy, sent) in [("", json!("default")), ("permissions.models = ['claude-haiku-*']", json!(null))] {
        let mut agent = world.claude(&world.policy(policy), &model, &["-p", "MAIN", "--model", "haiku"]);
        agent.env("CLAUDE_CODE_EXTRA_BODY", r#"{"fallbacks": "default"}"#).run().ok();
        let request = model.requests().pop().unwrap();
        assert!(request["fallbacks"] == sent && request["marker"] == "MAIN", "{}", request["fallbacks"]);
    }
}

#[test]
fn a_request_that_is_open_when_the_daemon_stops_is_charged_to_its_user_alone() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [root, alice, carol] = ["root", "alice", "carol"].map(|name| machine.user(name));
    machine.model(json!([{"sleep": 30}]));
    let settings = "model_url = 'http://127.0.0.1:8111'\ndaily_budget_usd = 1
        prices.claude-haiku-4-5 = { input = 100000, output = 0, cache_read = 0 }";
    machine.install("daemon.toml", settings);
    root.corral(&["reload"]).run().ok();
    let ask = |prompt| ["claude", "-p", prompt, "--model", "claude-haiku-4-5-20251001"];
    let _open = alice.corral(&ask("MAIN")).background();
    eventually("the model has it", || machine.read("/run/test/model.log").is_some_and(|log| log.contains("haiku")));
    machine.signal_daemon("TERM");
    machine.start_daemon();
    assert!(alice.corral(&ask("Hello")).run().stdout.contains("you have spent your $1"));
    carol.corral(&ask("Hello")).run().ok();
}
