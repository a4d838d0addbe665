"""Child processes and verdicts, for the benchmarks that attach."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def job(source: str, *args: object) -> Iterator[subprocess.Popen[str]]:
    """Yields once the job has printed its first line."""
    pipe, command = subprocess.PIPE, [sys.executable, "-c", source, *map(str, args)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline(), "the job did not start"
            yield process
        finally:
            process.kill()


def ask(process: subprocess.Popen[str]) -> list[float]:
    """Let the job go on, and return the numbers on its next line."""
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return [float(word) for word in process.stdout.readline().split()]


def judge(
    what: str, value: float, target: float, limit: float | None = None, form: str = "{:.3g}"
) -> bool:
    """Prints a figure beside its target, and returns False for a regression.

    Where the target is known to be missed, `limit` is the figure above which it is a regression.
    """
    has_held = value <= (target if limit is None else limit)
    mark = "ok  " if value <= target else "miss" if has_held else "FAIL"
    known = "" if limit is None else f", fails above {form.format(limit)}"
    print(f"{mark} {what}: {form.format(value)} (target {form.format(target)}{known})", flush=True)
    return has_held
