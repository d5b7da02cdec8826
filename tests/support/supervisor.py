"""Stands in for a supervisor. It evaluates each line of standard input, and prints the value as JSON."""

import json
import os
import socket
import sys

SOCKET, SESSION, TOKEN = sys.argv[1:]
links = []
kept = []


def call(message, link=-1):
    """Returns the receipt, or "closed"."""
    body = os.memfd_create("message")
    os.write(body, json.dumps(message).encode())
    try:
        socket.send_fds(links[link], [b"\0"], [body])
        receipt, descriptors, _, _ = socket.recv_fds(links[link], 4096, 4)
    except ConnectionError:
        return "closed"
    finally:
        os.close(body)
    kept.extend(descriptors)
    return json.loads(receipt) if receipt else "closed"


def connect():
    links.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    links[-1].connect(SOCKET)
    return call({"socket": SOCKET, "session": SESSION, "token": TOKEN})


def event(name, **fields):
    return call({"Event": {"event": name, **fields}})


def ask(size):
    petition = {"tool_name": "Bash", "tool_input": {"command": "x" * size}, "reason": ""}
    return call({"Ask": {**petition, "needs_other": False, "optional": False, "milliseconds": 300_000}})


def birth():
    with open("/proc/sys/kernel/random/boot_id") as boot, open("/proc/self/stat") as stat:
        return f"{boot.read().strip()} {stat.read().rsplit(')')[-1].split()[19]}"


for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
