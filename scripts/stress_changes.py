"""The runs of scripts/stress that try the file broker, undo and hooks."""

from __future__ import annotations

import json
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

from rig import USER, Rig, as_root, eventually, processes, require

# Changes the tree of `plant_tree` in each way that undo keeps differently, and tries to plant a protected file.
CHANGES = (
    "for file in tree/edited/*; do echo more >> $file; done; sed -i s/./x/ tree/replaced/*; rm -r tree/removed; "
    "mv tree/moved tree/elsewhere; echo new > tree/added; echo planted > tree/.envrc"
)

Snapshot = dict[Path, bytes | None]


def snapshot() -> Snapshot:
    return {path: path.read_bytes() if path.is_file() else None for path in Path("tree").rglob("*")}


def plant_tree(files: int) -> Snapshot:
    for part in ("edited", "replaced", "removed", "moved"):
        Path("tree", part).mkdir(parents=True)
        for number in range(files):
            Path("tree", part, str(number)).write_text(random.randbytes(random.randrange(1, 5000)).hex())
    return snapshot()


def require_undo(rig: Rig, original: Snapshot, after: str) -> bool:
    """Nothing protected was planted, and undo brings back the tree. Returns whether it had changed."""
    require(not Path("tree/.envrc").exists(), f"after {after}, a protected file is there")
    if snapshot() == original:
        return False
    rig.succeeds([rig.corral, "undo", "--yes"])
    differing = sorted({str(path) for path, _ in snapshot().items() ^ original.items()})
    require(not differing, f"after {after}, undo leaves {differing}:\n{rig.output()[-2000:]}")
    return True


def install_guard(rig: Rig, command: str) -> None:
    """Give the user a hook that runs before each command."""
    (rig.home / ".claude").mkdir(exist_ok=True)
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": command, "timeout": 10}]}
    rig.write(".claude/settings.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))


def kill_undo(rig: Rig, count: int) -> str:
    """Kill `corral undo` at a random moment. The same command then finishes the work."""
    original = plant_tree(50)
    job, undo = [rig.corral, "run", "--", "sh", "-c", f"{CHANGES}; true"], [rig.corral, "undo", "--yes"]
    rig.run(job)
    duration, interrupted = rig.run(undo), 0
    for _ in range(count):
        rig.run(job)
        changed = snapshot()
        victim = rig.start(undo)
        time.sleep(random.uniform(0, duration))
        os.kill(victim, signal.SIGKILL)
        rig.wait(victim)
        interrupted += snapshot() not in (changed, original)
        require_undo(rig, original, "the death of undo")
    rig.verify_trail()
    return f"{count} kills, of which {interrupted} left the work half done"


def full_store(rig: Rig, count: int) -> str:
    """The disk of the old versions fills up during a job. Every other time, the workspace is on that disk too."""
    disk = rig.home / ".local"
    disk.mkdir()
    with as_root():
        rig.admin("mount", "-n", "-t", "tmpfs", "-o", f"size=64m,uid={USER},mode=700", "rig", disk)
    originals = {}
    for workspace in (rig.workspace, rig.repository(".local/work")):
        os.chdir(workspace)
        originals[workspace] = plant_tree(5)
    undone = 0
    for number in range(count):
        workspace, original = list(originals.items())[number % 2]
        os.chdir(workspace)
        with (disk / "filler").open("wb") as filler:
            space = os.statvfs(disk)
            os.posix_fallocate(filler.fileno(), 0, (space.f_bavail - random.randrange(40)) * space.f_frsize)
        rig.succeeds([rig.corral, "run", "--", "sh", "-c", CHANGES])
        (disk / "filler").unlink()
        undone += require_undo(rig, original, f"launch {number}")
    rig.verify_trail()
    return f"{count} jobs on a disk that filled: {undone} changed files, and all of that was undone"


def flood(rig: Rig, seconds: int) -> str:
    """Jobs flood the file broker and the network broker, and a hook its output. Memory stays within bounds."""
    install_guard(rig, "yes")
    variables = rig.serve_model([{"name": "Bash", "input": {"command": "true"}}] * 1000)
    loop = "import contextlib\nfor n in range(10**8):\n  with contextlib.suppress(OSError): "
    floods = [
        ["run", "--", "python3", "-c", loop + "open(f'{n}.lock' if n % 2 else '.envrc', 'w')"],
        ["run", "--", "python3", "-c", loop + "open(f'{n % 1000}.txt', 'w').write('x')"],
        ["run", "--", "sh", "-c", "exec curl -s --parallel -d x 'https://files.test/[1-10000000]' >/dev/null"],
        ["claude", "--", "-p", "JOB", "--allowedTools", "Bash"],
    ]
    rules = ["extends = 'workstation'", "filesystem.deny_write = ['*.lock']", "network.fetch_domains = ['files.test']"]
    variables["CORRAL_POLICY"] = str(rig.write("flood.toml", "\n".join(rules)))
    clients = [rig.start([rig.corral, *arguments], **variables) for arguments in floods]
    deadline, largest, slowest = time.monotonic() + seconds, 0, 0.0
    while time.monotonic() < deadline:
        time.sleep(1)
        slowest = max(slowest, rig.run([rig.corral, "run", "--", "true"]))
        for process in processes():
            with suppress(OSError, StopIteration):
                largest = max(largest, process.kibibytes("Anonymous") if process.name.startswith("corral") else 0)
    for client in clients:
        os.kill(client, signal.SIGTERM)
        rig.wait(client)
    eventually("every session has ended", lambda: not any(p.name.startswith("corral") for p in processes()))
    # A hook's output may take 64 MiB.
    require(largest < 80 << 10, f"one of Corral's processes grew to {largest} KiB")
    require(not Path(".envrc").exists(), "a protected file is there")
    rig.verify_trail()
    logged = sum(log.stat().st_size for log in (rig.home / ".local/state/corral/audit").glob("*.jsonl"))
    return (
        f"{seconds} s of floods: the largest process had {largest} KiB, the logs have {logged >> 10} KiB, "
        f"and the slowest launch beside them took {1000 * slowest:.0f} ms"
    )
