"""Stands in for a supervisor. It evaluates each line of standard input, and prints the value as JSON."""

import json
import os
import socket
import sys
import threading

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


def upload(relays, size, port):
    """Sends all but the end of a request on each relay. Returns how much of that a server on `port` receives."""
    total, held = 0, []
    with socket.create_server(("127.0.0.1", port)) as server:
        server.settimeout(60)
        for relay in relays:
            request = f"POST /v1/messages HTTP/1.1\r\nContent-Length: {size + 1}\r\n\r\n".encode() + bytes(size)
            threading.Thread(target=os.write, args=(relay, request)).start()
            held.append(server.accept()[0].makefile("rb"))
            while held[-1].readline().strip():
                pass
            total += len(held[-1].read(size))
    return total


def birth():
    with open("/proc/sys/kernel/random/boot_id") as boot, open("/proc/self/stat") as stat:
        return f"{boot.read().strip()} {stat.read().rsplit(')')[-1].split()[19]}"


for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
