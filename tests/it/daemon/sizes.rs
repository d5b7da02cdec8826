//! Calls as large as the bus carries.

use super::{Caller, Desktop};
use crate::world::Run;

/// Makes each kind of call with as much padding as `sys.argv[1]` bytes have room for, and prints the error's name and text.
const CALLS: &str = "from jeepney import *
from jeepney.io.blocking import open_dbus_connection
import os, sys
bus = open_dbus_connection('unix:path=%s/bus' % os.environ['XDG_RUNTIME_DIR'])
name, path, properties = 'org.corrald.Host1', '/org/corrald/Host1', 'org.freedesktop.DBus.Properties'
def at(path, interface, *call):
    return new_method_call(DBusAddress(path, name, interface), *call)
for call in [
    lambda pad: at('/x' + pad, 'a.b', 'C'),
    lambda pad: at(path, properties, 'Get', 'ss', (name, pad)),
    lambda pad: at(path, properties, 'GetAll', 's', (pad,)),
    lambda pad: at(path, name, 'OpenLog', 's', (pad,)),
    lambda pad: at(path, name, 'Check', 'ssss', (pad, '/', 'Bash', '{}')),
]:
    room = int(sys.argv[1]) - len(call('').serialise(serial=1))
    reply = bus.send_and_get_reply(call('x' * (room - room % 8)), timeout=60)
    print(reply.header.fields[HeaderFields.error_name], reply.body[0][:100])";

#[test]
fn no_call_makes_a_reply_that_the_bus_would_drop_the_daemon_for() {
    let desktop = Desktop::new();
    let errors = |bytes: usize| desktop.command("/usr/bin/python3").args(["-c", CALLS, &bytes.to_string()]).run().ok();
    let refusal = "org.corrald.Error.InvalidArgs the call is larger than 4 MiB. Pass long text in a file\n";
    for bytes in [32 << 20, (4 << 20) + 8] {
        assert_eq!(errors(bytes).stdout, refusal.repeat(5));
    }
    // The bus adds the sender's name.
    let within = errors((4 << 20) - 64).stdout;
    assert!(within.contains("UnknownObject") && !within.contains("4 MiB") && !within.contains("NoReply"), "{within}");
    desktop.host(&["ListSessions"]).ok();
}
