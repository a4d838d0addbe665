"""Each reason why the probe cannot get in, with the next step."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from mlwatch.errors import AttachError

_WITHOUT_PTRACE = "Start the job with `mlwatch run`, or add `import mlwatch; mlwatch.listen()`."


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def inject_command(pid: int) -> list[str]:
    """With full paths, since sudo and pkexec do not keep the user's PATH."""
    script = Path(sys.executable).with_name("mlwatch")
    program = [str(script)] if script.exists() else [sys.executable, "-m", "mlwatch"]
    return [*program, "inject", str(pid)]


class NoSuchProcess(AttachError):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"Cannot attach to process {pid}: there is no such process.",
            hint="Run `mlwatch ps` to list the running jobs.",
        )


class NotPython(AttachError):
    def __init__(self, pid: int, program: str, python_children: list[int]) -> None:
        children = ", ".join(map(str, python_children))
        super().__init__(
            f"Cannot attach to process {pid}: it is {program}, not a Python process.",
            hint=f"It has started Python as process {children}; attach to that."
            if children
            else "Run `mlwatch ps` to list the running jobs.",
        )


class OwnedByAnotherUser(AttachError):
    def __init__(self, pid: int, owner: str) -> None:
        super().__init__(
            f"Cannot attach to process {pid}: it belongs to {owner}.",
            hint=f"Run mlwatch as {owner}.",
        )


class PtraceDenied(AttachError):
    def __init__(self, pid: int, cause: str, *, root_can: bool) -> None:
        command = shlex.join(["sudo", *inject_command(pid)])
        if root_can and not is_root():
            hint, offered = f"Let the probe in with: {command}", command
        elif "Yama" in cause or sys.platform != "linux":
            hint, offered = _WITHOUT_PTRACE, None
        else:
            hint = f"In Docker, start the container with --cap-add SYS_PTRACE. {_WITHOUT_PTRACE}"
            offered = None
        super().__init__(f"Cannot attach to process {pid}: {cause}.", hint=hint, command=offered)


class Suspended(AttachError):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"Cannot attach to process {pid}: it is suspended.",
            hint=f"Resume it with `fg` or `kill -CONT {pid}`.",
        )


class AlreadyTraced(AttachError):
    def __init__(self, pid: int, tracer: str) -> None:
        super().__init__(
            f"Cannot attach to process {pid}: it is already traced by {tracer}.",
            hint="Detach that debugger or tracer first.",
        )


class UnsupportedPython(AttachError):
    def __init__(self, pid: int, what: str) -> None:
        super().__init__(
            f"Cannot attach to process {pid}: it runs {what}.",
            hint="Run the job under a standard build of CPython 3.9 to 3.14.",
        )


class CannotInject(AttachError):
    def __init__(self, pid: int, cause: str) -> None:
        super().__init__(f"Cannot attach to process {pid}: {cause}.", hint=_WITHOUT_PTRACE)


class ProbeSilent(AttachError):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"The probe in process {pid} does not answer.",
            hint="The job may be holding the GIL in one long call, or may have no writable /tmp. "
            "Try again once it makes progress.",
        )


class OtherRelease(AttachError):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"Process {pid} already holds the probe of an mlwatch release that this one cannot "
            "talk to.",
            hint="Attach with the release that planted it.",
        )
