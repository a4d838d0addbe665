"""Starts the probe in a job that mlwatch launches, by way of PYTHONPATH, and then steps aside.

It must also run on a Python that is too old for the probe, and so its annotations are quoted.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

WAIT_FOR_MONITOR_S = 3.0


def _restore_environment(here: str) -> None:
    """Leaves PYTHONPATH and `sys.path` as they would have been without mlwatch."""
    own = os.environ.pop("MLWATCH_OWN_PATH", "unset")
    given = os.environ.pop("PYTHONPATH", here).split(os.pathsep)
    # Where the variable was empty, a script's `$PYTHONPATH:src` would have begun with an empty
    # entry, which stands for the working folder.
    stand_in = [""] if own != "set" and len(given) > 1 else []
    entries = [new for entry in given for new in (stand_in if entry == here else [entry])]
    if entries or own != "unset":
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    place = sys.path.index(here)
    sys.path[place : place + 1] = map(os.path.abspath, stand_in)
    sys.path[:] = dict.fromkeys(sys.path)
    sys.path_importer_cache.pop(here, None)


@contextlib.contextmanager
def _ctrl_c_ends_the_process() -> "Iterator[None]":
    """Let Ctrl-C kill the process directly while this block runs.

    During start-up, Python would print a KeyboardInterrupt as a fatal error, and exit 1.
    """
    handler = _signal.getsignal(_signal.SIGINT)
    if handler is not _signal.default_int_handler:
        yield
        return
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    try:
        yield
    finally:
        _signal.signal(_signal.SIGINT, handler)


def _take(ticket: str) -> bool:
    """Delete the ticket file, and return whether it was there.

    Of the Pythons that a script starts, only the first finds it.
    """
    try:
        os.unlink(ticket)
    except OSError:
        return False
    return True


def _start_probe(folder: str, ticket: str) -> None:
    names: dict[str, Any] = {"__name__": "_mlwatch_bootstrap"}
    try:
        with open(os.path.join(folder, "bootstrap.py"), "rb") as file:
            exec(compile(file.read(), "<mlwatch>/bootstrap.py", "exec"), names)
        probe = names["start"](names["read_sources"](folder))
    finally:
        is_first = _take(ticket)  # also on failure, so that the monitor does not wait for a probe
    if not is_first:
        return
    # So that even a short job is seen from its first line.
    deadline = time.monotonic() + WAIT_FOR_MONITOR_S
    while not probe.listeners and time.monotonic() < deadline:
        time.sleep(0.005)


def _main() -> None:
    here = os.path.dirname(__file__)
    ticket = os.environ.pop("MLWATCH_TICKET", "")
    _restore_environment(here)
    # On failure the monitor says why, and measures from outside.
    with contextlib.suppress(Exception), _ctrl_c_ends_the_process():
        _start_probe(os.path.dirname(here), ticket)
    # Run the sitecustomize that this one hides, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_main()
