#!/usr/bin/env python3
"""Usage: seccomp.py DEFAULT >corral.json

Prints a container runtime's default seccomp profile with the calls added that Corral needs, and names those on standard
error. Podman's default is /usr/share/containers/seccomp.json. Docker's is seccomp/default.json in moby/profiles.

The result is for this machine's architecture and a container without capabilities. It has no conditions on either,
since the OCI format has none, and a runtime that reads only that format would apply each such rule regardless.
"""

import json
import platform
import sys
from typing import Any

Json = dict[str, Any]

NEEDED = [
    # The sandbox's namespaces, and its host name.
    *("unshare", "sethostname"),
    # Its file tree.
    *("open_tree", "fsopen", "fsconfig", "fsmount", "move_mount", "mount_setattr", "mount", "pivot_root", "umount2"),
    # The file broker borrows a job's descriptors.
    "pidfd_getfd",
]
ALLOW = "SCMP_ACT_ALLOW"
# What a rule's conditions call a machine, and what seccomp does.
MACHINES = {"x86_64": ("amd64", "SCMP_ARCH_X86_64"), "aarch64": ("arm64", "SCMP_ARCH_AARCH64")}


def applies(rule: Json, machine: str) -> bool:
    """`minKernel` counts as met: the defaults ask for older kernels than Corral does."""
    only, unless = rule.get("includes") or {}, rule.get("excludes") or {}
    if only.get("caps") or unless.get("minKernel"):
        return False
    return machine in (only.get("arches") or [machine]) and machine not in (unless.get("arches") or [])


def derive(default: Json) -> Json:
    """The additions, if any, are the last rule of the result."""
    machine, architecture = MACHINES[platform.machine()]
    rules = [
        {key: rule[key] for key in ("names", "action", "errnoRet", "args") if rule.get(key)}
        for rule in default["syscalls"]
        if applies(rule, machine)
    ]
    allowed = {name for rule in rules if rule["action"] == ALLOW and "args" not in rule for name in rule["names"]}
    added = [name for name in NEEDED if name not in allowed]
    for rule in rules:
        rule["names"] = [name for name in rule["names"] if name not in added]

    kept = ("defaultAction", "defaultErrnoRet", "architectures")
    profile: Json = {key: default[key] for key in kept if key in default}
    for entry in default.get("archMap", []):
        if entry["architecture"] == architecture:
            profile["architectures"] = [architecture, *(entry["subArchitectures"] or [])]
    profile["syscalls"] = [rule for rule in [*rules, {"names": added, "action": ALLOW}] if rule["names"]]
    print("added:", *added, file=sys.stderr)
    return profile


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    if platform.machine() not in MACHINES:
        sys.exit(f"seccomp.py: Corral does not run on {platform.machine()}")
    try:
        with open(sys.argv[1]) as file:
            profile = derive(json.load(file))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"seccomp.py: cannot read {sys.argv[1]} as a seccomp profile: {error}")
    print(json.dumps(profile, indent=2))


if __name__ == "__main__":
    main()
