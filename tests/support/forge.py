"""A code host and its registries, for every name that leads here: git, LFS, GitHub's API and plain files, over TLS.

Usage: forge.py DIRECTORY. Repositories are in DIRECTORY/git, and files in DIRECTORY/www/HOST. Each request is noted in
DIRECTORY/log, as a line of JSON.
"""

import base64
import contextlib
import gzip
import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

DIRECTORY = Path(sys.argv[1])
LOG = os.open(DIRECTORY / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
GIT_LOGINS = ["zoe:git-s3cret-0123", "RemoteAuth ssh-s3cret-0123"]
LINK_LOGIN = "RemoteAuth link-s3cret-0123"
REGISTRY_TOKEN = "registry-s3cret-0123"
GH_TOKEN = "gho_s3cret0123456789"


def graphql(request: dict[str, Any]) -> dict[str, Any]:
    """What gh needs to hear, by the name of its operation."""
    named = re.search(r"(?:query|mutation) (\w+)", request["query"])
    variables = request.get("variables") or {}
    name = variables.get("name") or variables.get("repo") or "private"
    address = f"https://github.com/zoe/{name}"
    repository = {"id": f"R_{name}", "name": name, "owner": {"login": "zoe"}, "defaultBranchRef": {"name": "main"}}
    repository |= {"viewerPermission": "WRITE", "hasIssuesEnabled": True}
    issue = {"id": f"I_{name}", "number": 1, "title": "First", "state": "OPEN", "url": f"{address}/issues/1"}
    pull = issue | {"id": f"PR_{name}", "headRefName": "old", "baseRefName": "main", "mergeStateStatus": "CLEAN"}
    replies: dict[str, Any] = {
        "UserCurrent": {"viewer": {"login": "zoe"}},
        "RepositoryNetwork": {"viewer": {"login": "zoe"}, "repo_000": repository},
        "PullRequestList": {"repository": {"pullRequests": {"totalCount": 1, "nodes": [pull]}}},
        "PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}, "defaultBranchRef": {"name": "main"}}},
        "PullRequestByNumber": {"repository": {"pullRequest": pull}},
        "IssueByNumber": {"repository": {"hasIssuesEnabled": True, "issue": issue}},
        "PullRequestCreate": {"createPullRequest": {"pullRequest": {"id": "PR_new", "url": f"{address}/pull/2"}}},
        "IssueCreate": {"createIssue": {"issue": {"id": "I_new", "url": f"{address}/issues/3"}}},
        "CommentCreate": {"addComment": {"commentEdge": {"node": {"url": f"{address}/issues/1#comment"}}}},
        "RepositoryInfo": {"repository": repository},
        "IssueRepositoryInfo": {"repository": repository},
    }
    return {"data": replies.get(named[1] if named else "", {})}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def read_body(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while "transfer-encoding" in self.headers and (
            chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
        ):
            body += chunk
        return gzip.decompress(body) if "content-encoding" in self.headers else body

    def reply(self, status: int, body: bytes | dict[str, Any] = b"", **headers: str) -> None:
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json"} | headers
        self.send_response(status)
        for name, value in (headers | {"content_length": str(len(body))}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def challenge(self) -> None:
        self.reply(401, www_authenticate='Basic realm="forge"')

    def serve(self) -> None:
        host, url, body = self.headers["host"].split(":")[0], urlsplit(self.path), self.read_body()
        login = self.headers.get("authorization", "")
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        entry = {"method": self.command, "host": host, "path": self.path, "login": login, "headers": headers}
        os.write(LOG, json.dumps(entry | {"body": body[:2000].decode(errors="replace")}).encode() + b"\n")
        path = unquote(url.path)
        if path.startswith("/echo"):
            self.echo(entry | {"body": body.decode(errors="replace")})
        elif path == "/redirect":
            self.reply(302, location=parse_qs(url.query)["to"][0])
        elif "/info/lfs/" in path or path.startswith("/objects/"):
            self.lfs(path, login, body)
        elif path.endswith(("/info/refs", "-pack")):
            self.git(path, url.query, login, body)
        elif host == "api.github.com":
            self.api(path, login, body)
        elif host.startswith("private.") and REGISTRY_TOKEN not in login:
            self.challenge()
        elif self.command == "POST" and re.search("security|querybatch", path):
            self.audit(path, body)
        else:
            self.file(DIRECTORY / "www" / host / path.lstrip("/"))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = serve

    def echo(self, entry: dict[str, Any]) -> None:
        login = self.headers.get("authorization", "none")
        if self.headers.get("upgrade"):
            self.reply(101, upgrade="websocket", connection="upgrade")
            self.wfile.write(self.rfile.readline().upper())
        elif "gzip" in self.headers.get("accept-encoding", "") or "x-stored-packed" in self.headers:
            self.reply(200, gzip.compress(json.dumps(entry).encode()), content_encoding="gzip", x_seen=login)
        else:
            self.reply(200, entry, x_seen=login, set_cookie="visit=1", accept_ranges="bytes")

    def file(self, path: Path) -> None:
        for file, kind in [(path, "application/octet-stream"), (path / "index.html", "text/html")]:
            if file.is_file():
                return self.reply(200, file.read_bytes(), content_type=kind)
        self.reply(404)

    def audit(self, path: str, body: bytes) -> None:
        if "querybatch" in path:
            self.reply(200, {"results": [{} for _ in json.loads(body)["queries"]]})
        elif path.endswith("bulk"):
            self.reply(200, {})
        else:
            counts = dict.fromkeys(["info", "low", "moderate", "high", "critical"], 0)
            self.reply(200, {"actions": [], "advisories": {}, "muted": [], "metadata": {"vulnerabilities": counts}})

    def git(self, path: str, query: str, login: str, body: bytes) -> None:
        if ("public" not in path or "receive-pack" in path + query) and login not in GIT_LOGINS:
            return self.challenge()
        env = {"GIT_PROJECT_ROOT": str(DIRECTORY / "git"), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "zoe"}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "PATH": "/usr/bin:/bin"}
        env |= {"CONTENT_TYPE": self.headers.get("content-type", ""), "CONTENT_LENGTH": str(len(body))}
        env |= {"GIT_PROTOCOL": self.headers.get("git-protocol", "")}
        output = subprocess.run(["git", "http-backend"], env=env, input=body, stdout=subprocess.PIPE).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ") for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), content, **headers)

    def lfs(self, path: str, login: str, body: bytes) -> None:
        stored = DIRECTORY / "objects" / Path(path).name
        if path.startswith("/objects/"):
            if login != LINK_LOGIN:
                return self.reply(403)
            if self.command == "PUT" and hashlib.sha256(body).hexdigest() == stored.name:
                stored.parent.mkdir(exist_ok=True)
                stored.write_bytes(body)
            return self.file(stored)
        request = json.loads(body or "{}")
        if ("public" not in path or request.get("operation") != "download") and login not in GIT_LOGINS:
            return self.challenge()
        objects = request.get("objects", [])
        for each in objects:
            address = f"https://media.githubusercontent.com/objects/{each['oid']}"
            each["actions"] = {request["operation"]: {"href": address, "header": {"Authorization": LINK_LOGIN}}}
        self.reply(200, {"objects": objects}, content_type="application/vnd.git-lfs+json")

    def api(self, path: str, login: str, body: bytes) -> None:
        if login != f"token {GH_TOKEN}":
            self.reply(200 if "public" in path else 401, {"message": "anonymous"})
        elif path == "/graphql":
            self.reply(200, graphql(json.loads(body)))
        elif path == "/repos/zoe/private/tags":
            self.reply(200, {"page": "first"}, link='<https://api.github.com/repositories/7/tags?page=2>; rel="next"')
        else:
            self.reply(200, {"login": "zoe", "echo": login})


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):
            if self.server_port % 1000 == 443:
                request = TLS.wrap_socket(request, server_side=True)
            with request:
                Handler(request, client_address, self)


TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(DIRECTORY / "cert.pem", DIRECTORY / "key.pem")
for port in (80, 443, 8443):
    threading.Thread(target=Server(("0.0.0.0", port), Handler).serve_forever).start()
print("ready", flush=True)
