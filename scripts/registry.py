"""A stand-in for npm's registry inside a rig, over TLS, for the rows of scripts/bench that download."""

from __future__ import annotations

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import Rig, as_root

HOST, ADDRESS = "registry.npmjs.org", "192.0.2.10"
# Each path's body, in pieces.
FILES: dict[str, list[bytes]] = {"/large": [bytes(16 << 20)] * 64}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("content-length", str(sum(map(len, FILES[self.path]))))
        self.end_headers()
        for piece in FILES[self.path]:
            self.wfile.write(piece)


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def start(rig: Rig) -> None:
    """Serve FILES, under an authority that the user's tools trust."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = f"-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false -addext subjectAltName=DNS:{HOST}"
    make = f"cd; {new} -keyout ca.key -out ca.pem -subj /CN=Rig; {new} -keyout key.pem -out cert.pem -subj /CN=a {leaf}"
    rig.run(["sh", "-ec", make])
    rig.write(".npmrc", f"registry=https://{HOST}/\nupdate-notifier=false\n")
    rig.env["CURL_CA_BUNDLE"] = rig.env["NODE_EXTRA_CA_CERTS"] = str(rig.home / "ca.pem")
    with as_root():
        rig.admin("ip", "address", "add", ADDRESS, "dev", "lo")
        Path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {HOST}\n")
        for settings in filter(Path.exists, map(Path, ["/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"])):
            rig.admin("mount", "-n", "--bind", rig.write("empty", ""), settings)
        server = Server((ADDRESS, 443), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(rig.home / "cert.pem", rig.home / "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def publish(lock_file: Path, cache: Path) -> None:
    """Serve the packages of a lock file from npm's cache, and point the file at them."""
    lock = json.loads(lock_file.read_text())
    for package in lock["packages"].values():
        if "integrity" in package:
            digest = base64.b64decode(package["integrity"].removeprefix("sha512-")).hex()
            archive = cache / "_cacache/content-v2/sha512" / digest[:2] / digest[2:4] / digest[4:]
            FILES[f"/{digest}.tgz"] = [archive.read_bytes()]
            package["resolved"] = f"https://{HOST}/{digest}.tgz"
    lock_file.write_text(json.dumps(lock))
