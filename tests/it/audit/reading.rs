//! What the model and the person are told, and `list`, `export` and `report`.

use serde_json::{Value, json};

use super::{HOSTILE, TOKEN, audit, ids, session};
use crate::world::{Model, Ran, Run, World};

/// One session serves every reader, as starting the agent takes longer than all of them.
#[test]
fn a_session_is_explained_listed_exported_and_reported() {
    let world = World::new();
    let (model, ran) = session(&world);
    let in_ci = format!("export GITHUB_ACTIONS=true GITHUB_JOB=test CORRAL_POLICY={}", world.policy(""));
    crate::setup::confined(&world, &in_ci, "curl -s http://other.test/ || true").ok();
    told(&world, &model, &ran);
    listed(&world);
    exported(&world, &ran);
    reported(&world);
}

fn told(world: &World, model: &Model, ran: &Ran) {
    let network = model.told("fetch");
    let file = model.told("install");
    assert!(network.contains("corral: files.test:443 is not in network.allowed_domains"), "{network}");
    assert!(!network.contains("inferred") && !model.told("secret").contains("corral:"), "{network}");
    for text in [&file, &ran.stderr] {
        assert!(text.contains("inferred from the error output: The sandbox cannot write `/usr/local/tool`"), "{text}");
    }
    for part in ["4 denials", "Deploys go through CI. (", "policy.toml:5)", "files.test:443", "\\u{202e}"] {
        assert!(ran.stderr.contains(part), "{part}: {}", ran.stderr);
    }
    assert_eq!(world.events("network")[0]["tool_use_id"], "fetch");
    assert_eq!(world.decision("secret")["tool_input"]["command"], "echo [REDACTED]");
    assert!(world.decision("write")["cut"]["tool_input"].is_string());
    world.host(&format!("! grep -r {TOKEN} ~/.local/state/corral/audit")).ok();
}

fn listed(world: &World) {
    let uid = world.uid.to_string();
    let second = world.events("session_start").remove(1);
    let [id, time, user] = ["session", "time", "user"].map(|name| second[name].as_str().unwrap());
    let cases: [(&[&str], &[&str]); 10] = [
        (&["--denied"], &["env", "deploy", "files.test", "build", "other.test"]),
        (&["--tool", "Rea*"], &["link", "env"]),
        (&["--tool", "Read", "--decision", "allow"], &["link"]),
        (&["--rule", "terraform"], &["deploy"]),
        (&["--session", &id[..6], "--user", &uid], &["other.test"]),
        (&["--since", time, "--user", user], &["other.test"]),
        (&["--until", time, "--since", "1h", "--rule", "network"], &["files.test"]),
        (&["--until", "2020-01-01"], &[]),
        (&["--until", "7d"], &[]),
        (&["--user", "somebody-else"], &[]),
    ];
    for (filter, expected) in cases {
        assert_eq!(
            ids(&audit(world, &[&["list", "--json"], filter].concat()).ok().json_lines()),
            expected,
            "{filter:?}"
        );
    }
    audit(world, &["list", "--since", "lately"]).fails("2h or 7d");
    let table = audit(world, &["list"]).ok().stdout;
    assert!(table.contains("Bash(terraform *)") && !table.contains('\u{202e}'), "{table}");
}

fn exported(world: &World, ran: &Ran) {
    let export = |format| audit(world, &["export", "--format", format]).ok().stdout;
    let stored = world.host("cat ~/.local/state/corral/audit/*.jsonl").ok().stdout;
    assert!(export("jsonl").len() == stored.len() && export("jsonl").lines().all(|line| stored.contains(line)));
    let denials: Value = serde_json::from_str(&export("permission-denials")).unwrap();
    let from_sdk = ran.json_lines()[0]["permission_denials"].clone();
    assert!(
        denials.as_array().unwrap().iter().all(|denial| from_sdk.as_array().unwrap().contains(denial)),
        "{from_sdk}"
    );
    assert_eq!(ids(denials.as_array().unwrap()), ["env", "deploy", "build"]);

    let python = |program: &str, input: String| {
        let mut python = world.command("/usr/bin/python3");
        python
            .env("PYTHONPATH", format!("{0}/python:{0}/schemas", world.project("target/agent").display()))
            .args(["-c", program])
            .run_with(input)
            .ok()
    };
    let rows = python("import csv, json, sys; print(json.dumps(list(csv.DictReader(sys.stdin))))", export("csv"));
    let rows = rows.json_lines()[0].as_array().unwrap().clone();
    let deploy = rows.iter().find(|row| row["tool_use_id"] == "deploy").unwrap();
    assert!(
        rows.len() == stored.lines().count() && deploy["what"].as_str().unwrap().ends_with("é ;'=1+1'"),
        "{deploy}"
    );

    let validate = "
import json, socket, sys, jsonschema
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
ocsf, validators = OcsfJsonSchemaEmbedded(get_ocsf_schema(version='1.4.0')), {}
for event in map(json.loads, sys.stdin):
    name = ocsf.lookup_class_name_from_uid(event['class_uid'])
    if name not in validators:
        validators[name] = jsonschema.Draft202012Validator(ocsf.get_class_schema(name, event['metadata']['profiles']))
    validators[name].validate(event)
    assert event['device']['hostname'] == socket.gethostname()
    record = event['unmapped']
    assert (event['status_id'] == 2) == ('category' in record or record.get('ended') == 'error' or record.get('status', 0) > 0), record
    if event['severity_id'] == 3:
        print(name)";
    let refused = python(validate, export("ocsf")).stdout;
    assert_eq!((refused.matches("api_activity").count(), refused.matches("network_activity").count()), (3, 2));
}

/// What a browser makes of `report.html` under these filters.
fn rendered(world: &World, filters: &str) -> String {
    let mut browser = world.command("/usr/bin/timeout");
    browser.args(["120", "chromium", "--headless", "--disable-gpu", "--enable-logging=stderr", "--dump-dom"]);
    let ran = browser.arg(format!("file://{}/report.html#{filters}", world.workspace.display())).run().ok();
    // The browser's own pages log there too.
    let complaint = ran.stderr.lines().find(|line| line.contains(":CONSOLE") && !line.contains("source: chrome"));
    assert_eq!(complaint, None);
    assert!(!ran.stdout.contains("<img"));
    ran.stdout.split_once("<script id").unwrap().0.to_owned()
}

fn reported(world: &World) {
    audit(world, &["report", "--output", "report.html"]).ok();
    let shown = |filters: &str| rendered(world, filters);
    let all = shown("");
    for part in [
        "<b>5</b>Denials",
        "<b>2</b>Sessions",
        "<span>network.allowed_domains</span><b>2</b>",
        "Each bar",
        "<span>rule</span><b>2</b>",
    ] {
        assert!(all.contains(part), "{part}: {all}");
    }
    let some = shown("tool=Bash&decision=deny&search=TERRA");
    let as_text = HOSTILE.replace('<', "&lt;").replace('>', "&gt;").replace('\u{202e}', "\\u{202e}");
    assert!(some.contains("<b>1</b>Denials") && some.contains(&as_text) && !some.contains("make all"), "{some}");
}

#[test]
fn the_report_has_a_bar_for_each_days_denials_and_the_latest_sessions_timeline() {
    let world = World::new();
    let request = |host: &str, decision: &str| json!({"event": "network", "host": host, "port": 443, "decision": decision, "decided_by": "policy", "reason": "Why."});
    let start = json!({"event": "session_start", "user": "tester", "workspace": "/w"});
    let latest = vec![request("first.test", "allow"), request("second.test", "deny"), request("third.test", "allow")];
    for (session, day, events) in [
        ("aa", "01", vec![request("a.test", "deny"); 2]),
        ("bb", "03", vec![request("b.test", "deny"); 4]),
        ("cc", "30", latest),
    ] {
        let mut stored = String::new();
        for (seq, event) in [start.clone()].into_iter().chain(events).enumerate() {
            let time = format!("2026-01-{day}T12:00:0{seq}.000000Z");
            let mut record = json!({"v": 1, "session": session, "uid": 7, "seq": seq, "time": time});
            record.as_object_mut().unwrap().extend(event.as_object().unwrap().clone());
            stored += &format!("{record}\n");
        }
        world.write(format!("trail/{session}.jsonl"), stored);
    }
    audit(&world, &["report", "--dir", "trail", "--output", "report.html"]).ok();
    let page = rendered(&world, "");
    let found = |pattern: &str| -> Vec<String> {
        let pattern = regex_lite::Regex::new(pattern).unwrap();
        pattern
            .captures_iter(&page)
            .map(|parts| parts.iter().skip(1).flatten().map(|it| it.as_str()).collect::<Vec<_>>().join(" "))
            .collect()
    };
    let bars = found(r#"<div title="2026-01-(\d+) 00:00:00: (\d+)" style="height: (\d+)%"#);
    let raised: Vec<_> = bars.iter().filter(|bar| !bar.ends_with(" 0 0")).collect();
    assert!(bars.len() == 30 && raised == ["01 2 50", "03 4 100", "30 1 25"], "{bars:?}");
    assert_eq!(found(r"<summary><code>(\w+)</code>.*?(\d+) denied"), ["cc 1", "bb 4", "aa 2"]);
    let timeline = found(r#"2026-01-30 12:00:0(\d)</td><td class="(\w+)">\w+</td><td><code>([\w.]+)"#);
    assert_eq!(timeline, ["1 allow first.test", "2 deny second.test", "3 allow third.test"]);
}

#[test]
fn a_follower_sees_sessions_that_start_later() {
    let world = World::new();
    let mut follower = world.corral(&["audit", "list", "--follow", "--denied", "--json"]).background();
    for host in ["first.test", "second.test"] {
        world.confined("ci", &format!("curl -s http://{host}/")).ok();
        assert_eq!(serde_json::from_str::<Value>(&follower.line()).unwrap()["host"], json!(host));
    }
}

#[test]
fn a_later_versions_events_fields_and_values_are_listed_and_exported_whole() {
    let world = World::new();
    let events = [
        json!({"event": "session_start", "user": "ann", "workspace": "/w", "home": "/h", "added": true}),
        json!({"event": "device", "decision": "deny", "decided_by": "broker", "reason": "Protected.", "node": "/w/a"}),
        json!({"event": "network", "host": "a.test", "port": 80, "decision": "defer", "decided_by": "policy", "reason": ""}),
        json!({"event": "notice", "kind": "weather", "message": "Rain."}),
    ];
    let mut stored = String::new();
    for (seq, event) in events.iter().enumerate() {
        let mut record = json!({"v": 1, "session": "aa", "uid": 7, "seq": seq, "time": "2026-01-01T00:00:00.000000Z"});
        record.as_object_mut().unwrap().extend(event.as_object().unwrap().clone());
        stored += &format!("{record}\n");
    }
    world.write("later/aa.jsonl", &stored);
    let read = |arguments: &[&str]| audit(&world, &[arguments, &["--dir", "later", "--user", "ann"]].concat()).ok();

    assert_eq!(read(&["export"]).stdout, stored);
    let ocsf = read(&["export", "--format", "ocsf"]).json_lines();
    assert_eq!(ocsf.iter().map(|event| format!("{}\n", event["unmapped"])).collect::<String>(), stored);
    assert_eq!(ocsf[1]["status_id"], 2);
    assert_eq!(ocsf[2]["dst_endpoint"]["port"], 80);
    let csv = read(&["export", "--format", "csv"]).stdout;
    assert!(csv.contains(r#""device","deny","device""#) && csv.contains(r#""broker","","Protected.""#), "{csv}");
    let table = read(&["list", "--all"]).stdout;
    for part in ["Protected.", "defer     a.test:80", "weather", "Rain."] {
        assert!(table.contains(part), "{part}: {table}");
    }
    let replayed = read(&["replay", "--policy", "ci"]).stdout;
    assert!(replayed.contains("defer -> undecidable") && replayed.contains("2 cannot be decided"), "{replayed}");
}
