"""Treat some installed code as the user's: the entry point's package, and any that they name."""

from __future__ import annotations

import contextlib
import os
import re
import sys

from .frames import INSTALLED, OWN_CODE, forget_user_files, lies_in, module_file
from .sources import user_modules

MAX_NAMED = 64
MAX_SCRIPT_BYTES = 1024
# These are started in order to run someone else's code.
_HOSTS = {
    *("ipykernel", "ipykernel_launcher", "IPython", "marimo", "papermill", "spyder_kernels"),
    *("pytest", "_pytest", "coverage", "debugpy", "ipdb", "pudb"),
    *("memray", "scalene", "traceml", "kernprof", "pyinstrument", "viztracer"),
    *("uvicorn", "gunicorn", "hypercorn", "fastapi", "flask", "streamlit", "celery", "gevent"),
    *("ray", "distributed", "joblib", "submitit", "mpi4py", "wandb", "fire", "typer"),
    *("accelerate", "deepspeed", "lightning", "lightning_fabric", "pytorch_lightning"),
}
# What installers write for a console script: one function is imported, and its result is the code.
_CONSOLE_SCRIPT = re.compile(rb"^\s*from ([\w.]+) import (\w+)\s.*sys\.exit\(\2\b", re.M | re.S)


def _entry_module(main: str) -> str | None:
    """The dotted name of the module that the job was started by."""
    parts = main.split(os.sep)
    homes = [number for number, part in enumerate(parts) if part in INSTALLED]
    if homes:
        return ".".join(parts[homes[-1] + 1 :]).removesuffix(".py")
    with contextlib.suppress(OSError):
        if os.path.isfile(main) and os.path.getsize(main) <= MAX_SCRIPT_BYTES:
            with open(main, "rb") as script:
                match = _CONSOLE_SCRIPT.search(script.read())
            return match[1].decode() if match else None
    return None


def _package_of(module: str) -> str | None:
    """Return the outermost package of `module` that has a file.

    A namespace package above that one may be shared with libraries.
    """
    parts = module.split(".")
    names = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    return next((name for name in names if module_file(sys.modules.get(name))), None)


class UserCode:
    """Keeps the list of packages and paths that count as the user's code.

    The list only grows, since an active remedy may depend on it.
    """

    def __init__(self) -> None:
        self._main: str | None = None
        self._entry: str | None = None  # until its package has been loaded
        self._unseen: list[str] = []

    def name(self, named: list[str]) -> None:
        for each in named[: max(MAX_NAMED - len(OWN_CODE), 0)]:
            is_path = not all(part.isidentifier() for part in each.split("."))
            home = os.path.realpath(os.path.expanduser(each)) if is_path else each
            self._add(home)
            self._unseen.append(home)

    def follow_entry_point(self) -> None:
        """Count the package of the job's entry point as the user's code, once it is loaded.

        A job that mlwatch launches has no entry point yet when the probe starts.
        """
        main = module_file(sys.modules.get("__main__"))
        if main != self._main:
            self._main, self._entry = main, _entry_module(main) if main else None
            forget_user_files()
        if self._entry and (package := _package_of(self._entry)):
            self._entry = None
            if package.partition(".")[0] not in _HOSTS:
                self._add(package)

    def take_unmatched(self) -> list[str]:
        """Return the packages and paths that the user named but that hold none of their modules.

        Each is returned only once.
        """
        unseen, self._unseen = self._unseen, []
        files = [names.get("__file__") for names in user_modules().values()] if unseen else []
        return [each for each in unseen if not any(file and lies_in(file, each) for file in files)]

    def _add(self, package_or_path: str) -> None:
        if package_or_path not in OWN_CODE:
            OWN_CODE.append(package_or_path)
            forget_user_files()
