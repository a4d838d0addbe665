"""Where a thread can be borrowed: anywhere that it cannot be holding one of libc's locks."""

from __future__ import annotations

import errno
import re

from mlwatch.attach.ptrace import Registers
from mlwatch.attach.sigframe import RESTART_CODES
from mlwatch.system import procfs
from mlwatch.system.procfs import Mapping

_FUTEX, _FUTEX_WAIT, _FUTEX_WAIT_BITSET = 202, 0, 9
# What a contended lock of libc's own holds. musl's is the top bit, and a count of its threads.
_GLIBCS_LOCK, _MUSLS_LOCK = 2, range(2**31 + 1, 2**31 + 2**16)
# read, poll, select, pause, nanosleep, accept, recvfrom, recvmsg, wait4, restart_syscall,
# clock_nanosleep, epoll_wait, waitid, pselect6, ppoll, epoll_pwait, accept4
_WAITS = {0, 7, 23, 34, 35, 43, 45, 47, 61, 219, 230, 232, 247, 270, 271, 281, 288}
# The interpreter, and the numeric kernels in which a busy job spends nearly all its time.
_SAFE_CODE = re.compile(
    r"(lib)?python|libtorch_cpu|libtensorflow|lib(scipy_)?openblas|libmkl_|_multiarray_umath"
)
_STACK_NEEDED = 48 * 2**10


def _mapping_at(address: int, mapped: list[Mapping]) -> Mapping | None:
    return next((each for each in mapped if each.start <= address < each.end), None)


def is_waiting(registers: Registers) -> bool:
    if registers.rax not in (*RESTART_CODES, -errno.EINTR):
        return False
    if registers.orig_rax != _FUTEX:
        return registers.orig_rax in _WAITS
    # libc waits for its own locks with a plain FUTEX_WAIT, and may hold others meanwhile.
    operation, value = registers.rsi & 0x7F, registers.rdx & 0xFFFFFFFF
    is_libcs_lock = value == _GLIBCS_LOCK or value in _MUSLS_LOCK
    return bool(operation == _FUTEX_WAIT_BITSET or (operation == _FUTEX_WAIT and not is_libcs_lock))


def is_safe(
    pid: int, thread: int, registers: Registers, mapped: list[Mapping], program: str
) -> bool:
    stack = _mapping_at(registers.rsp, mapped)
    if stack is None or registers.rsp - stack.start < _STACK_NEEDED:
        return False
    if registers.orig_rax >= 0:
        return is_waiting(registers)
    code = _mapping_at(registers.rip, mapped)
    if code is None or not (code.path == program or _SAFE_CODE.match(code.name)):
        return False
    # A signal is blocked while its handler runs, and the handler may have interrupted malloc.
    status = procfs.status(pid, thread)
    return not int(status.get("SigBlk", "0"), 16) & int(status.get("SigCgt", "0"), 16)
