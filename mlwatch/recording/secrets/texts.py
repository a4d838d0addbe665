"""Reach every text in a record, whatever its fields are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_NUMBERS = (int, float, bool, int | None, float | None, list[int], dict[int, int])


@functools.cache
def _fields_with_text(kind: type[msgspec.Struct]) -> list[Callable[[Any], Any]]:
    fields = msgspec.structs.fields(kind)
    return [attrgetter(field.name) for field in fields if field.type not in _NUMBERS]


def collect(values: Iterable[Any], texts: set[str]) -> None:
    """Add the texts of values that have one type. Going by columns keeps the loops in C."""
    if not (column := list(filter(None, values))):
        return
    first = column[0]
    if isinstance(first, str):
        texts.update(column)
    elif isinstance(first, msgspec.Struct):
        for field in _fields_with_text(type(first)):
            collect(map(field, column), texts)
    elif isinstance(first, list | tuple | dict):
        collect(chain.from_iterable(column), texts)
        if isinstance(first, dict):
            collect(chain.from_iterable(map(dict.values, column)), texts)


def changed(value: T, change: Callable[[str], str]) -> T:
    """Return a copy in which every string, dictionary keys too, has been through `change`."""
    copy: Any = value
    if isinstance(value, str):
        copy = change(value)
    elif isinstance(value, dict):
        copy = {changed(key, change): changed(item, change) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        copy = type(value)(changed(item, change) for item in value)
    elif isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value).items()
        copy = msgspec.structs.replace(value, **{k: changed(v, change) for k, v in fields})
    return copy  # type: ignore[no-any-return]
