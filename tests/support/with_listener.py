"""Runs a program under a seccomp filter that has a listener, which leaves it unable to make one of its own."""

import ctypes
import os
import platform
import struct
import subprocess
import sys

PR_SET_NO_NEW_PRIVS = 38
SET_MODE_FILTER = 1
NEW_LISTENER = 8
SECCOMP = {"x86_64": 317, "aarch64": 277}[platform.machine()]

libc = ctypes.CDLL(None, use_errno=True)
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0x7FFF0000))
program = struct.pack("HP", 1, ctypes.addressof(allow_all))
libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
if libc.syscall(SECCOMP, SET_MODE_FILTER, NEW_LISTENER, program) < 0:
    sys.exit(os.strerror(ctypes.get_errno()))
sys.exit(subprocess.call(sys.argv[1:]))
