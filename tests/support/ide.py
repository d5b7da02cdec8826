"""An editor's end of Claude Code's IDE connection: MCP over a WebSocket, with two tools.

It writes its lock file for the working directory into the directory that its argument names, and prints its port.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOKEN = "ide-s3cret"
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
TEXT, LENGTH_FOLLOWS = 0x81, 126


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        if self.headers["x-claude-code-ide-authorization"] != TOKEN:
            self.send_error(401)
            return
        digest = hashlib.sha1((self.headers["sec-websocket-key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "upgrade")
        self.send_header("sec-websocket-protocol", "mcp")
        self.send_header("sec-websocket-accept", base64.b64encode(digest).decode())
        self.end_headers()
        while (head := self.rfile.read(2)) and head[0] == TEXT:
            length = head[1] & 0x7F
            if length == LENGTH_FOLLOWS:
                length = int.from_bytes(self.rfile.read(2))
            mask = self.rfile.read(4)
            self.answer(json.loads(bytes(byte ^ mask[n % 4] for n, byte in enumerate(self.rfile.read(length)))))

    def send(self, **message: object) -> None:
        text = json.dumps({"jsonrpc": "2.0", **message}).ljust(LENGTH_FOLLOWS).encode()
        self.wfile.write(bytes([TEXT, LENGTH_FOLLOWS]) + len(text).to_bytes(2) + text)

    def answer(self, message: dict[str, Any]) -> None:
        results: dict[str, object] = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "editor", "version": "1"},
            },
            "tools/list": {
                "tools": [
                    {"name": name, "inputSchema": {"type": "object"}} for name in ("getDiagnostics", "executeCode")
                ]
            },
            "tools/call": {"content": [{"type": "text", "text": f"{message.get('params', {}).get('name')} ran"}]},
        }
        if "id" in message:
            self.send(id=message["id"], result=results.get(message["method"], {}))
        if message.get("method") == "tools/list":
            print("connected", flush=True)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep no access log."""


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    lock = {"pid": os.getpid(), "workspaceFolders": [os.getcwd()], "ideName": "Editor", "transport": "ws"}
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    Path(sys.argv[1], f"{server.server_port}.lock").write_text(json.dumps({**lock, "authToken": TOKEN}))
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
