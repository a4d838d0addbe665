"""The recording: its contents, and the file that holds them.

Most of its names need NumPy, which is slow to import, so each is loaded when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlwatch.recording import library
    from mlwatch.recording.reader import every_record, open_recording
    from mlwatch.recording.recording import Recording
    from mlwatch.recording.saving import save_copy
    from mlwatch.recording.secrets import mask_secrets
    from mlwatch.recording.series import Buckets, Series
    from mlwatch.recording.writer import RecordingWriter

__all__ = [
    "Buckets",
    "Recording",
    "RecordingWriter",
    "Series",
    "every_record",
    "library",
    "mask_secrets",
    "open_recording",
    "save_copy",
]
_MODULES = {
    "Buckets": "series",
    "Recording": "recording",
    "RecordingWriter": "writer",
    "Series": "series",
    "every_record": "reader",
    "mask_secrets": "secrets",
    "open_recording": "reader",
    "save_copy": "saving",
}

if not TYPE_CHECKING:  # or mypy would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
