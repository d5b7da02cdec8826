#!/usr/bin/env python3
"""Stands in for the cloud providers, as a proxy that answers for any host. It checks each credential by itself.

Usage: clouds.py SCRIPT.json LOG KEY_AND_CERTIFICATE.pem

The first line printed is its URL, to be used as HTTPS_PROXY. The script and the log are as for mock_api.py.
AWS's secret for a key is "secret-of-" and its id. A token works once, and one from an issuer expires in a minute.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import re
import ssl
import struct
import subprocess
import sys
import tempfile
import uuid
import zlib
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import mock_api
from mock_api import Json

SERVICES = {"bedrock-runtime": "bedrock"}
AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
KEYS = {"s3cret-key"}
TOKENS: set[str] = set()


def frame(event: Json) -> bytes:
    """One message of AWS's event stream."""
    names = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in names.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    start = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = start + struct.pack(">I", zlib.crc32(start)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def is_signed_with_our_key(token: str) -> bool:
    signed, _, signature = token.rpartition(".")
    with tempfile.NamedTemporaryFile() as file:
        file.write(base64.urlsafe_b64decode(signature + "=="))
        file.flush()
        command = ["openssl", "dgst", "-sha256", "-prverify", sys.argv[3], "-signature", file.name]
        return subprocess.run(command, input=signed.encode(), capture_output=True, check=False).returncode == 0


class Handler(mock_api.Handler):
    identity: str | None = None

    def do_CONNECT(self) -> None:
        self.send_response(200)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[3])
        with context.wrap_socket(self.connection, server_side=True) as inside:
            Handler(inside, self.client_address, self.server)
        self.close_connection = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = urlsplit(self.path).path
        if path.endswith("/token"):
            self.issue_token(body)
            return
        self.identity = self.signer(body) or self.bearer()
        request = json.loads(body or "{}")
        named = re.search(r"/models?/([^/]+)(?:/invoke|:\w*[rR]awPredict)", path)
        if self.identity is None:
            self.record({})
            self.reply(403, json.dumps({"message": f"No good: {dict(self.headers)}"}))
        elif self.command == "GET":
            self.refuse(404, "not_found_error")
        elif bool(named) == ("model" in request) or bool(named) != ("anthropic_version" in request):
            self.refuse(400, "invalid_request_error")
        else:
            request["model"] = unquote(named[1]) if named else request["model"]
            self.record(request)
            self.answer_in_frames(request) if path.endswith("-stream") else self.answer(request)

    do_GET = do_POST

    def answer_in_frames(self, request: Json) -> None:
        message = mock_api.build_message(request, mock_api.next_content(self.server.script, request))
        self.reply(200, b"".join(map(frame, mock_api.stream_events(message))), "application/vnd.amazon.eventstream")

    def record(self, request: Json) -> None:
        super().record({**request, "identity": self.identity, "quota": self.headers.get("x-goog-user-project")})

    def issue_token(self, body: bytes) -> None:
        fields = json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode()))
        if self.headers.get("metadata-flavor") == "Google":
            is_good = True
        elif "assertion" in fields:
            is_good = is_signed_with_our_key(fields["assertion"])
        else:
            secret = fields.get("refresh_token") or fields.get("client_secret") or fields.get("client_assertion")
            is_good = secret in KEYS and fields.get("scope", AZURE_SCOPE) == AZURE_SCOPE
        token = f"s3cret-{uuid.uuid4().hex}"
        TOKENS.update([token] if is_good else [])
        issued = {"access_token": token, "expires_in": 60, "token_type": "Bearer"}
        self.reply(200 if is_good else 400, json.dumps(issued if is_good else {"error": "invalid_grant"}))

    def bearer(self) -> str | None:
        token = self.headers.get("authorization", "").removeprefix("Bearer ") or self.headers.get("x-api-key")
        if token in TOKENS:
            TOKENS.remove(token)
            return "token"
        return "key" if token in KEYS else None

    def signer(self, body: bytes) -> str | None:
        """The id of the key, if Signature Version 4 holds for the host's service and region."""
        form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        found = re.fullmatch(form, self.headers.get("authorization", ""))
        if not found:
            return None
        key_id, _, names, signature = found.groups()
        time = self.headers["x-amz-date"]
        service, region = self.headers["host"].split(".")[:2]
        scope = [time[:8], region, SERVICES.get(service, service), "aws4_request"]
        url = urlsplit(self.path)
        query = "&".join(sorted(f"{quote(name, '')}={quote(value, '')}" for name, value in parse_qsl(url.query)))
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        parts = [self.command, quote(url.path), query, headers, names, hashlib.sha256(body).hexdigest()]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()
        key = f"AWS4secret-of-{key_id}".encode()
        for part in [*scope, "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), digest])]:
            key = hmac.digest(key, part.encode(), "sha256")
        return key_id if key.hex() == signature and "host" in names.split(";") else None


def main() -> None:
    script = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    with open(sys.argv[2], "a", encoding="utf-8") as log, mock_api.MockApi(script, log, bodies=True) as server:
        server.RequestHandlerClass = Handler
        print(server.url, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
