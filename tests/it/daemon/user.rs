//! `corrald --user`: the interface, attached and detached sessions, reloads and restarts.

use serde_json::json;

use super::{Caller, Desktop, NAME, PATH, id, launched};
use crate::world::{Run, World, bash, eventually};

#[test]
fn busctl_launches_lists_and_stops_a_confined_program() {
    let desktop = Desktop::new();
    let secret = desktop.world.write(desktop.world.home.join("secret"), "hidden");
    let script = format!("cat {}; echo $WORD; touch made; sleep 600", secret.display());
    let launch = ["Launch", "ssasa{sv}", "", desktop.workspace(), "3", "sh", "-c", &script];
    let id = launched(desktop.host(&[&launch[..], &["0"]].concat()));
    eventually("it has run", || desktop.world.read("made").is_some());

    let listed = desktop.host(&["ListSessions"]).ok().json_lines().remove(0);
    assert_eq!(listed["data"][0][0]["id"]["data"], id);
    assert!(desktop.corral(&["ps"]).run().ok().stdout.contains(&format!("{}  tester  running", &id[..8])));
    assert!(desktop.corral(&["logs", &id[..6]]).run().ok().stdout.contains("No such file"));
    desktop.session("call", &id, &["Send", "s", "hello"]).fails("only an agent");

    desktop.session("call", &id, &["Stop"]).ok();
    desktop.until(&id, "state", "ended");
    assert_eq!(desktop.session("get-property", &id, &["ExitStatus"]).ok().json_lines()[0]["data"], 143);
    assert_eq!(desktop.json(&["ps"]).len(), 0);
    desktop.session("call", &id, &["Stop"]).fails("is not running");
}

#[test]
fn a_bad_launch_names_its_cause_and_leaves_no_session() {
    let desktop = Desktop::new();
    let broken = desktop.world.policy("[permissions]\ndenny = []");
    let launch =
        |policy: &str, cwd: &str, rest: &[&str]| desktop.host(&[&["Launch", "ssasa{sv}", policy, cwd], rest].concat());
    launch(&broken, desktop.workspace(), &["1", "true", "0"]).fails("policy.toml:2");
    launch("", "relative", &["1", "true", "0"]).fails("absolute");
    launch("", "/no/such", &["1", "true", "0"]).fails("cannot enter the directory /no/such");
    launch("", desktop.workspace(), &["0", "0"]).fails("argv is empty");
    launch("", desktop.workspace(), &["1", "true", "1", "colour", "s", "red"]).fails("`colour` is not an option");
    launch("", desktop.workspace(), &["1", "true", "1", "env", "s", "A"]).fails("wrong type");
    assert_eq!(desktop.corral(&["run", "-p", &broken, "true"]).run().fails("policy.toml:2").status, 125);
    eventually("none is listed", || desktop.json(&["ps", "--all"]).is_empty());
    desktop.corral(&["stop", "abc"]).run().fails("you have no session abc");
    desktop.command("corrald").arg("--user").run().fails("another corrald");
}

#[test]
fn an_attached_session_behaves_as_an_embedded_one() {
    let desktop = Desktop::new();
    let script =
        "umask 027; echo in | corral run -p <(echo \"env.set.X = 'piped'\") -- sh -c 'cat; echo $X >&2; umask; exit 7'";
    let ran = desktop.command("bash").args(["-c", script]).run();
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (7, "in\n0027\n", "piped\n"));
    assert_eq!(desktop.json(&["ps", "--all"])[0]["exit_status"], 7);

    let on_terminal =
        desktop.command("script").args(["-qec", "corral run -- sh -c 'test -t 0 && tty'", "/dev/null"]).run();
    assert!(on_terminal.ok().stdout.contains("/dev/pts/"));

    for (signal, status) in [("USR1", 9), ("KILL", 137)] {
        let mut caller =
            desktop.corral(&["run", "--", "bash", "-c", "trap 'exit 9' USR1; echo up; sleep 600 & wait"]).background();
        assert_eq!(caller.line(), "up");
        let session = desktop.json(&["ps"]).remove(0);
        desktop.world.host(&format!("kill -{signal} {}", caller.child.id())).ok();
        assert_eq!(caller.child.wait().unwrap().code().unwrap_or(137), status);
        assert_eq!(desktop.until(id(&session), "state", "ended")["exit_status"], status);
    }
}

#[test]
fn a_dead_user_daemon_is_announced_and_no_daemon_is_not() {
    let mut desktop = Desktop::new();
    desktop.daemon = None;
    assert!(desktop.corral(&["run", "true"]).run().ok().stderr.contains("running without your daemon"));
    desktop.corral(&["ps"]).run().fails("corrald --user");

    let world = World::new();
    assert_eq!(world.corral(&["run", "true"]).run().ok().stderr, "");
    world.corral(&["run", "--detach", "true"]).run().fails("needs a daemon");
    world.admin("mkdir /run/corral && touch /run/corral/daemon");
    assert_eq!(world.corral(&["run", "touch", "ran"]).run().fails("does not answer").status, 125);
    assert_eq!(world.read("ran"), None);
}

#[test]
fn a_paused_session_stands_still() {
    let desktop = Desktop::new();
    let id = desktop.detach("workstation", "touch up; until [ -e go ]; do sleep 0.01; done; touch went");
    eventually("it is up", || desktop.world.read("up").is_some());
    assert_eq!(desktop.json(&["pause", &id])[0]["state"], "paused");
    // A second session gives the first the time in which it would have gone on.
    desktop.corral(&["run", "sleep", "0.1"]).run().ok();
    desktop.corral(&["run", "--", "sh", "-c", "touch go; sleep 0.3"]).run().ok();
    assert_eq!(desktop.world.read("went"), None);
    desktop.corral(&["resume", &id]).run().ok();
    assert_eq!(desktop.until(&id, "state", "ended")["exit_status"], 0);
}

#[test]
fn a_real_agent_is_launched_decided_steered_and_recorded() {
    let desktop = Desktop::new();
    let model =
        desktop.world.model(json!([bash("yes", "touch allowed"), bash("no", "touch denied"), "first", "second"]));
    let policy = desktop.world.policy("[permissions]\nallow = ['Bash(touch *)']\ndeny = ['Bash(touch denied)']");
    let mut monitor =
        desktop.command("stdbuf").args(["-oL", "busctl", "--user", "--json=short", "monitor"]).background();
    eventually("the monitor listens", || desktop.host(&["ListPolicies"]).ok().stdout.contains("workstation"));
    let id = desktop.agent(&policy, &model, &[&["keepOpen", "b", "true"], &["maxTurns", "u", "9"]]);
    desktop.until(&id, "result", "success");
    assert!(desktop.world.read("allowed").is_some() && desktop.world.read("denied").is_none());
    assert!(model.told("no").contains("Bash(touch denied)"));
    assert_eq!(desktop.world.decision("no")["decision"], "deny");
    assert_eq!(desktop.host(&["ListDenials"]).ok().json_lines()[0]["data"][0][0]["tool_use_id"]["data"], "no");
    let signal = std::iter::repeat_with(|| monitor.line()).find(|line| line.contains(r#""member":"Denied""#)).unwrap();
    assert!(signal.contains(&id) && !signal.contains("touch"), "{signal}");
    drop(monitor);

    assert_eq!(desktop.json(&["mode", &id, "plan"])[0]["mode"], "plan");
    desktop.corral(&["mode", &id, "bypassPermissions"]).run().fails("bypass");
    desktop.corral(&["mode", &id, "--mcp", "files", "default"]).run().ok();
    desktop.session("call", &id, &["SetModel", "s", ""]).ok();
    desktop.corral(&["interrupt", &id]).run().ok();
    desktop.corral(&["send", &id, "and another thing"]).run().ok();
    eventually("it has answered", || desktop.corral(&["logs", &id]).run().stdout.contains(r#""result":"second""#));
    assert!(model.heard().contains("and another thing"));
    assert_eq!(desktop.json(&["stop", &id])[0]["state"], "ended");
}

#[test]
fn a_results_subtype_reason_cost_and_usage_reach_the_bus() {
    let desktop = Desktop::new();
    let wrong = json!({"name": "StructuredOutput", "input": {"n": "text"}});
    let model = desktop.world.model(json!(vec![wrong; 9]));
    let format = [
        "outputFormat",
        "a{sv}",
        "2",
        "type",
        "s",
        "json_schema",
        "schema",
        "a{sv}",
        "2",
        "type",
        "s",
        "object",
        "required",
        "as",
        "1",
        "absent",
    ];
    for (limit, subtype, status) in [
        (["maxTurns", "u", "1"], "error_max_turns", 3),
        (["maxBudgetUsd", "d", "0.000001"], "error_max_budget_usd", 4),
        (["maxTurns", "u", "20"], "error_max_structured_output_retries", 5),
    ] {
        let id = desktop.agent("workstation", &model, &[&format, &limit]);
        let row = desktop.until(&id, "state", "ended");
        let result = desktop.world.events("result").pop().unwrap();
        assert!(result["subtype"] == subtype && result["terminal_reason"].is_string(), "{result}");
        let names = ["Result", "TerminalReason", "CostUsd", "ExitStatus", "Usage"];
        let mut read = desktop.session("get-property", &id, &names).ok().json_lines();
        let read: Vec<_> = read.iter_mut().map(|property| property["data"].take()).collect();
        assert_eq!(read[..2], [subtype.into(), result["terminal_reason"].clone()]);
        assert!(read[2].as_f64() > Some(0.0) && read[3] == status, "{read:?}");
        assert_eq!(read[4]["output_tokens"].as_u64().unwrap(), result["usage"]["output_tokens"]);
        assert_eq!(row["terminal_reason"], result["terminal_reason"]);
    }
}

#[test]
fn a_killed_daemon_loses_no_session_and_no_record() {
    let mut desktop = Desktop::new();
    let wait = |name: &str| format!("touch at-{name}; until [ -e {name} ]; do sleep 0.02; done");
    let model = desktop.world.model(json!([
        bash("before", &wait("down")),
        bash("during", "touch during"),
        "one",
        bash("after", "touch after"),
        "two"
    ]));
    let policy = desktop.world.policy("permissions.allow = ['Bash']");
    let id = desktop.agent(&policy, &model, &[&["keepOpen", "b", "true"]]);
    let orphan = desktop.detach("workstation", "sleep 600");
    let supervisor = desktop.row(&orphan)["pid"].clone();
    eventually("the first call runs", || desktop.world.read("at-down").is_some());

    desktop.daemon = None;
    desktop.world.host(&format!("kill -KILL {supervisor}; touch down")).ok();
    eventually("the model hears of the second call", || model.heard().contains(r#""tool_use_id":"during""#));
    assert!(model.told("during").contains("record"), "{}", model.told("during"));
    desktop.start();
    desktop.until(&id, "result", "success");
    desktop.corral(&["send", &id, "go on"]).run().ok();
    eventually("the third call runs", || desktop.world.read("after").is_some());
    desktop.corral(&["stop", &id]).run().ok();

    assert_eq!(desktop.world.read("during"), None);
    assert_eq!(
        ["before", "during", "after"].map(|call| desktop.world.decision(call)["decision"].clone()),
        ["allow", "deny", "allow"]
    );
    let records = desktop.records(&id);
    assert!(records.windows(2).all(|pair| pair[1]["prev"] == pair[0]["hash"]));
    assert!(desktop.row(&orphan)["end_reason"].as_str().unwrap().contains("killed"));
    assert_eq!(desktop.records(&orphan).last().unwrap()["event"], "session_end");
}

#[test]
fn a_signal_ends_the_wait_for_a_daemon_that_is_away() {
    let mut desktop = Desktop::new();
    let start = |desktop: &Desktop| {
        let mut caller = desktop.command("bash");
        let mut caller = caller.args(["-c", "exec corral run -- sh -c 'echo up; read _; exit 7' 2>&1"]).background();
        assert_eq!(caller.line(), "up");
        (caller, desktop.json(&["ps"]).pop().unwrap())
    };
    let [(mut freed, kept), (mut failed, lost)] = [start(&desktop), start(&desktop)];
    desktop.daemon = None;
    for caller in [&mut freed, &mut failed] {
        caller.send("");
        assert!(caller.line().contains("waiting for that"));
    }
    desktop.world.host(&format!("kill -INT {}; kill -TERM {}", freed.child.id(), lost["pid"])).ok();
    assert!(freed.line().contains("when the daemon is back"));
    assert_eq!((&*freed.line(), freed.child.wait().unwrap().code()), ("", Some(7)));
    assert!(failed.line().contains("last records are lost"));
    assert_eq!(failed.child.wait().unwrap().code(), Some(125));

    desktop.start();
    assert_eq!([kept, lost].map(|row| desktop.until(id(&row), "state", "ended")["exit_status"].clone()), [7, 125]);
}

#[test]
fn the_live_interface_is_the_documented_one() {
    let desktop = Desktop::new();
    let session = format!("{PATH}/session/{}", desktop.detach("workstation", "true"));
    // Each member with its arguments and annotations, in any order.
    let members = |xml: &str, name: &str| {
        let body =
            xml.split(&format!("<interface name=\"{name}\">")).nth(1).unwrap().split("</interface>").next().unwrap();
        let body = body.lines().map(str::trim).filter(|line| !line.starts_with("<!--")).collect::<String>();
        let marked =
            ["<method", "<signal", "<property"].iter().fold(body, |body, tag| body.replace(tag, &format!("\n{tag}")));
        marked.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
    };
    let documented = include_str!("../../../docs/org.corrald.Host1.xml");
    for (path, name) in [(PATH, NAME), (&session, "org.corrald.Session1")] {
        let live =
            desktop.command("busctl").args(["--user", "--xml-interface", "introspect", NAME, path]).run().ok().stdout;
        assert_eq!(members(&live, name), members(documented, name));
    }
}

#[test]
fn check_decides_with_the_callers_files_and_a_sandboxed_caller_is_refused() {
    let desktop = Desktop::new();
    let policy = desktop.world.policy("permissions.deny = ['Bash(rm *)']");
    let check = |input: &str| desktop.host(&["Check", "ssss", &policy, desktop.workspace(), "Bash", input]);
    let decision = |input| check(input).ok().json_lines()[0]["data"][0]["decision"]["data"].clone();
    assert_eq!([decision(r#"{"command": "rm x"}"#), decision(r#"{"command": "ls"}"#)], ["deny", "allow"]);
    check("rm x").fails("JSON object");

    desktop.command("unshare").args(["--map-current-user", "corral", "ps"]).run().fails("inside a sandbox");
    let bus = desktop.runtime_dir.join("bus").display().to_string();
    let policy = desktop.world.policy(&format!("filesystem.allow_write = [{:?}]", desktop.runtime_dir));
    let reach = format!(
        "test -e {}made && echo seen; busctl --address=unix:path={bus} call {NAME} {PATH} {NAME} ListSessions",
        desktop.runtime_dir.display()
    );
    assert_eq!(
        desktop.corral(&["run", "-p", &policy, "--", "sh", "-c", &reach]).run().fails("Failed to connect").stdout,
        "seen\n"
    );
}

#[test]
fn a_reload_closes_a_host_to_a_running_session() {
    let desktop = Desktop::new();
    let server = desktop.world.model(json!([]));
    let policy = desktop.world.policy(&format!("network.allowed_domains = [{:?}]", &server.url["http://".len()..]));
    let fetch =
        format!("while read -r _; do curl -s --noproxy '' -o /dev/null -w '%{{http_code}}\\n' {}; done", server.url);
    let mut session = desktop.corral(&["run", "-p", &policy, "--", "bash", "-c", &fetch]).background();
    session.send("");
    assert!(!["403", "000", ""].contains(&&*session.line()) && server.requests().len() == 1);
    desktop.world.policy("");
    assert_eq!(desktop.json(&["reload"]), [json!({"need_restart": []})]);
    session.send("");
    assert_eq!((&*session.line(), server.requests().len()), ("403", 1));
}

#[test]
fn a_reload_closes_an_open_connection_to_a_host_that_it_denies() {
    let desktop = Desktop::new();
    let serve = "import socket
server = socket.create_server(('127.0.0.1', 7000))
print('ready', flush=True)
client = server.accept()[0]
while line := client.recv(99): client.send(line)";
    let mut server = desktop.command("/usr/bin/python3").args(["-c", serve]).background();
    assert_eq!(server.line(), "ready");
    let policy = desktop.world.policy("network.host_ports = [7000]");
    let script = "exec 3<>/dev/tcp/127.0.0.1/7000; while read -r word; do echo $word >&3; head -1 <&3; done";
    let mut session = desktop.corral(&["run", "-p", &policy, "--", "bash", "-c", script]).background();
    for text in ["network.host_ports = [7000]\npermissions.deny = ['Bash']", ""] {
        session.send("open");
        assert_eq!(session.line(), "open");
        desktop.world.policy(text);
        desktop.json(&["reload"]);
    }
    eventually("the server's side is closed", || server.child.try_wait().unwrap().is_some());
    let record = desktop.world.events("network").pop().unwrap();
    assert!(record["decision"] == "deny" && record["reason"].as_str().unwrap().contains("was closed"), "{record}");
}
