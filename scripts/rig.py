"""Where scripts/bench, growth and stress run: a scratch user, in mount, network and process namespaces of its own.

Nothing inside reaches the machine's network, buses or journal, and nothing outlives its rig. Making one needs root.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
USER = 4242

Command = Sequence[str | Path]


def build() -> Path:
    """Build the release programs, and return their directory."""
    subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=PROJECT, check=True)
    return PROJECT / "target/release"


def in_new_rig(arguments: Command) -> subprocess.CompletedProcess[str]:
    """Run this script again in new namespaces, with `--inside DIRECTORY` and `arguments`, and keep its output."""
    if os.geteuid() != 0:
        sys.exit(f"{sys.argv[0]}: it needs root, to make a scratch user and a private system bus")
    unshare = ["unshare", "--mount", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory(prefix="corral-rig-", dir="/var/tmp") as scratch:
        script = [sys.executable, sys.argv[0], "--inside", scratch, *map(str, arguments)]
        return subprocess.run([*unshare, *script], stdout=subprocess.PIPE, text=True)


def reap_orphans() -> None:
    """Stay behind as process 1, and return in a child."""
    worker = os.fork()
    while worker:
        pid, status = os.wait()
        if pid == worker:
            os._exit(1 if status else 0)


@contextmanager
def as_root() -> Iterator[None]:
    os.setresuid(0, 0, 0)
    os.setresgid(0, 0, 0)
    try:
        yield
    finally:
        become_user()


def become_user() -> None:
    """Root stays as the saved id, which no program inherits."""
    os.setresgid(USER, USER, USER)
    os.setresuid(USER, USER, 0)


def require(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


def eventually(what: str, condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)


@dataclass(frozen=True)
class Process:
    pid: int
    argv: list[str]

    @property
    def name(self) -> str:
        return Path(self.argv[0]).name

    def kibibytes(self, field: str = "Pss") -> int:
        with as_root():
            lines = Path(f"/proc/{self.pid}/smaps_rollup").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def processes() -> list[Process]:
    """The live processes of the rig, its sandboxes' included."""
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            argv = Path(f"/proc/{entry}/cmdline").read_text().split("\0")[:-1]
        except (FileNotFoundError, ProcessLookupError):
            continue
        if argv:
            found.append(Process(int(entry), argv))
    return found


class Rig:
    """Furnishes the namespaces, and leaves this process as the user, in an empty git repository."""

    def __init__(self, root: Path, programs: Path) -> None:
        if os.getpid() != 1:
            sys.exit("a rig changes /etc and /run, so it is made only in new namespaces")
        reap_orphans()
        self.root, self.home, self.project = root, root / "home", root / "project"
        self.corral = "/usr/local/bin/corral"
        os.umask(0o022)
        root.chmod(0o755)
        for directory in (self.home, self.project, root / "bin", root / "state"):
            directory.mkdir()
        for program in programs.glob("corral*"):
            if not program.suffix:
                shutil.copy(program, root / "bin")
        # The checkout may be somewhere that the user cannot reach.
        self.admin("mount", "--bind", PROJECT, self.project)
        self.admin("mount", "--bind", root / "bin", "/usr/local/bin")
        for directory in (Path("/run"), Path("/tmp")):
            self.admin("mount", "-n", "-t", "tmpfs", "rig", directory)
        # The daemon's launcher would make some of the machine's own control groups for each session.
        self.mount_control_groups("ro")
        # The daemon's log is on a disk, as the user's is.
        self.admin("mount", "-n", "--bind", root / "state", "/var/lib")
        self.throw_away_changes_to("/etc")
        # Whatever Corral the machine has installed is out of sight.
        self.admin("mount", "-n", "-t", "tmpfs", "-o", "mode=755", "rig", "/usr/share/dbus-1/system-services")
        shutil.rmtree("/etc/corral", ignore_errors=True)
        self.admin("sed", "-i", r"/^\(corral\|rig\):/d", "/etc/passwd", "/etc/group")
        self.admin("ip", "link", "set", "lo", "up")
        self.admin("useradd", "--no-log-init", "--non-unique", "--uid", str(USER), "--home-dir", self.home, "rig")
        os.chown(self.home, USER, USER)
        self.env = {"HOME": str(self.home), "PATH": "/usr/local/bin:/usr/bin:/bin", "USER": "rig", "LANG": "C.UTF-8"}
        os.environ.clear()
        os.environ.update(self.env)
        os.setgroups([])
        become_user()
        self.log = (self.home / "output").open("a")
        self.workspace = self.repository("work")
        os.chdir(self.workspace)
        # Writing all this out later would hold up the syncs of the audit log.
        os.sync()

    def admin(self, *command: str | Path) -> None:
        subprocess.run(command, check=True, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})

    def mount_control_groups(self, access: str) -> None:
        """`access` is `ro` or `rw`, and holds in the rig's namespace only."""
        for line in Path("/proc/self/mounts").read_text().splitlines():
            _, target, kind, *_ = line.split()
            if kind in ("cgroup", "cgroup2"):
                self.admin("mount", "-n", "-o", f"remount,bind,{access}", target)

    def throw_away_changes_to(self, directory: str) -> None:
        layers = Path(tempfile.mkdtemp(dir="/run"))
        for name in ("upper", "work"):
            (layers / name).mkdir()
        options = f"lowerdir={directory},upperdir={layers}/upper,workdir={layers}/work"
        self.admin("mount", "-n", "-t", "overlay", "-o", options, "rig", directory)

    def repository(self, name: str) -> Path:
        subprocess.run(["git", "init", "--quiet", "--initial-branch=main", self.home / name], check=True)
        return self.home / name

    def write(self, name: str, text: str) -> Path:
        """Save a file in the home, outside every workspace."""
        (self.home / name).write_text(text)
        return self.home / name

    def start(self, command: Command, **variables: str) -> int:
        """Start a program with as little work here as possible, since that counts towards its time."""
        streams = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, self.log.fileno(), 1),
            (os.POSIX_SPAWN_DUP2, self.log.fileno(), 2),
        ]
        return os.posix_spawnp(command[0], tuple(command), self.env | variables, file_actions=streams)

    def wait(self, pid: int) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def run(self, command: Command, **variables: str) -> float:
        """Run a program that must succeed, and return how many seconds it took."""
        started = time.perf_counter()
        status = self.wait(self.start(command, **variables))
        elapsed = time.perf_counter() - started
        if status != 0:
            raise RuntimeError(f"{' '.join(map(str, command))} exited with {status}:\n{self.output()[-2000:]}")
        return elapsed

    def verify_trail(self) -> None:
        self.run([self.corral, "audit", "verify"])

    def output(self) -> str:
        return Path(self.log.name).read_text(errors="replace")

    def start_daemon(self, settings: str = "") -> int:
        """Start the system daemon with a bus and polkitd, or only the daemon if they run already. Return its pid."""
        bus = Path("/run/dbus/system_bus_socket")
        with as_root():
            if not bus.exists():
                self.install_daemon(settings)
                bus.parent.mkdir()
                self.start(["dbus-daemon", "--system", "--nofork", "--nopidfile", "--nosyslog"])
                eventually("the bus is up", bus.exists)
                self.start(["/usr/lib/polkit-1/polkitd", "--no-debug"])
                eventually("polkitd is up", lambda: self.succeeds(["busctl", "status", "org.freedesktop.PolicyKit1"]))
            daemon = self.start(["corrald", "--system"])
        eventually("the daemon is up", lambda: self.succeeds(["busctl", "status", "org.corrald.Host1"]))
        return daemon

    def install_daemon(self, settings: str) -> None:
        self.admin("mount", "-n", "-t", "tmpfs", "-o", "mode=755", "rig", "/usr/share/polkit-1/actions")
        self.admin("useradd", "--no-log-init", "--non-unique", "--uid", str(USER + 1), "corral")
        self.admin("install", "-Dt", "/etc/dbus-1/system.d", "-m", "644", PROJECT / "systemd/org.corrald.Host1.conf")
        shutil.copy(PROJECT / "systemd/org.corrald.policy", "/usr/share/polkit-1/actions")
        Path("/etc/corral").mkdir()
        Path("/etc/corral/daemon.toml").write_text(settings)

    def succeeds(self, command: Command) -> bool:
        return self.wait(self.start(command)) == 0

    def serve_model(self, turns: list[object] | dict[str, list[object]]) -> dict[str, str]:
        """Start a scripted model, and return the variables that lead an agent to it. A list is for the prompt `JOB`."""
        script = self.write("script.json", json.dumps(turns if isinstance(turns, dict) else {"JOB": turns}))
        mock = ["/usr/bin/python3", self.project / "tests/support/mock_api.py", script, "--log", self.home / "requests"]
        server = subprocess.Popen(list(map(str, mock)), stdout=subprocess.PIPE, text=True)
        assert server.stdout is not None
        return {
            "ANTHROPIC_BASE_URL": server.stdout.readline().strip(),
            "ANTHROPIC_API_KEY": "sk-ant-dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CORRAL_CLAUDE": str(self.project / "target/agent/claude"),
        }
