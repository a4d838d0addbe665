"""Borrow one of the job's threads for two calls: `mmap`, and a stub that starts a new thread.

From the first change to the last, the thread can finish by itself (see `sigframe`), so the
monitor may die at any instruction of this file.
"""

from __future__ import annotations

import itertools
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from mlwatch.attach import errors, safe_places, sigframe, stub
from mlwatch.attach.ptrace import Registers, ThreadGone, Tracee
from mlwatch.attach.symbols import Interpreter, StillStarting
from mlwatch.system import procfs

SEARCH_S = 5.0
_SYS_MMAP, _SYS_RT_SIGRETURN, _ENOSYS = 9, 15, 38
_DIRECTION_FLAG = 0x400
_FAULTS = (4, 7, 8, 11, 31)  # which kill outright when blocked
# libc's own. With one of them, `setuid` waits for every thread, and so for the probe's.
_OF_GLIBC, _OF_MUSL = (32, 33), (32, 33, 34)


def _mask_for(interpreter: Interpreter) -> int:
    """Return the signal mask for the borrowed thread, which the probe's threads inherit."""
    let_in = _FAULTS + (_OF_MUSL if interpreter.is_on_musl else _OF_GLIBC)
    return (2**64 - 1) & ~sum(1 << (number - 1) for number in let_in)


class _Borrowed:
    def __init__(
        self, tracee: Tracee, memory: int, saved: Registers, interpreter: Interpreter
    ) -> None:
        sigreturn, self._blocked = interpreter.sigreturn, _mask_for(interpreter)
        self._tracee, self._saved, self._sigreturn = tracee, saved, sigreturn
        self._vector_state, self._mask = tracee.vector_state(), tracee.signal_mask()
        self._frame, frame = sigframe.build(saved, self._vector_state, self._mask, sigreturn)
        _write(memory, self._frame, frame)

    def call(self, function: int, **arguments: int) -> int | None:
        """Run a function to its end. Returns the result of its last `mmap` system call."""
        tracee, flags = self._tracee, self._saved.eflags & ~_DIRECTION_FLAG
        start = self._saved.but(rsp=self._frame, rax=0, orig_rax=-1, eflags=flags)
        # Registers before the mask: only they lead to the frame that would restore the mask.
        tracee.set_registers(start.but(rip=function, **arguments))
        tracee.set_signal_mask(self._blocked)
        mapped = None
        while True:
            if tracee.run_to_syscall() != "syscall":
                continue
            now = tracee.registers()
            if now.orig_rax == _SYS_MMAP and now.rax != -_ENOSYS:
                mapped = now.rax
            if now.orig_rax == _SYS_RT_SIGRETURN and now.rsp == self._frame + 8:
                break
        # Skip rt_sigreturn, which would forget how long an interrupted sleep has left, but stay
        # in front of it.
        tracee.set_registers(now.but(orig_rax=-1, rip=self._sigreturn))
        tracee.park()
        return mapped

    def give_back(self) -> None:
        self._tracee.set_vector_state(self._vector_state)
        self._tracee.set_signal_mask(self._mask)
        self._tracee.set_registers(self._saved)


def _write(memory: int, address: int, data: bytes) -> None:
    if os.pwrite(memory, data, address) != len(data):
        raise OSError("the job's memory cannot be written")


def _plant(borrowed: _Borrowed, memory: int, interpreter: Interpreter, image: bytes) -> None:
    address = borrowed.call(
        interpreter.addresses["mmap"],
        rdi=0,
        rsi=len(image),
        rdx=mmap.PROT_READ | mmap.PROT_EXEC,
        rcx=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
        r8=-1,
        r9=0,
    )
    try:
        if address is None or address < 0:
            raise OSError("the job may not map executable memory")
        _write(memory, address, image)
    except OSError:
        borrowed.give_back()
        raise
    borrowed.call(address)
    borrowed.give_back()


def _try_thread(
    process: psutil.Process, thread: int, interpreter: Interpreter, image: bytes
) -> float | None:
    """Inject through one thread, and return how long it was stopped.

    Returns None if the thread was not at a safe place.
    """
    pid = process.pid
    mapped, program = procfs.mappings(pid), os.readlink(f"/proc/{pid}/exe")
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as file:
        memory, tracee, started = file.fileno(), Tracee(thread), time.perf_counter()
        try:
            # Once seized, its number cannot pass to another process.
            if not process.is_running():
                raise errors.NoSuchProcess(pid)
            stop = tracee.interrupt()
            if stop == "group":
                raise errors.Suspended(pid)
            saved = tracee.registers()
            if stop != "interrupt" or not safe_places.is_safe(pid, thread, saved, mapped, program):
                return None
            # After an exec, the addresses are those of a program that is no longer there.
            if not interpreter.is_in(memory):
                raise StillStarting
            _plant(_Borrowed(tracee, memory, saved, interpreter), memory, interpreter, image)
        finally:
            tracee.detach()
        return time.perf_counter() - started


def inject(process: psutil.Process, interpreter: Interpreter, source: str) -> float:
    """Run `source` in a new thread of the job, and return how long the borrowed thread paused."""
    pid, image = process.pid, stub.assemble(interpreter.addresses, source)
    deadline = time.monotonic() + SEARCH_S
    for attempt in itertools.count():
        # The main thread is the best known. The others help where it stays in one long call.
        threads = procfs.threads(pid)
        thread = pid if attempt < 20 or attempt % 2 else threads[attempt // 2 % len(threads)]
        status = procfs.status(pid, thread)
        if "shstk" in status.get("x86_Thread_features", ""):
            raise errors.CannotInject(pid, "it runs with a hardware shadow stack")
        if process.status() == psutil.STATUS_ZOMBIE:
            raise errors.NoSuchProcess(pid)
        # A thread in uninterruptible sleep would not stop until that ends.
        if status.get("State", "D")[0] not in "DZ":
            # When a tracer thread ends, the kernel lets go of its tracee, in whatever state. One
            # that had died in our hands would otherwise hold up the job's exit or exec.
            with ThreadPoolExecutor(1, "mlwatch-tracer") as tracer, suppress(ThreadGone):
                pause = tracer.submit(_try_thread, process, thread, interpreter, image).result()
                if pause is not None:
                    return pause
        if time.monotonic() > deadline:
            break
        time.sleep(0.002)
    raise errors.CannotInject(pid, "none of its threads reached a point where attaching is safe")
