"""The network of a test's world: a resolver, web and echo servers, and a company's proxies.

Usage: servers.py DIRECTORY. Each server notes what reaches it in DIRECTORY/log.
"""

import contextlib
import os
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

DIRECTORY = Path(sys.argv[1])
LOG = os.open(DIRECTORY / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
PUBLIC, PRIVATE = "192.0.2.10", "10.9.0.1"
# By a name's first label. `flip` has a new answer for each query.
ADDRESSES = {
    "loopback": ["127.0.0.1"],
    "private": [PRIVATE],
    "mixed": [PRIVATE, PUBLIC],
    "flip": [PUBLIC],
    "missing": [],
}


def note(text: str) -> None:
    os.write(LOG, f"{text}\n".encode())


def resolve(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        note(f"dns {'.'.join(labels)}")
        if labels[0] == "slow":
            time.sleep(0.1)
        addresses = ADDRESSES.get(labels[0], [PUBLIC])
        answers = addresses if query[at + 2] == 1 else []
        if answers and labels[0] == "flip":
            ADDRESSES["flip"] = ["127.0.0.1"]
        header = query[:2] + struct.pack(">5H", 0x8180 if addresses else 0x8183, 1, len(answers), 0, 0)
        records = [struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address) for address in answers]
        server.sendto(header + query[12 : at + 5] + b"".join(records), client)


def read_head(stream: BinaryIO) -> tuple[str, dict[str, str]]:
    first, headers = stream.readline().decode().strip(), {}
    while line := stream.readline().decode().strip():
        name, _, value = line.partition(": ")
        headers[name.lower()] = value
    return first, headers


def respond(client: socket.socket, status: str, body: bytes) -> None:
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)


def web(client: socket.socket) -> None:
    """Answers with the request's body, or else with the host that it names."""
    stream = client.makefile("rb")
    while (head := read_head(stream))[0]:
        first, headers = head
        note(f"web {client.getsockname()[0].removeprefix('::ffff:')} {first} {' '.join(headers)}")
        body = stream.read(int(headers.get("content-length", 0)))
        while "transfer-encoding" in headers and (chunk := stream.read(int(stream.readline(), 16) + 2)[:-2]):
            body += chunk
        respond(client, "200 OK", body or f"hello {headers['host']}\n".encode())


def secure_web(client: socket.socket) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(DIRECTORY / "cert.pem", DIRECTORY / "key.pem")
    web(context.wrap_socket(client, server_side=True))


def pour(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def echo(client: socket.socket) -> None:
    pour(client, client)


def reset(client: socket.socket) -> None:
    client.recv(1)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def ssh(client: socket.socket) -> None:
    client.sendall(b"SSH-2.0-TestServer\r\n")
    note(f"ssh {client.makefile('rb').readline().decode().strip()}")


def tunnel(client: socket.socket, port: int) -> None:
    with socket.create_connection((PUBLIC, port)) as server:
        threading.Thread(target=pour, args=(client, server), daemon=True).start()
        pour(server, client)


def http_proxy(client: socket.socket) -> None:
    """Wants the user `staff` and the password `s3cret`."""
    first, headers = read_head(client.makefile("rb"))
    note(f"proxy {first}")
    method, target, _ = first.split()
    if headers.get("proxy-authorization") != "Basic c3RhZmY6czNjcmV0":
        respond(client, "407 Proxy Authentication Required", b"")
    elif method == "CONNECT":
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        tunnel(client, int(target.rpartition(":")[2]))
    else:
        respond(client, "200 OK", f"proxied {target}\n".encode())


def socks_proxy(client: socket.socket) -> None:
    stream = client.makefile("rb")
    stream.read(stream.read(2)[1])
    client.sendall(b"\5\2")
    user, password = stream.read(stream.read(2)[1]), stream.read(stream.read(1)[0])
    client.sendall(b"\1\0")
    name, port = stream.read(stream.read(5)[4]), int.from_bytes(stream.read(2))
    note(f"socks {user.decode()}:{password.decode()} {name.decode()}:{port}")
    client.sendall(b"\5\0\0\1" + bytes(6))
    tunnel(client, port)


def serve(client: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    with client, contextlib.suppress(OSError):
        handle(client)


def accept(server: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    while True:
        threading.Thread(target=serve, args=(server.accept()[0], handle), daemon=True).start()


def main() -> None:
    handlers = {22: ssh, 80: web, 443: secure_web, 1080: socks_proxy, 3128: http_proxy, 5432: echo, 5433: reset}
    for port, handle in (handlers | {8080: web}).items():
        server = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=1024)
        threading.Thread(target=accept, args=(server, handle), daemon=True).start()
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind(("192.0.2.53", 53))
    print("ready", flush=True)
    resolve(resolver)


main()
