"""Usage: polkit_agent.py PID UID grant|hold

The password dialog of one process, run by root. It prints each action, and either grants it or never answers.
"""

import sys

from jeepney import DBusAddress, HeaderFields, new_method_call, new_method_return
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

NAME = "org.freedesktop.PolicyKit1"
POLKIT = DBusAddress("/org/freedesktop/PolicyKit1/Authority", NAME, f"{NAME}.Authority")


def main() -> None:
    pid, uid, manner = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    bus = open_dbus_connection("SYSTEM")

    def call(*method) -> None:
        unwrap_msg(bus.send_and_get_reply(new_method_call(POLKIT, *method)))

    with open(f"/proc/{pid}/stat") as stat:
        started = int(stat.read().rsplit(")")[-1].split()[19])
    subject = ("unix-process", {"pid": ("u", pid), "start-time": ("t", started), "uid": ("i", uid)})
    call("RegisterAuthenticationAgent", "(sa{sv})ss", (subject, "C", "/agent"))
    print("ready", flush=True)
    while True:
        message = bus.receive()
        if message.header.fields.get(HeaderFields.member) == "BeginAuthentication":
            action, _, _, _, cookie, identities = message.body
            print(action, flush=True)
            if manner == "grant":
                call("AuthenticationAgentResponse2", "us(sa{sv})", (0, cookie, identities[0]))
                bus.send(new_method_return(message))


if __name__ == "__main__":
    main()
