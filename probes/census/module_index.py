"""What a census needs of `sys.modules`. Going through thousands of them is most of a small one."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from ..core.frames import namespace
from ..core.sources import user_modules


class ModuleIndex:
    """Holds names and numbers only, so that it keeps no module alive."""

    def __init__(self) -> None:
        self.users: list[str] = []
        self.namespaces: set[int] = set()
        self._signature = 0

    def refresh(self) -> Iterator[None]:
        modules = sys.modules.copy()
        signature = hash((*modules, *map(id, modules.values())))
        if signature == self._signature:
            return
        self._signature, self.namespaces = signature, set()
        names, modules = list(modules), {}
        for name in names:
            self.namespaces.add(id(namespace(sys.modules.get(name))))
            yield None
        self.users = list(user_modules())
