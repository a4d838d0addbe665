"""The packages that only some formats need."""

from __future__ import annotations

import importlib
from typing import Any

from mlwatch.errors import InputError


def need(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise InputError(
            f"This export needs {package}, which cannot be imported: {error}.",
            hint=f"Install the extra mlwatch[{extra}]: in its clone, pip install '.[{extra}]'. "
            f"Or pip install {package} beside mlwatch.",
        ) from error
