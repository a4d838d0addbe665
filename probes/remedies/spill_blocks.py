"""Find the block of memory behind an array or a tensor."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.atomic import Query, ask, choose, constant, read, together
from ..core.waiting import read_while_others_wait


class Block(NamedTuple):
    """An adapter makes one with these counts, which change if anything takes hold of the block."""

    address: int
    size: int
    counts: tuple[Query, ...] = ()
    # The counts at which only its holder refers to it. None: others may, whatever they are.
    alone: list[int] | None = None
    header: int = 0  # the bytes between the start of its allocation and `address`
    is_pooled: bool = False  # its allocator never gives pages back

    def while_untouched(self, query: Query) -> Any:
        """The answer, if no other thread can be writing to it just then. Otherwise None."""
        if self.alone is not None:
            is_alone = ask(operator.eq, together(*self.counts), self.alone)
            if (answer := read(choose(is_alone, {True: query}))) is not None:
                return answer
        return read_while_others_wait(query)


class Blocks:
    """A framework's adapter."""

    kind: type
    obstacle = ""  # why it has passed one over

    def block_of(self, slot: Query) -> Block | None:
        """`slot` gives the thing, from a list that has the remedy's only reference to it."""
        raise NotImplementedError

    def switches(self) -> contextlib.AbstractContextManager[Any]:
        """In force during each sweep."""
        return contextlib.nullcontext()


def references(thing: Query) -> Query:
    return ask(sys.getrefcount, thing)


# Its holder's, the remedy's and the query's.
ONE_NAME = 3


class Arrays(Blocks):
    def __init__(self, numpy: Any, elsewhere: Callable[[Query], Block | None]) -> None:
        self.kind, self._elsewhere = numpy.ndarray, elsewhere
        fields = vars(numpy.ndarray)
        self._base, self._size = fields["base"].__get__, fields["nbytes"].__get__
        self._interface = fields["__array_interface__"].__get__

    def block_of(self, slot: Query) -> Block | None:
        whole, counts, alone = slot, [references(slot)], [ONE_NAME]
        while issubclass(read(ask(type, ask(self._base, whole))), self.kind):
            whole = ask(self._base, whole)
            counts, alone = [*counts, references(whole)], [*alone, ONE_NAME - 1]
        owner = ask(self._base, whole)
        kind = read(ask(type, owner))
        if kind is bytes:  # which nothing writes to
            header = bytes.__basicsize__ - 1
            return Block(read(ask(id, owner)) + header, read(ask(len, owner)), (), [], header)
        if kind is not type(None):
            # Whoever has the tensor that it is an alias of may write through that.
            block = self._elsewhere(constant(read(owner)))
            return block and block._replace(alone=None)
        address = read(ask(self._interface, whole))["data"][0]
        return Block(address, read(ask(self._size, whole)), tuple(counts), alone)
