"""Generates an audit trail of a million records, and times `corral audit` on it.

Usage: audit.py CORRAL DIRECTORY [SESSIONS RECORDS_IN_EACH]

It writes the format of docs/audit-format.md by itself, so a passing `verify` also checks that page.
"""

import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TextIO

RUNS = 5
POLICY = b"version = 1\n"
DIGEST = hashlib.sha256(POLICY).hexdigest()
USERS = ["build", "review", "docs", "release"]
ALLOWED = [
    ("Bash", {"command": "cargo test --workspace 2>&1 | tail -40"}, "Mode auto found this routine."),
    ("Read", {"file_path": "/srv/app/src/parser.rs"}, "It only reads in a working directory."),
    ("Edit", {"file_path": "/srv/app/src/lib.rs", "old_string": "a " * 60, "new_string": "b " * 60}, "It is an edit."),
]
DENIED = [
    ("Bash", {"command": "git push origin HEAD"}, "Bash(git push *)"),
    ("Bash", {"command": "terraform apply"}, "Bash(terraform apply *)"),
    ("Read", {"file_path": "/srv/app/.env"}, "Read(.env)"),
    ("WebFetch", {"url": "https://paste.example/raw"}, "network.allowed_domains"),
]


class Chain:
    def __init__(self, file: TextIO) -> None:
        self.file, self.seq, self.prev = file, 0, "0" * 64

    def append(self, subject: dict[str, object], at: datetime, body: dict[str, object]) -> None:
        record = {"v": 1, **subject, "seq": self.seq, "prev": self.prev, "time": f"{at:%FT%T.%fZ}", **body}
        text = json.dumps(record, separators=(",", ":"))[:-1]
        self.seq, self.prev = self.seq + 1, hashlib.sha256(text.encode()).hexdigest()
        self.file.write(f'{text},"hash":"{self.prev}"}}\n')


def decision(chance: random.Random) -> dict[str, object]:
    denied = chance.random() < 0.02
    tool, tool_input, why = chance.choices(DENIED, [8, 2, 3, 5])[0] if denied else chance.choice(ALLOWED)
    outcome = "deny" if denied else "allow"
    return {
        "event": "decision",
        "tool_name": tool,
        "tool_use_id": f"toolu_{chance.getrandbits(96):024x}",
        "tool_input": tool_input,
        "decision": outcome,
        "verdict": outcome,
        "decided_by": "policy",
        "reason": f"The call is denied by {why}." if denied else why,
        "rule": why if denied else None,
        "mode": "auto",
        "cwd": "/srv/app",
        "resolved_paths": {},
    }


def generate(
    directory: Path,
    sessions: int = 1000,
    records_in_each: int = 1000,
    *,
    decide: Callable[[random.Random], dict[str, object]] = decision,
) -> None:
    (directory / "policies").mkdir(parents=True)
    (directory / "policies" / f"{DIGEST}.toml").write_bytes(POLICY)
    chance, at = random.Random(1), datetime(2026, 1, 1, tzinfo=UTC)
    with open(directory / "index", "w") as index_file:
        index = Chain(index_file)
        for _ in range(sessions):
            name, user = f"{chance.getrandbits(64):016x}", chance.choice(USERS)
            subject: dict[str, object] = {"session": name, "uid": 1000 + USERS.index(user)}
            start = {"user": user, "workspace": "/srv/app", "home": f"/home/{user}", "policy_name": "ci"}
            events: list[dict[str, object]] = [{"event": "session_start", "kind": "agent", "mode": "auto", **start}]
            events += [decide(chance) for _ in range(records_in_each - 2)]
            events += [{"event": "session_end", "status": 0, "reason": "it exited"}]
            index.append(subject, at, {"event": "opened"})
            with open(directory / f"{name}.jsonl", "w") as file:
                log = Chain(file)
                for event in events:
                    at += timedelta(seconds=chance.expovariate(0.2))
                    log.append(subject, at, {"policy_digest": DIGEST, **event})
            index.append(subject, at, {"event": "closed", "records": log.seq, "head": log.prev})


def measure(command: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB. The peak is at least this script's own, which the child starts from."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    corral, directory = sys.argv[1], Path(sys.argv[2])
    if not directory.exists():
        generate(directory, *map(int, sys.argv[3:5]))
    print(f"{sum(log.stat().st_size for log in directory.glob('*.jsonl')) / 1e6:.0f} MB")
    logs = [str(log) for log in directory.glob("*.jsonl")]
    # With /dev/null as its output, grep would stop at the first match.
    grep = ["sh", "-c", 'grep -c \'"decision":"deny"\' "$@" | cat', "sh", *logs]
    print(f"grep -c: {statistics.median(measure(grep)[0] for _ in range(RUNS)):.2f} s")
    for arguments in [
        "summary",
        "list --denied --tool Bash",
        "list --user build --since 2026-02-01 --rule .env",
        "verify",
    ]:
        runs = [measure([corral, "audit", *arguments.split(), "--dir", str(directory)]) for _ in range(RUNS)]
        wall, cpu, memory = zip(*runs, strict=True)
        print(
            f"{arguments}: {statistics.median(wall):.2f} s, CPU {statistics.median(cpu):.2f} s, {max(memory):.0f} MiB"
        )


if __name__ == "__main__":
    main()
