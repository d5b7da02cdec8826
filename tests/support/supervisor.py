"""Stands in for a supervisor. It evaluates each line of standard input, and prints the value as JSON."""

import json
import os
import socket
import sys
import threading
import time

SOCKET, SESSION, TOKEN = sys.argv[1:]
links = []
kept = []


def call(message, link=-1):
    """Returns the receipt, or "closed"."""
    body = os.memfd_create("message")
    os.write(body, json.dumps(message, separators=(",", ":")).encode())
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


def ask(size, **fields):
    petition = {"tool_name": "Bash", "tool_input": {"command": "x" * size}, "reason": "", **fields}
    return call({"Ask": {**petition, "needs_other": False, "optional": False, "milliseconds": 300_000}})


def upload(relays, size):
    """Sends all but the end of a request on each relay. Returns how many of those the daemon takes."""
    request = f"POST /v1/messages HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size - 1)
    threads = [threading.Thread(target=os.write, args=(relay, request), daemon=True) for relay in relays]
    for thread in threads:
        thread.start()
    taken, before = 0, -1
    while not taken or taken != before:
        time.sleep(1)
        taken, before = sum(not thread.is_alive() for thread in threads), taken
    return taken


def birth():
    with open("/proc/sys/kernel/random/boot_id") as boot, open("/proc/self/stat") as stat:
        return f"{boot.read().strip()} {stat.read().rsplit(')')[-1].split()[19]}"


for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
