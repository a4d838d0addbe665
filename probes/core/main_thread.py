"""Have the main thread do something as soon as it next runs Python, wherever that is."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

_ADD_CALL = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
# Python's own C function runs the action, so that an error from a signal handler reaches the job.
_TEST_TRUTH = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)


class _Errand:
    action: Callable[[], object] | None = None

    def __bool__(self) -> bool:
        action, self.action = self.action, None
        if action:
            action()
        return False


_errand = _Errand()  # Python's queue does not keep it alive


def call_in_main_thread(action: Callable[[], object]) -> None:
    """Queue `action` to run in the main thread. Does nothing while an earlier one is waiting."""
    if _errand.action is None:
        _errand.action = action
        if _ADD_CALL(_TEST_TRUTH, _errand):
            _errand.action = None
