"""Makes a seeded sequence of calls on a few names in the working directory. Prints each result, and then the tree."""

import errno
import os
import random
import socket
import stat
import sys
from collections.abc import Callable

NAMES = ["a", "b", "c", "a/a", "a/b", "b/a", "b/c", "a/b/c", "a/b/../c", "a/.", "b/", "c/", "./c", "a//b/", ""]
TARGETS = ["a", "b", "c", "a/b", "missing", "b/"]
FLAGS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]
# docs/kernels.md has the difference.
LANDLOCK_HOLDS_TRUNCATION = [int(part) for part in os.uname().release.split(".")[:2]] >= [6, 2]
MODES = [0o755, 0o700, 0o644, 0o777, 0o555, 0o600, 0o400]
chance = random.Random(int(sys.argv[1]))


def write(path: str, flags: int, mode: int) -> None:
    descriptor = os.open(path, flags | os.O_NONBLOCK, mode)
    try:
        os.write(descriptor, bytes([chance.randrange(256)]))
        os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IRUSR)
    finally:
        os.close(descriptor)


def bind(path: str) -> str:
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path or "c")
        address = str(server.getsockname())
        # Through a link, a socket reports only its own name.
        return "" if any(os.path.islink(name) for name in ["a", "b", "a/b"]) else address


def next_call() -> tuple[str, Callable[[], object]]:
    one, other, mode, target = chance.choice(NAMES), chance.choice(NAMES), chance.choice(MODES), chance.choice(TARGETS)
    flags = chance.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | chance.choice(FLAGS) | chance.choice(FLAGS)
    if not flags & os.O_ACCMODE and not LANDLOCK_HOLDS_TRUNCATION:
        flags &= ~os.O_TRUNC
    follow = chance.random() < 0.5
    calls: list[tuple[int, str, Callable[[], object]]] = [
        (6, f"open {one} {flags:o} {mode:o}", lambda: write(one, flags, mode)),
        (5, f"mkdir {one} {mode:o}", lambda: os.mkdir(one, mode | 0o500)),
        (5, f"rename {one} {other}", lambda: os.rename(one, other)),
        (3, f"unlink {one}", lambda: os.unlink(one)),
        (2, f"rmdir {one}", lambda: os.rmdir(one)),
        (2, f"symlink {target} {one}", lambda: os.symlink(target, one)),
        (
            0 if "--no-links" in sys.argv else 2,
            f"link {one} {other} {follow}",
            lambda: os.link(one, other, follow_symlinks=follow, src_dir_fd=here),
        ),
        (2, f"chmod {one} {mode:o}", lambda: os.chmod(one, mode | 0o500)),
        (1, f"truncate {one}", lambda: os.truncate(one, 3)),
        (1, f"utime {one} {follow}", lambda: os.utime(one, ns=(5, 7), follow_symlinks=follow)),
        (1, f"chown {one} {follow}", lambda: os.chown(one, os.getuid(), -1, follow_symlinks=follow)),
        (1, f"setxattr {one} {follow}", lambda: os.setxattr(one, "user.a", b"1", follow_symlinks=follow)),
        (1, f"mkfifo {one}", lambda: os.mkfifo(one, mode)),
        (1, f"bind {one}", lambda: bind(one)),
        (1, "umask", lambda: os.umask(0o077 if follow else 0o002) & 0),
    ]
    return chance.choices(calls, [weight for weight, _, _ in calls])[0][1:]


def describe(path: str) -> str:
    found = os.lstat(path)
    if stat.S_ISREG(found.st_mode):
        with open(path, "rb") as file:
            return f"{found.st_mode:o} {found.st_nlink} {file.read()!r} {os.listxattr(path)} {found.st_mtime_ns == 7}"
    return os.readlink(path) if stat.S_ISLNK(found.st_mode) else f"{found.st_mode:o}"


os.umask(0o022)
here = os.open(".", os.O_RDONLY)
for _ in range(int(sys.argv[2])):
    text, call = next_call()
    try:
        print(text, call())
    except OSError as error:
        print(text, errno.errorcode[error.errno or 0])
    os.fchmod(here, 0o755)
for directory, directories, files in os.walk("."):
    directories.sort()
    for name in sorted(directories + files):
        print(directory, name, describe(os.path.join(directory, name)))
