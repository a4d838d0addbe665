"""What the window remembers between runs."""

from __future__ import annotations

import functools
from pathlib import Path

import msgspec
import platformdirs
from PySide6.QtCore import QByteArray, QSettings

from mlwatch.views.arrangement import Arrangement

MOST_RECENT = 10


class _Store:
    """The saved preferences, held in memory so that no click waits for the disk.

    They are read once at the start, and written once at the end.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        saved = self._file()
        self.values: dict[str, object] = {key: saved.value(key) for key in saved.allKeys()}
        self.changed: dict[str, object] = {}

    def _file(self) -> QSettings:
        return QSettings(str(self.path), QSettings.Format.IniFormat)

    def put(self, key: str, value: object) -> None:
        self.values[key] = self.changed[key] = value

    def save(self) -> None:
        saved = self._file()
        for key, value in self.changed.items():
            saved.setValue(key, value)
        saved.sync()


@functools.cache
def _store() -> _Store:
    return _Store(platformdirs.user_config_path("mlwatch", appauthor=False) / "window.ini")


def save() -> None:
    _store().save()
    _store.cache_clear()


def _text(key: str, default: str = "") -> str:
    value = _store().values.get(key)
    return value if isinstance(value, str) else default


def layout(name: str) -> QByteArray | None:
    state = _store().values.get(f"layout/{name}")
    return state if isinstance(state, QByteArray) else None


def set_layout(name: str, state: QByteArray) -> None:
    _store().put(f"layout/{name}", state)


def drawer_hidden() -> bool:
    return _text("drawer") == "hidden"


def set_drawer_hidden(hidden: bool) -> None:
    _store().put("drawer", "hidden" if hidden else "shown")


def arrangement() -> Arrangement:
    try:
        return msgspec.json.decode(_text("tracks", "{}"), type=Arrangement)
    except msgspec.DecodeError:  # the file was edited, or is of another release
        return Arrangement()


def set_arrangement(chosen: Arrangement) -> None:
    _store().put("tracks", msgspec.json.encode(chosen).decode())


def theme_choice() -> str:
    return _text("theme", "system")


def editor() -> str:
    return _text("editor")


def notifies() -> bool:
    return _text("notifications") != "off"


def records_values() -> bool:
    return _text("values") != "off"


def set_records_values(is_wanted: bool) -> None:
    _store().put("values", "on" if is_wanted else "off")


def set_choices(*, theme: str, editor_command: str, notify: bool) -> None:
    _store().put("theme", theme)
    _store().put("editor", editor_command)
    _store().put("notifications", "on" if notify else "off")


def recent_files() -> list[Path]:
    return [Path(name) for name in _text("recent").split("\0") if name]


def add_recent_file(path: Path) -> None:
    paths = dict.fromkeys([path.absolute(), *recent_files()])
    _store().put("recent", "\0".join(map(str, list(paths)[:MOST_RECENT])))
