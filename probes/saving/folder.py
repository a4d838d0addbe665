"""Put files into a folder whole or not at all."""

from __future__ import annotations

import os
import re
import shutil

from ..wire import STAGING

MOST_NAME = 100


class NotSaved(Exception):
    """Its text is for the user."""


def placed(folder: str) -> str:
    """A mere name, as --auto gives, goes into the job's working folder, or else into its home."""
    above = os.curdir if os.access(os.curdir, os.W_OK) else os.path.expanduser("~")
    return os.path.abspath(os.path.join(above, folder))


class Staging:
    """Files are written to a hidden folder within the real one, and moved once all are whole."""

    def __init__(self, folder: str, overwrite: bool) -> None:
        self.folder, self._overwrite = folder, overwrite
        self._hidden = os.path.join(folder, f"{STAGING}{os.getpid()}")
        self._names: set[str] = set()
        self.files: list[dict[str, str]] = []

    def __enter__(self) -> Staging:
        os.makedirs(self.folder, exist_ok=True)
        shutil.rmtree(self._hidden, ignore_errors=True)
        os.mkdir(self._hidden, 0o700)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._hidden, ignore_errors=True)

    def path_for(self, holders: list[str], suffix: str, stem: str | None = None) -> str:
        """Where to write the file of these holders."""
        stem = re.sub(r"[^\w.]+", "_", stem or holders[0])[-MOST_NAME:].strip("._") or "unnamed"
        name, count = stem + suffix, 1
        while name.lower() in self._names:
            count += 1
            name = f"{stem}_{count}{suffix}"
        self._names.add(name.lower())
        self._check_is_free(name)
        self.files += [
            {"holder": each, "path": os.path.join(self.folder, name)} for each in holders
        ]
        return self.hidden_path(name)

    def hidden_path(self, name: str) -> str:
        return os.path.join(self._hidden, name)

    def _check_is_free(self, name: str) -> None:
        path = os.path.join(self.folder, name)
        if os.path.isdir(path) or (os.path.lexists(path) and not self._overwrite):
            raise NotSaved(f"{path} exists. Choose another folder, or use --overwrite for a file.")

    def publish(self, last: str) -> None:
        """`last` is the name of the file that says that all the others are there."""
        names = sorted(os.listdir(self._hidden), key=lambda name: name == last)
        for name in names:
            self._check_is_free(name)
            with open(self.hidden_path(name), "rb") as file:
                os.fsync(file.fileno())
        if os.path.lexists(os.path.join(self.folder, last)):
            os.unlink(os.path.join(self.folder, last))
        for name in names:
            os.replace(self.hidden_path(name), os.path.join(self.folder, name))
