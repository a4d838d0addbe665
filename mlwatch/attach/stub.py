"""The few instructions that start a thread in the job and run the probe's bootstrap in it."""

from __future__ import annotations

import struct

_CODE = (
    # launch: runs on the borrowed thread, and leaves its errno as it was.
    "53 4154 50",  # push rbx; push r12; push rax (room for the pthread_t)
    "ff15f6000000 4889c3 448b20",  # rbx = __errno_location(); r12d = errno
    "4889e7 31f6 488d1510000000 31c9",  # arguments: rsp, NULL, entry, NULL
    "ff15e4000000",  # call pthread_create
    "448923 59 415c 5b c3",  # errno = r12d; pop rcx; pop r12; pop rbx; ret
    # entry: the new thread.
    "53",  # push rbx
    "ff15dd000000 4889c7 ff15dc000000",  # pthread_detach(pthread_self())
    "bbf4010000",  # ebx = 500 tries, for an interpreter that is starting or ending
    "ff15e1000000 85c0 7511",  # wait: if Py_IsInitialized(), go to run
    "bf10270000 ff15ca000000",  # usleep(10000)
    "ffcb 75e7 eb1f",  # if --ebx, go to wait; else go to done
    "ff15ce000000 89c3",  # run: ebx = PyGILState_Ensure()
    "488d3ddd000000 31f6 ff15c5000000",  # PyRun_SimpleStringFlags(source, NULL)
    "89df ff15c5000000",  # PyGILState_Release(ebx)
    "31c0 5b c3",  # done: return NULL
)
# The calls go through this table of addresses. The source text follows it.
_TABLE_OFFSET = 0x100
_TABLE = (
    *("__errno_location", "pthread_create", "pthread_self", "pthread_detach", "usleep"),
    *("Py_IsInitialized", "PyGILState_Ensure", "PyRun_SimpleStringFlags", "PyGILState_Release"),
)


def assemble(addresses: dict[str, int], source: str) -> bytes:
    code = bytes.fromhex(" ".join(_CODE)).ljust(_TABLE_OFFSET, b"\xcc")
    table = b"".join(struct.pack("<Q", addresses[name]) for name in _TABLE)
    return code + table + source.encode("ascii") + b"\0"
