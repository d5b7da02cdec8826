//! Calls as large and as many as the bus carries, to a daemon that has 256 MiB.

use super::{Caller, Desktop};
use crate::world::Run;

const PRELUDE: &str = "from jeepney import *
from jeepney.io.blocking import open_dbus_connection
import os, sys
bus = open_dbus_connection('unix:path=%s/bus' % os.environ['XDG_RUNTIME_DIR'], enable_fds=True)
name, path, properties = 'org.corrald.Host1', '/org/corrald/Host1', 'org.freedesktop.DBus.Properties'
def at(path, interface, *call):
    return new_method_call(DBusAddress(path, name, interface), *call)
";

/// Makes each kind of call with as much padding as `sys.argv[1]` bytes have room for, and prints the error.
const CALLS: &str = "for call in [
    lambda pad: at('/x' + pad, 'a.b', 'C'),
    lambda pad: at(path, properties, 'Get', 'ss', (name, pad)),
    lambda pad: at(path, properties, 'GetAll', 's', (pad,)),
    lambda pad: at(path, name, 'OpenLog', 's', (pad,)),
    lambda pad: at(path, name, 'Check', 'ssss', (pad, '/', 'Bash', '{}')),
]:
    room = int(sys.argv[1]) - len(call('').serialise(serial=1))
    reply = bus.send_and_get_reply(call('x' * (room - room % 8)), timeout=60)
    print(reply.header.fields[HeaderFields.error_name], reply.body[0][:100])";

fn capped() -> Desktop {
    let desktop = Desktop::new();
    desktop.cap_memory();
    desktop
}

fn python(desktop: &Desktop, program: &str, size: usize) -> String {
    let mut python = desktop.command("/usr/bin/python3");
    python.args(["-c", &format!("{PRELUDE}{program}"), &size.to_string()]).run().ok().stdout
}

#[test]
fn a_call_of_too_many_values_is_refused_before_they_are_built() {
    let desktop = capped();
    let launch = "streams = {name: ('h', 0) for name in ['stdin', 'stdout', 'stderr']}
options = {'x': ('ay', b'a' * int(sys.argv[1])), 'env': ('a{ss}', {'A': 'b'}), 'y': ('(bdoxg)', (True, 1, '/', -1, 's'))}
print(bus.send_and_get_reply(at(path, name, 'Launch', 'ssasa{sv}', ('', '/', ['a'], options | streams))).body[0])";
    assert!(python(&desktop, launch, 249_900).contains("`y` has a value of the wrong type"));
    for size in [250_001, 4_000_000] {
        assert!(python(&desktop, launch, size).contains("more than 250000 values"));
    }
}

#[test]
#[ignore = "scripts/test-slow runs it"]
fn no_call_makes_a_reply_that_the_bus_would_drop_the_daemon_for() {
    let desktop = capped();
    let errors = |bytes| python(&desktop, CALLS, bytes);
    let refusal = "org.corrald.Error.InvalidArgs the call is larger than 4 MiB. Pass long text in a file\n";
    for bytes in [32 << 20, (4 << 20) + 8] {
        assert_eq!(errors(bytes), refusal.repeat(5));
    }
    // The bus adds the sender's name.
    let within = errors((4 << 20) - 64);
    assert!(within.contains("UnknownObject") && !within.contains("4 MiB") && !within.contains("NoReply"), "{within}");
    desktop.host(&["ListSessions"]).ok();
}

/// Sends `sys.argv[1]` checks that wait, because their policy is a pipe. Then it says what its replies were, and whether
/// another connection is served.
const FLOOD: &str = "import collections
os.mkfifo('stalled.toml')
def flood(call, count):
    for _ in range(count):
        bus.send(call)
    bus.send(at(path, 'org.freedesktop.DBus.Peer', 'GetMachineId'), serial=1 << 30)
    replies = collections.Counter()
    while (fields := bus.receive(timeout=60).header.fields).get(HeaderFields.reply_serial) != 1 << 30:
        replies.update([fields.get(HeaderFields.error_name)] if HeaderFields.reply_serial in fields else [])
    other = open_dbus_connection('unix:path=%s/bus' % os.environ['XDG_RUNTIME_DIR'])
    print(sorted(replies), other.send_and_get_reply(at(path, name, 'ListSessions'), timeout=60).body)
check = lambda text: at(path, name, 'Check', 'ssss', ('./stalled.toml', os.getcwd(), 'X', text))
";

#[test]
#[ignore = "scripts/test-slow runs it"]
fn a_flood_of_calls_is_refused_while_others_are_served() {
    for (call, count) in [("check('{\"a\":[%s0]}' % ('[0],' * 100_000))", 1000), ("check('{}')", 20_000)] {
        let said = python(&capped(), &format!("{FLOOD}flood({call}, int(sys.argv[1]))"), count);
        assert!(said.contains("'org.corrald.Error.QuotaExceeded'") && said.ends_with("([],)\n"), "{said}");
    }
}

#[test]
fn a_call_that_wants_no_reply_gets_none_and_gives_its_room_back() {
    let unanswered = "call = at(path, name, 'OpenLog', 's', ('x' * int(sys.argv[1]),))
call.header.flags = MessageFlag.no_reply_expected
for _ in range(40):
    flood(call, 1)
call.header.flags = 0
print(bus.send_and_get_reply(call).header.fields[HeaderFields.error_name])";
    let said = python(&capped(), &format!("{FLOOD}{unanswered}"), 1 << 20);
    assert_eq!(said, "[] ([],)\n".repeat(40) + "org.corrald.Error.NotFound\n");
}

#[test]
fn a_check_of_input_past_the_bounds_on_json_is_invalid() {
    let check = r#"for inner in ['[' * 100 + ']' * 100, '[' * 200 + ']' * 200, '[%s0]' % ('0,' * int(sys.argv[1]))]:
    reply = bus.send_and_get_reply(at(path, name, 'Check', 'ssss', ('', os.getcwd(), 'X', '{"a":%s}' % inner)))
    print(reply.header.fields.get(HeaderFields.error_name) or sorted(reply.body[0]))"#;
    let said = python(&capped(), check, 1_000_001);
    assert!(
        said.starts_with("['decision', 'reason'") && said.ends_with(&"org.corrald.Error.InvalidArgs\n".repeat(2)),
        "{said}"
    );
}

#[test]
fn one_users_flood_over_many_connections_gets_no_other_users_call_refused() {
    let Some(machine) = super::machine::Machine::boot(&[]) else { return };
    let prelude = PRELUDE.replace("'unix:path=%s/bus' % os.environ['XDG_RUNTIME_DIR']", "'SYSTEM'");
    let python = |user, program: &str| {
        let mut python = machine.user(user).command("/usr/bin/python3");
        python.args(["-c", &format!("{prelude}{program}")]);
        python
    };
    // Each check waits for its policy, which is a pipe, and holds 3 MB.
    let flood = "os.mkfifo('stalled.toml')
connections = [open_dbus_connection('SYSTEM') for _ in range(20)]
for connection in connections:
    for _ in range(3):
        connection.send(at(path, name, 'Check', 'ssss', ('./stalled.toml', os.getcwd(), 'X', '{%s}' % (' ' * 10**6))))
while HeaderFields.error_name not in (fields := connections[-1].receive(timeout=60).header.fields): pass
print(fields[HeaderFields.error_name], flush=True)
sys.stdin.read()";
    let mut flooder = python("alice", flood).background();
    assert_eq!(flooder.line(), "org.corrald.Error.QuotaExceeded");
    let check = "call = at(path, name, 'Check', 'ssss', ('', os.getcwd(), 'X', '{%s}' % (' ' * 10**6)))
print(bus.send_and_get_reply(call, timeout=60).body[0]['decision'][1])";
    assert_eq!(python("bob", check).run().ok().stdout, "ask\n");
}
