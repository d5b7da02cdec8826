//! Questions on the bus, answered with `corral approve`, `corral watch` and the desktop's buttons.

use serde_json::{Value, json};

use super::{Caller, Desktop, id};
use crate::world::{Run, bash, eventually};

const ASKS: &str = "[permissions]\nask = ['Bash(touch *)']\n";

#[test]
fn a_question_is_allowed_denied_or_times_out() {
    let desktop = Desktop::new();
    let calls = [("once", "touch once"), ("no", "touch no"), ("kept", "mkdir -p kept"), ("again", "mkdir -p kept")];
    let model = desktop.world.model(calls.map(|(id, command)| bash(id, command)).into());
    let session = desktop.agent(&desktop.world.policy(ASKS), &model, &[]);
    let mut question = desktop.question(&Value::Null);
    assert_eq!(question["tool_input"]["command"], "touch once");
    assert!(question["seconds_left"].as_u64().unwrap() <= 30, "{question}");
    let mut watcher = desktop.corral(&["watch", "--json"]).background();
    let watched =
        std::iter::repeat_with(|| watcher.line()).find(|line| line.contains(r#""event":"approval""#)).unwrap();
    assert!(serde_json::from_str::<Value>(&watched).unwrap()["seconds_left"].as_u64().unwrap() > 30, "{watched}");

    desktop.host(&["Answer", "ss", id(&question), "maybe"]).fails("allow, allow-session or deny");
    desktop.corral(&["approve", id(&question)]).run().ok();
    desktop.corral(&["approve", id(&question)]).run().fails("no question");
    question = desktop.question(&question);
    desktop.corral(&["deny", id(&question)]).run().ok();
    desktop.corral(&["approve", "--session", id(&desktop.question(&question))]).run().ok();
    desktop.until(&session, "state", "ended");
    assert_eq!(
        calls.map(|(id, _)| desktop.world.decision(id)["decision"].clone()),
        ["allow", "deny", "allow", "allow"]
    );
    assert_eq!(desktop.world.decision("once")["approver"], "tester");
    assert!(desktop.world.read("once").is_some() && desktop.world.read("no").is_none());

    let model = desktop.world.model(json!([bash("silence", "touch silence")]));
    let session = desktop.agent(&desktop.world.policy(&format!("{ASKS}[limits]\napproval_time = '1s'")), &model, &[]);
    desktop.until(&session, "state", "ended");
    assert_eq!(desktop.world.decision("silence")["decided_by"], "nobody");
    assert!(desktop.world.read("silence").is_none() && desktop.json(&["approvals"]).is_empty());
}

#[test]
fn watch_shows_an_agents_text_harmlessly_and_answers_with_a_key() {
    let desktop = Desktop::new();
    let model = desktop.world.model(json!([bash("no", "touch no # \u{202e}"), bash("yes", "touch yes")]));
    let session = desktop.agent(&desktop.world.policy(ASKS), &model, &[]);
    let tmux = |args: &[&str]| desktop.command("tmux").args(["-S", "../tmux"]).args(args).run().stdout;
    tmux(&["new-session", "-d", "timeout --foreground 120 corral watch"]);
    for (shown, key) in [("command: touch no # \\u{202e}", "d"), ("command: touch yes", "a")] {
        eventually(shown, || tmux(&["capture-pane", "-p"]).contains(shown));
        let question = desktop.question(&Value::Null);
        // A key that comes before anybody could have read the question does not count.
        eventually("the key is taken", || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            let is_waiting = desktop.json(&["approvals"]).iter().any(|waiting| waiting["id"] == question["id"]);
            if is_waiting {
                tmux(&["send-keys", key]);
            }
            !is_waiting
        });
    }
    desktop.until(&session, "state", "ended");
    assert!(desktop.world.read("yes").is_some() && desktop.world.read("no").is_none());
    assert!(tmux(&["capture-pane", "-p"]).contains("Bash touch no"));
    tmux(&["send-keys", "q"]);
}

#[test]
fn a_notification_escapes_markup_and_its_button_answers() {
    let desktop = Desktop::new();
    let mut server = desktop
        .command("/usr/bin/python3")
        .arg(desktop.world.project("tests/support/notifications.py"))
        .arg("allow")
        .background();
    desktop.await_name("org.freedesktop.Notifications");
    let _notifier = desktop.corral(&["notify"]).background();
    let model = desktop.world.model(json!([bash("yes", "touch yes # <b>safe</b>")]));
    let session = desktop.agent(&desktop.world.policy(ASKS), &model, &[]);
    desktop.until(&session, "state", "ended");
    assert_eq!(desktop.world.decision("yes")["decided_by"], "bus");
    let shown: Value = serde_json::from_str(&server.line()).unwrap();
    assert!(shown["body"].as_str().unwrap().contains("touch yes # &lt;b&gt;safe&lt;/b&gt;"), "{shown}");
    assert_eq!(
        shown["actions"],
        json!(["allow", "Allow once", "allow-session", "Allow for the session", "deny", "Deny"])
    );
    assert!(desktop.world.read("yes").is_some());
}

#[test]
fn a_notification_for_a_second_person_offers_its_owner_only_denial() {
    let desktop = Desktop::new();
    let mut server = desktop.command("/usr/bin/python3");
    let mut server = server.arg(desktop.world.project("tests/support/notifications.py")).arg("deny").background();
    desktop.await_name("org.freedesktop.Notifications");
    let _notifier = desktop.corral(&["notify"]).background();
    let model = desktop.world.model(json!([bash("no", "touch no")]));
    let session = desktop.agent(&desktop.world.policy("permissions.ask_other = ['Bash(touch *)']"), &model, &[]);
    desktop.until(&session, "state", "ended");
    assert_eq!(serde_json::from_str::<Value>(&server.line()).unwrap()["actions"], json!(["deny", "Deny"]));
}

#[test]
fn a_question_past_the_quota_is_denied_at_once() {
    let desktop = Desktop::new();
    desktop.world.write(desktop.world.home.join(".config/corral/daemon.toml"), "max_approvals = 1");
    desktop.corral(&["reload"]).run().ok();
    let _watcher = desktop.corral(&["watch"]).background();
    let policy = desktop.world.policy("network.unlisted = 'ask'");
    let _first = desktop.corral(&["run", "-p", &policy, "--", "curl", "-s", "http://first.invalid"]).background();
    let question = desktop.question(&Value::Null);
    desktop
        .corral(&["run", "-p", &policy, "--", "curl", "-sSf", "-m", "20", "http://second.invalid"])
        .run()
        .fails("403");
    assert_eq!(desktop.json(&["approvals"]).iter().map(id).collect::<Vec<_>>(), [id(&question)]);
}

#[test]
fn a_question_about_a_host_is_a_denial_when_its_connection_or_its_session_ends() {
    let desktop = Desktop::new();
    let ways = ["", "--proxytunnel", "--socks5-hostname ${HTTP_PROXY#http://}", "--noproxy '*'"];
    for (number, way) in ways.into_iter().enumerate() {
        let script = format!("curl -s {way} http://a.invalid & read -r _; kill $!; read -r _; true");
        let mut caller = desktop.corral(&["run", "--fail-on-denial", "--", "bash", "-c", &script]).background();
        desktop.question(&Value::Null);
        caller.send("");
        eventually("the denial is recorded", || desktop.world.events("network").len() > number);
        eventually("the question is withdrawn", || desktop.json(&["approvals"]).is_empty());
        assert_eq!(caller.child.wait().unwrap().code(), Some(123));
    }
    let script = "curl -s http://a.invalid & read -r _; true";
    let mut caller = desktop.corral(&["run", "--fail-on-denial", "--", "bash", "-c", script]).background();
    desktop.question(&Value::Null);
    assert_eq!(caller.child.wait().unwrap().code(), Some(123));
    let records = desktop.world.events("network");
    assert_eq!(records.len(), 5);
    assert!(records.iter().all(|record| record["decision"] == "deny" && record["decided_by"] == "nobody"));
}

#[test]
fn a_question_about_a_call_is_a_denial_when_the_call_or_its_session_ends() {
    let desktop = Desktop::new();
    for order in ["interrupt", "stop"] {
        let model = desktop.world.model(json!([bash(order, "touch x")]));
        let session = desktop.agent(&desktop.world.policy(ASKS), &model, &[]);
        desktop.question(&Value::Null);
        desktop.corral(&[order, &session]).run().ok();
        assert_eq!(desktop.until(&session, "state", "ended")["denied"], 1);
        let record = desktop.world.decision(order);
        assert_eq!([&record["decision"], &record["verdict"], &record["decided_by"]], ["deny", "ask", "nobody"]);
        eventually("the question is withdrawn", || desktop.json(&["approvals"]).is_empty());
    }
}
