"""Classify the code that a step runs by its origin, and list the names that it can use."""

from __future__ import annotations

import dis
import enum
import sys
from types import CodeType

from ....bootstrap import PACKAGE
from ....core.frames import STANDARD_LIBRARY, module_file

FRAMEWORKS = ("tensorflow", "keras", "tf_keras")
_CALCULATING = (
    *("numpy", "einops", "ml_dtypes", "math", "cmath", "numbers", "operator", "_operator"),
    *("functools", "_functools", "itertools", "collections", "_collections", "contextlib"),
    *("abc", "_abc", "copy", "dataclasses", "enum", "types", "typing"),
)
# With one of these, code can reach an attribute that it does not name.
_REFLECTION = {
    *("getattr", "setattr", "delattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__"),
    *("__setattr__", "attrgetter", "methodcaller", "copy", "deepcopy", "asdict", "astuple"),
    *("replace", "getattr_static", "MATCH_CLASS"),
}
_MODE_QUESTIONS = {"executing_eagerly", "inside_function", "init_scope", "is_symbolic_tensor"}


class Unfit(Exception):
    """Raised when a step cannot safely be replaced by a tf.function trace.

    The message gives the reason. It is shown after a colon, and starts with "it", for the step.
    """


class Origin(enum.Enum):
    TRUSTED = "keeps its state in objects, or reaches outside through calls that can be seen"
    OUTSIDE = "the rest of the standard library: clocks, files, queues, logs"
    FOLLOWED = "the user's code and other libraries', of which nothing is assumed"


def origin_of(module: object) -> Origin:
    package = module.partition(".")[0] if type(module) is str else ""
    if package in (*FRAMEWORKS, *_CALCULATING, PACKAGE):
        return Origin.TRUSTED
    file = module_file(sys.modules.get(package)) or ""
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages" not in file
    if package in sys.builtin_module_names or (is_standard and package != "__main__"):
        return Origin.OUTSIDE
    return Origin.FOLLOWED


class Names:
    """The globals and attributes that a code object mentions, on any of its lines."""

    def __init__(self, code: CodeType) -> None:
        instructions = list(dis.get_instructions(code))
        operations = {each.opname for each in instructions}
        self.globals = {e.argval for e in instructions if e.opname.endswith(("_GLOBAL", "_NAME"))}
        self.attributes = {
            each.argval for each in instructions if each.opname.endswith(("_ATTR", "_METHOD"))
        } & set(code.co_names)
        self.reflects = not _REFLECTION.isdisjoint({*code.co_names, *operations})
        if "IMPORT_NAME" in operations:
            raise Unfit(f"it imports a module, in {code.co_name}")
        if not _MODE_QUESTIONS.isdisjoint(code.co_names):
            raise Unfit(f"it asks whether it runs eagerly, in {code.co_name}")
