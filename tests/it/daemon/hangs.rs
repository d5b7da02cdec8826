//! A daemon that is stopped holds up no signal, time limit or caller, and gets each record once when it continues.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Caller, Desktop, id};
use crate::terminal::Screen;
use crate::world::{Background, Run, bash, eventually};

/// Far more than a loaded machine needs, and less than a D-Bus client's usual wait.
const SOON: Duration = Duration::from_secs(20);

impl Desktop {
    fn signal_daemon(&self, signal: &str) {
        self.world.host(&format!("kill -{signal} {}", self.daemon.as_ref().unwrap().child.id())).ok();
    }

    /// Starts an attached script, and returns its caller and its row.
    fn attach(&self, policy: &str, script: &str) -> (Background, Value) {
        let script = format!("echo up; {script}");
        let mut caller = self.corral(&["run", "-p", policy, "--", "bash", "-c", &script]).background();
        assert_eq!(caller.line(), "up");
        (caller, self.json(&["ps", "--all"]).pop().unwrap())
    }

    /// Waits for the session's end, and returns the kinds of its events.
    fn trail(&self, row: &Value, status: i32) -> Vec<Value> {
        assert_eq!(self.until(id(row), "state", "ended")["exit_status"], status);
        self.records(id(row)).iter().map(|record| record["event"].clone()).collect()
    }
}

fn status_soon(caller: &mut Background, since: Instant) -> i32 {
    eventually("the caller has returned", || caller.child.try_wait().unwrap().is_some());
    assert!(since.elapsed() < SOON, "{:?}", since.elapsed());
    assert_eq!(caller.line(), "");
    caller.child.wait().unwrap().code().unwrap()
}

#[test]
fn a_signal_a_time_limit_and_a_plain_end_each_free_the_caller() {
    let desktop = Desktop::new();
    let (mut signalled, first) = desktop.attach("workstation", "exec sleep 600");
    let script = "read -r _; for n in 1 2 3; do curl -s http://host$n.invalid >/dev/null; done; exit 7";
    let (mut ending, second) = desktop.attach("strict", script);
    let (mut timed, third) = desktop.attach(&desktop.world.policy("limits.wall_time = '5s'"), "exec sleep 600");
    desktop.signal_daemon("STOP");
    let since = Instant::now();
    ending.send("");
    desktop.world.host(&format!("sleep 1; kill -TERM {}", signalled.child.id())).ok();
    assert_eq!([&mut signalled, &mut timed, &mut ending].map(|caller| status_soon(caller, since)), [143, 124, 7]);

    desktop.signal_daemon("CONT");
    assert_eq!(desktop.trail(&first, 143), ["session_start", "session_end"]);
    assert_eq!(desktop.trail(&second, 7), ["session_start", "network", "network", "network", "session_end"]);
    assert_eq!(desktop.trail(&third, 124), ["session_start", "notice", "session_end"]);
    desktop.corral(&["audit", "verify"]).run().ok();
}

#[test]
fn ctrl_c_gives_the_shell_back() {
    let desktop = Desktop::new();
    let screen = Screen::new(&desktop.world);
    screen.enter(&format!("export XDG_RUNTIME_DIR={}", desktop.runtime_dir.display()));
    screen.enter("corral run -- sh -c 'echo runs$?; exec sleep 600'");
    screen.shows("runs0");
    desktop.signal_daemon("STOP");
    let since = Instant::now();
    screen.press("C-c");
    screen.shows("when the daemon is back\nouter>");
    assert!(since.elapsed() < SOON);
}

#[test]
fn a_launch_does_not_wait_for_it() {
    let desktop = Desktop::new();
    desktop.signal_daemon("STOP");
    let since = Instant::now();
    let ran = desktop.corral(&["run", "echo", "ran"]).run().ok();
    assert!(since.elapsed() < SOON && ran.stdout == "ran\n" && ran.stderr.contains("stopped or stuck"), "{ran:?}");
}

#[test]
fn a_session_whose_start_cannot_be_recorded_fails_and_runs_nothing() {
    let desktop = Desktop::new();
    let model = desktop.world.model(json!(["unheard"]));
    let mut caller = desktop.corral(&["claude", "--", "-p"]).envs(model.env()).background();
    eventually("it waits for its prompt", || desktop.json(&["ps"]).len() == 1);
    // This returns once the supervisor has its assignment.
    desktop.json(&["reload"]);
    desktop.signal_daemon("STOP");
    caller.send("MAIN");
    drop(caller.child.stdin.take());
    assert_eq!(status_soon(&mut caller, Instant::now()), 125);
    desktop.signal_daemon("CONT");
    eventually("it is no longer listed", || desktop.json(&["ps", "--all"]).is_empty());
    assert!(model.requests().is_empty());
}

#[test]
fn a_call_that_was_refused_meanwhile_is_never_logged_as_allowed() {
    let desktop = Desktop::new();
    let wait = bash("before", "touch waits; until [ -e go ]; do sleep 0.02; done");
    let model = desktop.world.model(json!([wait, bash("during", "touch during"), "one", bash("after", "touch after")]));
    let policy = desktop.world.policy("permissions.allow = ['Bash']");
    let session = desktop.agent(&policy, &model, &[&["keepOpen", "b", "true"]]);
    eventually("the first call runs", || desktop.world.read("waits").is_some());
    desktop.signal_daemon("STOP");
    desktop.world.write("go", "");
    eventually("the model hears of the second call", || model.heard().contains(r#""tool_use_id":"during""#));
    assert!(model.told("during").contains("stopped or stuck"), "{}", model.told("during"));

    desktop.signal_daemon("CONT");
    desktop.until(&session, "result", "success");
    desktop.corral(&["send", &session, "go on"]).run().ok();
    eventually("the third call runs", || desktop.world.read("after").is_some());
    let decisions = desktop.world.events("decision");
    let decisions: Vec<_> = decisions.iter().map(|record| json!([record["tool_use_id"], record["decision"]])).collect();
    assert_eq!(json!(decisions), json!([["before", "allow"], ["during", "deny"], ["after", "allow"]]));
}

#[test]
fn a_connection_whose_record_was_on_its_way_is_logged_once_as_refused() {
    let desktop = Desktop::new();
    let server = desktop.world.model(json!([]));
    let policy = desktop.world.policy(&format!("network.allowed_domains = [{:?}]", &server.url["http://".len()..]));
    let fetch = "while read -r _; do curl -s --noproxy '' -o /dev/null -w '%{http_code}\\n'";
    let (mut caller, row) = desktop.attach(&policy, &format!("{fetch} {}; done", server.url));
    // Twice, because the daemon may be stopped on the periodic sync instead.
    for round in 1..=2 {
        desktop.signal_daemon("STOP");
        caller.send("");
        assert_eq!(caller.line(), "502");
        desktop.signal_daemon("CONT");
        eventually("the daemon has caught up", || desktop.row(id(&row))["denied"] == round);
    }
    assert_eq!(caller.child.wait().unwrap().code(), Some(0));
    desktop.until(id(&row), "state", "ended");
    let decisions: Vec<_> = desktop.world.events("network").iter().map(|record| record["decision"].clone()).collect();
    assert!(decisions == ["deny", "deny"] && server.requests().is_empty(), "{decisions:?}");
}
