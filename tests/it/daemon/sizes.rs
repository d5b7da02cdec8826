//! Calls as large as the bus carries, to a daemon that has 256 MiB.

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
    let daemon = desktop.daemon.as_ref().unwrap().child.id();
    desktop.world.host(&format!("prlimit --pid {daemon} --data={}", 256 << 20)).ok();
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
