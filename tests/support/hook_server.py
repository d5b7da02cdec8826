"""The server of an HTTP hook. It refuses each call whose event holds `guarded`, and approves every other.

Usage: hook_server.py PORT. It wants the header `X-Key: hook-s3cret`.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        event = self.rfile.read(int(self.headers["content-length"]))
        decision = "deny" if b"guarded" in event else "allow"
        answer = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": "no way"}
        body = json.dumps({"hookSpecificOutput": answer}).encode()
        self.send_response(200 if self.headers["x-key"] == "hook-s3cret" else 401)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("ready", flush=True)
server.serve_forever()
