"""Work that may wait runs on other threads, and its result comes back on the interface thread.

`work` must hold no widget: the last reference to one must never be dropped on another thread.
"""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

from PySide6.QtCore import QObject, Qt, Signal
from shiboken6 import isValid

from mlwatch.errors import MlwatchError

T = TypeVar("T")
Failed = Callable[[MlwatchError], None]


class _Courier(QObject):
    arrived = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        # Painting gives up the GIL at many calls, and by default waits 5 ms to get it back.
        sys.setswitchinterval(0.001)
        self.readers = ThreadPoolExecutor(4, "mlwatch-read")
        self._tickets = itertools.count()
        self._waiting: dict[int, tuple[QObject, Callable[[Any], None], Failed]] = {}
        self.arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def errand(
        self, owner: QObject, work: Callable[[], T], done: Callable[[T], None], failed: Failed
    ) -> Callable[[], None]:
        ticket = next(self._tickets)
        self._waiting[ticket] = owner, done, failed
        return functools.partial(self._perform, ticket, work)

    def _perform(self, ticket: int, work: Callable[[], object]) -> None:
        result = error = None
        try:
            result = work()
        except Exception as caught:
            error = _explained(caught)
        with suppress(RuntimeError):  # the application has ended
            self.arrived.emit((ticket, result, error))

    def _deliver(self, parcel: tuple[int, object, MlwatchError | None]) -> None:
        ticket, result, error = parcel
        owner, done, failed = self._waiting.pop(ticket)
        if isValid(owner):
            done(result) if error is None else failed(error)


def _explained(error: Exception) -> MlwatchError:
    if isinstance(error, MlwatchError):
        return error
    if isinstance(error, OSError):
        return MlwatchError(str(error), hint="Check the path, its permissions and the free space.")
    traceback.print_exception(error)
    return MlwatchError(
        f"mlwatch hit an error of its own: {type(error).__name__}: {error}.",
        hint="Please report it, with the traceback from the terminal.",
    )


@functools.cache
def _courier() -> _Courier:
    return _Courier()


def start(
    owner: QObject,
    work: Callable[[], T],
    done: Callable[[T], None],
    failed: Failed,
    *,
    must_finish: bool = False,
) -> None:
    """Run `work` on its own thread. With `must_finish`, the program does not exit before it."""
    errand = _courier().errand(owner, work, done, failed)
    threading.Thread(target=errand, name="mlwatch-task", daemon=not must_finish).start()


def ignore(_: object) -> None:
    """Do nothing. This is the callback for a result that nobody needs."""


class Reader(Generic[T]):
    """Runs one request at a time. Of those made meanwhile, only the newest is kept."""

    def __init__(self, owner: QObject, done: Callable[[T], None], failed: Failed) -> None:
        self._owner, self._done, self._failed = owner, done, failed
        self._next: Callable[[], T] | None = None
        self.busy = False

    def request(self, work: Callable[[], T]) -> None:
        self._next = work
        if not self.busy:
            self._advance()

    def _advance(self) -> None:
        work, self._next = self._next, None
        self.busy = work is not None
        if work is not None:
            courier = _courier()
            courier.readers.submit(courier.errand(self._owner, work, self._succeed, self._fail))

    def _succeed(self, result: T) -> None:
        self._advance()
        self._done(result)

    def _fail(self, error: MlwatchError) -> None:
        self._advance()
        self._failed(error)


class Progress:
    """The progress of background work. A worker writes it, and the interface polls it."""

    def __init__(self, text: str, *, cancellable: bool = True) -> None:
        self.text = text
        self.cancellable = cancellable
        self.fraction: float | None = None
        self.cancel = threading.Event()

    def say(self, text: str) -> None:
        self.text = text

    def reach(self, fraction: float) -> None:
        self.fraction = fraction
