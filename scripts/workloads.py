"""The everyday jobs that scripts/bench times with and without the file broker."""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import registry
from rig import PROJECT, Rig, as_root

FETCHED = "target/workloads"
CRATES = 'regex-lite = "=0.1.9"\nserde_json = "=1.0.157"\nhex = "=0.4.3"'
PACKAGES = {
    "eslint": "9.39.1",
    "express": "5.1.0",
    "typescript": "5.9.3",
    "yargs": "17.7.2",
    "nunjucks": "3.2.4",
    "winston": "3.17.0",
}
GIT = "git -c user.name=Rig -c user.email=rig@example.test"


@dataclass(frozen=True)
class Workload:
    prepare: Callable[[Rig], None]
    # This runs unconfined before each round, and is not timed.
    reset: str
    script: str
    rounds: int


def fetch(rows: list[str]) -> None:
    """Download what these rows need, unless that has been done."""
    crate, package = PROJECT / FETCHED / "cargo", PROJECT / FETCHED / "npm"

    def run(directory: Path, *command: str) -> str:
        return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True, umask=0o022).stdout

    if "cargo" in rows and not (crate / "toolchain").exists():
        (crate / "src").mkdir(parents=True, exist_ok=True)
        (crate / ".cargo").mkdir(exist_ok=True)
        (crate / "src/main.rs").write_text("fn main() {}\n")
        manifest = f'[package]\nname = "a"\nedition = "2021"\n[workspace]\n[dependencies]\n{CRATES}\n'
        (crate / "Cargo.toml").write_text(manifest)
        (crate / ".cargo/config.toml").write_text(run(crate, "cargo", "vendor", "--respect-source-config"))
        (crate / "toolchain").write_text(run(crate, "rustc", "--print", "sysroot").strip())
    if {"npm", "warm", "install"} & set(rows) and not (package / ".npmrc").exists():
        package.mkdir(parents=True, exist_ok=True)
        (package / "package.json").write_text(json.dumps({"private": True, "dependencies": PACKAGES}))
        # The first writes the lock file, and the second caches what the timed command asks for.
        for command in ("install", "ci"):
            run(package, "npm", command, "--cache", "cache", "--ignore-scripts", "--no-audit", "--no-fund")
        (package / ".npmrc").write_text(f"registry={run(package, 'npm', 'config', 'get', 'registry')}cache=cache\n")
        shutil.rmtree(package / "node_modules")


def copy_crate(rig: Rig) -> None:
    shutil.copytree(rig.project / FETCHED / "cargo", rig.workspace, dirs_exist_ok=True)
    (rig.home / "rust").mkdir()
    with as_root():
        rig.admin("mount", "-n", "--bind", Path("toolchain").read_text(), rig.home / "rust")
    rig.env["PATH"] = f"{rig.home}/rust/bin:{rig.env['PATH']}"


def copy_package(rig: Rig) -> None:
    shutil.copytree(rig.project / FETCHED / "npm", rig.workspace, dirs_exist_ok=True)


def share_cache(rig: Rig) -> None:
    """The cache is the user's own, which another project has filled."""
    copy_package(rig)
    (rig.workspace / "cache").rename(rig.home / ".npm")
    settings = rig.workspace / ".npmrc"
    settings.write_text(settings.read_text().replace("cache=cache", ""))


def serve_packages(rig: Rig) -> None:
    fetched = rig.project / FETCHED / "npm"
    for name in ("package.json", "package-lock.json"):
        shutil.copy(fetched / name, rig.workspace)
    registry.publish(rig.workspace / "package-lock.json", fetched / "cache")
    registry.start(rig)


def write_tests(rig: Rig) -> None:
    test = "def test_{0}(tmp_path):\n    (tmp_path / 'a').write_text('{0}')\n    assert (tmp_path / 'a').read_text()\n"
    for module in range(50):
        (rig.workspace / f"test_{module}.py").write_text("\n".join(test.format(number) for number in range(10)))


def commit_tree(rig: Rig) -> None:
    rig.run(["sh", "-ec", f"{GIT} commit -qm empty --allow-empty; git switch -qc full"])
    for number in range(10_000):
        (rig.workspace / str(number // 20)).mkdir(exist_ok=True)
        lines = (f"int f{number}_{line}(void) {{ return {number * line}; }}\n" for line in range(250))
        (rig.workspace / f"{number // 20}/{number}.c").write_text("".join(lines))
    rig.run(["sh", "-ec", f"git add -A; {GIT} -c gc.auto=0 commit -qm full; git gc -q"])


CARGO = Workload(copy_crate, "rm -rf target", "cargo build --quiet --offline", 5)
NPM = Workload(copy_package, "rm -rf node_modules", "npm ci --offline --ignore-scripts --no-audit --no-fund", 9)
WARM = Workload(share_cache, NPM.reset, NPM.script, 9)
INSTALL = Workload(
    serve_packages, "rm -rf node_modules cache", "npm ci --cache cache --ignore-scripts --no-audit --no-fund", 9
)
PYTEST = Workload(write_tests, "rm -rf __pycache__ .pytest_cache", "/usr/bin/python3 -m pytest -q", 11)
CHECKOUT = Workload(commit_tree, "git switch -q main", "git switch -q full", 11)
SEARCH = Workload(commit_tree, "true", "grep -rc 77 . | wc -l; rg -c 77 | wc -l; cat */*.c | cksum; git grep -c 77", 11)
