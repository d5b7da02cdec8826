//! Callers who wait for polkit, or whom it asks for an administrator's password.

use super::machine::Machine;
use super::{Caller, PATH};
use crate::world::{Background, Run};

/// Runs a command as bob, with a password dialog. Returns both.
fn with_dialog(machine: &Machine, manner: &str, argv: &[&str]) -> (Background, Background) {
    let start = ["-c", "echo $$; read -r _; exec \"$@\" 2>&1", "bash"];
    let mut caller = machine.user("bob").command("bash").args(start).args(argv).background();
    let agent = ["/run/test/project/tests/support/polkit_agent.py", &caller.line(), "4252", manner];
    let mut dialog = machine.user("root").command("/usr/bin/python3").args(agent).background();
    assert_eq!(dialog.line(), "ready");
    caller.send("");
    (caller, dialog)
}

#[test]
fn an_administrator_stops_an_unlisted_session_with_a_password() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let [alice, bob] = ["alice", "bob"].map(|name| machine.user(name));
    let session = alice.detach("workstation", "sleep 600");
    bob.corral(&["stop", &session[..8]]).run().fails("whole id");
    bob.corral(&["stop", &session]).run().fails("org.corrald.manage-sessions");
    bob.corral(&["stop", "0123456789abcdef"]).run().fails("there is no session");

    let (mut caller, mut dialog) = with_dialog(&machine, "grant", &["corral", "stop", &session]);
    assert_eq!(caller.line(), "");
    assert!(caller.child.wait().unwrap().success());
    assert_eq!(dialog.line(), "org.corrald.manage-sessions");
    assert_eq!(alice.row(&session)["exit_status"], 143);
}

#[test]
fn unanswered_password_prompts_hold_up_nobody_else() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let alice = machine.user("alice");
    let session = alice.detach("workstation", "sleep 600");
    let program = "import signal, sys
from jeepney import *
from jeepney.io.blocking import open_dbus_connection
signal.alarm(100)
bus, session = open_dbus_connection('SYSTEM'), DBusAddress(sys.argv[1], 'org.corrald.Host1', 'org.corrald.Session1')
def errors(messages, count):
    for message in messages:
        message.header.flags |= MessageFlag.allow_interactive_authorization
        bus.send(message)
    names = (message.header.fields.get(HeaderFields.error_name) for message in iter(bus.receive, None))
    print(*{name for _, name in zip(range(count), filter(None, names))}, flush=True)
errors([Properties(session).get('State')], 1)
errors([new_method_call(session, 'Stop') for _ in range(10)], 8)
input()";
    let argv = ["/usr/bin/python3", "-c", program, &format!("{PATH}/session/{session}")];
    let (mut caller, mut dialog) = with_dialog(&machine, "hold", &argv);
    assert_eq!(caller.line(), "org.freedesktop.DBus.Error.AccessDenied");
    assert_eq!(caller.line(), "org.corrald.Error.QuotaExceeded");
    assert_eq!([dialog.line(), dialog.line()], ["org.corrald.manage-sessions"; 2]);
    alice.corral(&["run", "true"]).run().ok();
    assert_eq!(alice.row(&session)["state"], "running");
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn a_launch_outlasts_a_stall_of_polkitd() {
    let Some(machine) = Machine::boot(&[]) else { return };
    let stall = "pid=$(cat /run/polkitd.pid); kill -STOP $pid; echo stopped; sleep 16; kill -CONT $pid";
    let mut staller = machine.user("root").command("bash").args(["-ec", stall]).background();
    assert_eq!(staller.line(), "stopped");
    assert_eq!(machine.user("alice").corral(&["run", "echo", "ran"]).run().ok().stdout, "ran\n");
}
