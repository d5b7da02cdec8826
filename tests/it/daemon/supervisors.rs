//! What the daemon takes from a supervisor, with a scripted one that it finds in its state directory.

use serde_json::{Value, json};

use super::{Caller, Desktop};
use crate::world::{Background, Run, eventually};

const ID: &str = "00000000000000aa";

/// A running `tests/support/supervisor.py`.
struct Supervisor(Background);

impl Supervisor {
    fn start(desktop: &mut Desktop) -> Self {
        let world = &desktop.world;
        let socket = desktop.runtime_dir.join("corral/daemon");
        let mut command = desktop.command("/usr/bin/python3");
        command.arg(world.project("tests/support/supervisor.py")).arg(socket).args([ID, "token"]);
        let mut supervisor = Self(command.background());
        let entry = json!({
            "v": 1, "id": ID, "uid": world.uid, "user": "tester", "started": "2026-01-01T00:00:00Z", "token": "token",
            "pid": supervisor.eval("os.getpid()"), "birth": supervisor.eval("birth()"), "may_use_model": true,
        });
        world.write(world.home.join(format!(".local/state/corral/sessions/{ID}.json")), entry.to_string());
        desktop.daemon = None;
        desktop.start();
        desktop.cap_memory();
        assert_eq!(supervisor.eval("connect(), event('session_start')"), json!([{"Ok": 0}, {"Ok": 1}]));
        supervisor
    }

    fn eval(&mut self, expression: &str) -> Value {
        self.0.send(expression);
        serde_json::from_str(&self.0.line()).unwrap()
    }

    #[track_caller]
    fn is_refused(&mut self, expression: &str, cause: &str) {
        let receipt = self.eval(expression);
        assert!(receipt["Err"].as_str().is_some_and(|error| error.contains(cause)), "{receipt}");
    }
}

#[test]
fn a_supervisor_has_one_connection_and_none_after_its_end() {
    let mut desktop = Desktop::new();
    let mut supervisor = Supervisor::start(&mut desktop);
    assert_eq!(supervisor.eval("connect(), call('Sync', 0), call('Sync', 1)"), json!([{"Ok": 1}, "closed", {"Ok": 1}]));
    // It is no report at all, so only its size can have been looked at.
    supervisor.is_refused("call('x' * (3 << 20))", "past the limit");

    assert_eq!(supervisor.eval("ask(1)"), json!({"Ok": 1}));
    assert_eq!(desktop.json(&["approvals"]).len(), 1);
    assert_eq!(supervisor.eval("event('session_end', status=0)"), json!({"Ok": 2}));
    for report in ["ask(1)", "call('OpenModel')", "event('notice')"] {
        supervisor.is_refused(report, "has ended");
    }
    eventually("the connection is closed", || supervisor.eval("call('Sync')") == "closed");
    assert!(supervisor.eval("connect()")["Ok"].is_null());
    assert!(desktop.json(&["approvals"]).is_empty());
    assert_eq!(desktop.row(ID)["exit_status"], 0);
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn a_listing_of_long_questions_fits_the_system_bus() {
    let mut desktop = Desktop::new();
    desktop.world.write(desktop.world.home.join(".config/corral/daemon.toml"), "max_approvals = 200");
    let mut supervisor = Supervisor::start(&mut desktop);
    let mut watcher = desktop.command("/usr/bin/python3");
    let watch = "from jeepney import *
from jeepney.io.blocking import open_dbus_connection
import os
bus = open_dbus_connection('unix:path=%s/bus' % os.environ['XDG_RUNTIME_DIR'])
host = DBusAddress('/org/corrald/Host1', 'org.corrald.Host1', 'org.corrald.Host1')
call = lambda method: bus.send_and_get_reply(new_method_call(host, method))
print(call('Watch').header.message_type.name, flush=True)
input()
for _ in range(12):
    bus.send(new_method_call(host, 'ListApprovals'))
reply = call('ListApprovals')
print([len(reply.body[0]), reply.header.body_length])";
    let mut watcher = watcher.args(["-c", watch]).background();
    assert_eq!(watcher.line(), "method_return");
    assert_eq!(supervisor.eval("sum('Ok' in ask(250_000) for _ in range(140))"), 140);
    watcher.send("");
    let [rows, bytes]: [usize; 2] = serde_json::from_str(&watcher.line()).unwrap();
    assert!(rows == 100 && bytes <= 24 << 20, "{rows} rows of {bytes} bytes");
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn no_report_fills_the_daemons_memory() {
    let mut desktop = Desktop::new();
    let mut supervisor = Supervisor::start(&mut desktop);
    // With nobody watching, the first questions would lapse while a slow machine still asks the last.
    let mut watcher = desktop.corral(&["watch", "--json"]).background();
    assert!(watcher.line().contains(ID));
    assert_eq!(supervisor.eval("event('notice', more=[[0]] * 70_000)"), json!({"Ok": 2}));
    supervisor.is_refused("event('notice', more=[[0]] * 400_000)", "more than 150000 values");
    supervisor.is_refused("ask(256 << 10)", "too long to be shown");
    let crowded = "ask(0, tool_input=[[0]] * 60_000)";
    assert_eq!(supervisor.eval(&format!("sum('Ok' in {crowded} for _ in range(64))")), 64);
    supervisor.is_refused("ask(1)", "max_approvals");
    assert_eq!(desktop.json(&["approvals"]).len(), 64);
}

#[test]
fn model_requests_are_few_and_the_daemon_holds_few_bytes_of_them() {
    let mut desktop = Desktop::new();
    desktop.world.write(desktop.world.root.join("credentials/corral.model-key"), "dummy");
    desktop.world.write(desktop.world.home.join(".config/corral/daemon.toml"), "model_url = 'http://127.0.0.1:8111'");
    let mut supervisor = Supervisor::start(&mut desktop);
    assert_eq!(supervisor.eval("sum('Ok' in call('OpenModel') for _ in range(64))"), 64);
    supervisor.is_refused("call('OpenModel')", "too many requests open");
    assert_eq!(supervisor.eval("upload(kept[-64:], 8 << 20)"), 8);
}
