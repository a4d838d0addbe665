"""Send every call of a function elsewhere, however the job has bound or imported it."""

from __future__ import annotations

import inspect
import types
from typing import Any

from ....bootstrap import FILE_PREFIX

_HOOK = "_mlwatch_call"
# New code for a function must have as many free variables as the old.
_TEMPLATE = """
def outer({free}):
    def redirected(*args, {hook}, **kwargs):
        [{free}] if False else None
        return {hook}(*args, **kwargs)
    return redirected
"""


class Redirection:
    def __init__(self, function: Any, replacement: Any) -> None:
        self._function = function
        self._code, self._defaults = function.__code__, function.__kwdefaults__
        free = [f"free{number}" for number in range(len(self._code.co_freevars))]
        source = _TEMPLATE.format(free=", ".join(free), hook=_HOOK)
        names: dict[str, Any] = {}
        exec(compile(source, f"{FILE_PREFIX}redirected", "exec"), names)
        self._stand_in = names["outer"](*free).__code__
        function.__signature__ = inspect.signature(function)
        function.__kwdefaults__ = {**(self._defaults or {}), _HOOK: replacement}
        function.__code__ = self._stand_in

    def undo(self) -> None:
        function = self._function
        if function.__code__ is self._stand_in:
            function.__code__ = self._code
            function.__kwdefaults__ = self._defaults
            del function.__signature__

    @staticmethod
    def copy_of(function: Any) -> Any:
        copy = types.FunctionType(
            function.__code__,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy
