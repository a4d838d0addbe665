"""`as_user.py UID [--no-ptrace] CMD...`: run a command as an ordinary user. Needs root.

The interpreter and the checkout may lie in a folder that only root can enter. A private mount
namespace gives this one command a view in which just those are open.
"""

import ctypes
import os
import struct
import sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
SYS_PTRACE, EPERM = 101, 1


def check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind, flags, options=None):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_long(flags), options))


def open_up(folders):
    check(libc.unshare(CLONE_NEWNS))
    mount("none", "/", None, MS_REC | MS_PRIVATE)
    handles = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders)}
    for folder, handle in handles.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                mount("none", parent, b"tmpfs", 0, b"mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            mount(f"/proc/self/fd/{handle}", folder, None, MS_BIND | MS_REC)


def deny_ptrace():
    """As a container's seccomp profile does."""
    rules = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, SYS_PTRACE),
        (6, 0, 0, 0x50000 | EPERM),
        (6, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    check(libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0))))
    check(libc.prctl(22, ctypes.c_long(2), struct.pack("HP", len(rules), ctypes.addressof(code))))


user, *command = sys.argv[1:]
os.umask(0o022)
open_up({Path(sys.base_prefix), Path(sys.prefix), Path(__file__).resolve().parents[2]})
os.chdir("/")
os.setgroups([])
os.setgid(int(user))
os.setuid(int(user))
if command[0] == "--no-ptrace":
    deny_ptrace()
    del command[0]
os.execv(command[0], command)
