"""Reach the probe in a process, planting it first where there is none."""

from __future__ import annotations

import socket
import threading
import time

import psutil

from mlwatch.attach import errors, target
from mlwatch.attach.errors import inject_command
from mlwatch.attach.link import Link, LinkClosed, ProbeError, dial
from mlwatch.attach.planting import plant
from mlwatch.attach.target import find_process
from mlwatch.errors import AttachError
from mlwatch.probes import wire

__all__ = ["Link", "LinkClosed", "ProbeError", "connect", "find_process", "inject_command"]

ANSWER_S = 15.0
# The clocks agree unless the job has a time namespace; a smaller difference is only latency.
_SAME_CLOCK_S = 1.0


def connect(
    process: psutil.Process, *, may_plant: bool = True, stop: threading.Event | None = None
) -> Link:
    """Raises AttachError."""
    stop = stop or threading.Event()
    try:
        target.check_owner(process)
        target.check_running(process)
        connection = dial(process)
        if connection is None and may_plant:
            plant(process)
            connection = await_probe(process, ANSWER_S, stop)
    except psutil.NoSuchProcess:
        raise errors.NoSuchProcess(process.pid) from None
    if connection is None:
        raise errors.ProbeSilent(process.pid)
    return _greet(process.pid, Link(connection), stop)


def await_probe(
    process: psutil.Process, seconds: float, stop: threading.Event
) -> socket.socket | None:
    deadline = time.monotonic() + seconds
    while (connection := dial(process)) is None and time.monotonic() < deadline:
        if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
            raise errors.NoSuchProcess(process.pid)
        if stop.wait(0.01):
            break
    return connection


def _greet(pid: int, link: Link, stop: threading.Event) -> Link:
    answer, deadline = link.send("hello")[1], time.monotonic() + ANSWER_S
    while not answer.done() and time.monotonic() < deadline and not stop.wait(0.002):
        pass
    try:
        hello = answer.result(0)
    except (LinkClosed, ProbeError, TimeoutError):
        link.close()
        raise errors.ProbeSilent(pid) from None
    if hello.get("version") != wire.VERSION:
        link.close()
        raise AttachError(
            f"Process {pid} already holds the probe of another mlwatch release.",
            hint="Attach with the release that planted it.",
        )
    offset = link.heard_at - hello["now"]
    link.clock_offset = offset if abs(offset) > _SAME_CLOCK_S else 0.0
    link.in_force = hello["in_force"]
    return link
