"""Store whole stacks as a tree of calls.

A call's id is a hash of its path, so it is the same in every session.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence

from mlwatch.recording.records import Call

MOST_CALLS = 50_000  # beyond them, a sample counts for the innermost call that is known
ID_BYTES = 6


class CallTree:
    def __init__(self) -> None:
        self._ids: dict[tuple[int, str, int, str], int] = {}

    def add(
        self, frames: Sequence[tuple[str, int, str]], stacks: Sequence[Sequence[int]]
    ) -> tuple[dict[int, int], list[Call]]:
        """Add stacks to the tree, and return the samples per innermost call, and the new calls.

        A stack is its count, and then its frames by number, the innermost first.
        """
        counts: Counter[int] = Counter()
        new: list[Call] = []
        for count, *numbers in stacks:
            parent = 0
            for file, line, function in (frames[number] for number in reversed(numbers)):
                key = parent, file, line, function
                if key not in self._ids and len(self._ids) < MOST_CALLS:
                    digest = hashlib.blake2b(ascii(key).encode(), digest_size=ID_BYTES).digest()
                    self._ids[key] = int.from_bytes(digest)
                    new.append(
                        Call(self._ids[key], parent, file, line if line >= 0 else None, function)
                    )
                if key not in self._ids:
                    break
                parent = self._ids[key]
            counts[parent] += count
        return dict(counts), new
