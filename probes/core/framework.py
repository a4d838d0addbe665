"""What a framework declares, and the one place where the rest of the probe looks it up."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from .atomic import Query
from .frames import LIBRARIES, imported

# The functions in each file, by a part of its path. No functions means all of them.
Places = Mapping[str, tuple[str, ...]]


class Framework:
    """Each folder in `frameworks/` subclasses this, and overrides what it has.

    Components are named as "module.Class" within the folder, and loaded only when needed.
    """

    package = title = ""
    libraries: tuple[str, ...] = ()  # packages built on it, which are never the user's code

    observers: tuple[str, ...] = ()
    traces: Mapping[str, str] = {}
    remedies: Mapping[str, str] = {}
    # Its side of the remedies that serve several frameworks, each of which defines the interface.
    adapters: Mapping[str, str] = {}

    # For stack samples. All but `phases` and `collectives` are parts of file paths.
    phases: Mapping[str, Places] = {}
    collectives: Places = {}  # where a rank waits for the others
    model_runners: tuple[str, ...] = ()  # where a memory peak is a whole model's, not one call's
    op_dispatchers: tuple[str, ...] = ()  # where Python's time for each op may outweigh the op
    input_threads: tuple[str, ...] = ()  # the first frame of a thread that makes input

    # For the census. Classes are named as "package.Class", and their subclasses count too.
    sizer: str | None = None
    model_classes: tuple[str, ...] = ()
    optimizer_classes: tuple[str, ...] = ()
    opaque_classes: tuple[str, ...] = ()  # large, and with nothing of the user's inside
    member_tables: Mapping[str, tuple[str, ...]] = {}  # dicts whose entries act as attributes

    host_pool_title = ""
    stand_in_marks: Mapping[str, object] = {}  # attributes to set on every wrapper of ours

    def load(self, entry: str) -> Any:
        return load(entry, type(self).__module__)

    def runtime_facts(self) -> dict[str, bool]:
        return {}

    def rank_and_world_size(self) -> tuple[int, int] | None:
        return None

    def shape_queries(self, value: Query) -> dict[int, Query]:
        """How to read the shape of `value`, by the id of each plain tensor class."""
        return {}

    def optimizer_update(self) -> tuple[Any, str] | None:
        """The class and method through which another framework's step updates the weights."""
        return None

    def host_pool(self) -> tuple[int, int] | None:
        """Bytes in use and at the peak, in a host allocator that never gives memory back."""
        return None

    def gpu_gauge(self, index: int) -> Callable[[], int] | None:
        """Reads the bytes in use on that GPU, from the job's own thread."""
        return None

    def active_compiler(self) -> str | None:
        """The name of a compiler of Python frames, once the job has used it."""
        return None

    def hide_probe_code(self) -> None:
        """Keep that compiler from compiling the probe's functions."""

    def compiling_check(self, function: Any) -> Callable[[], bool] | None:
        """For a function that the compiler may inline: tells whether it is doing so now."""
        return None


FRAMEWORKS: list[Framework] = []


def register(*frameworks: Framework) -> None:
    FRAMEWORKS.extend(frameworks)
    LIBRARIES.extend(name for each in frameworks for name in (each.package, *each.libraries))


def frameworks_in_use() -> list[Framework]:
    return [framework for framework in FRAMEWORKS if imported(framework.package)]


@functools.cache
def load(entry: str, home: str) -> Any:
    module, _, name = entry.rpartition(".")
    return getattr(importlib.import_module(f"{home}.{module}"), name)


def hide_probe_code() -> None:
    for framework in FRAMEWORKS:
        framework.hide_probe_code()
