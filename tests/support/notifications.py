"""A desktop's notification service. It prints each notification, and presses the button named in its argument."""

import json
import os
import sys

from jeepney import DBusAddress, HeaderFields, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection

NAME = "org.freedesktop.Notifications"
SERVICE = DBusAddress("/org/freedesktop/Notifications", interface=NAME)


def main() -> None:
    bus = open_dbus_connection(f"unix:path={os.environ['XDG_RUNTIME_DIR']}/bus")
    bus.send_and_get_reply(message_bus.RequestName(NAME))
    number = 0
    while True:
        message = bus.receive()
        if message.header.fields.get(HeaderFields.member) == "Notify":
            number += 1
            summary, body, actions = message.body[3:6]
            print(json.dumps({"summary": summary, "body": body, "actions": actions}), flush=True)
            bus.send(new_method_return(message, "u", (number,)))
            bus.send(new_signal(SERVICE, "ActionInvoked", "us", (number, sys.argv[1])))


if __name__ == "__main__":
    main()
