"""What a census needs of `sys.modules`. Going through thousands of them is most of a small one."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from ..frames import namespace
from ..sources import user_modules


class ModuleIndex:
    """Holds names and numbers only, so that it keeps no module alive."""

    def __init__(self) -> None:
        self.users: list[str] = []
        self.namespaces: set[int] = set()
        self._signature = 0

    def refresh(self) -> Iterator[None]:
        modules = list(sys.modules.values())
        signature = hash(tuple(map(id, modules)))
        if signature == self._signature:
            return
        self._signature, self.namespaces = signature, set()
        for module in modules:
            self.namespaces.add(id(namespace(module)))
            yield None
        self.users = list(user_modules())
