"""Load the probe from source text, under a private name, once per process.

This file runs on its own, before the package exists. Loading from text means that the job
needs no access to mlwatch's files.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

PACKAGE = "_mlwatch_probe"
FILE_PREFIX = "<mlwatch>/"


def read_sources(folder: str) -> dict[str, str]:
    sources = {}
    for parent, _, files in os.walk(folder):
        for name in files:
            if name.endswith(".py"):
                path = os.path.join(parent, name)
                with open(path, encoding="utf-8") as file:
                    sources[os.path.relpath(path, folder).replace(os.sep, "/")] = file.read()
    return sources


class TextImporter:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources
        self.loaded: list[CodeType] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top, *parts = name.split(".")
        if top == PACKAGE:
            for file in ("/".join([*parts, "__init__.py"]), "/".join(parts) + ".py"):
                if file in self._sources:
                    loader: Any = self
                    is_package = file.endswith("__init__.py")
                    return ModuleSpec(name, loader, loader_state=file, is_package=is_package)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        file = module.__spec__.loader_state
        code = compile(self._sources[file], FILE_PREFIX + file, "exec", dont_inherit=True)
        self.loaded.append(code)
        exec(code, module.__dict__)


def start(sources: dict[str, str]) -> Any:
    """Return the process's one probe, listening."""
    if PACKAGE not in sys.modules:
        sys.meta_path.append(TextImporter(sources))
    return importlib.import_module(PACKAGE + ".probe").listening_probe()
