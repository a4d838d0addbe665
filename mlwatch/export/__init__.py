"""Exports. Each format is one module with a `write`, and one entry in FORMATS."""

from __future__ import annotations

import importlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mlwatch.errors import InputError

if TYPE_CHECKING:
    from mlwatch.recording import Recording


@dataclass(frozen=True)
class Format:
    label: str
    suffixes: tuple[str, ...]  # the first is the one to suggest
    module: str


FORMATS = {
    "csv": Format("CSV table", (".csv",), "to_csv"),
    "json": Format("JSON", (".json",), "to_json"),
    "html": Format("HTML report", (".html", ".htm"), "to_html"),
    "perfetto": Format(
        "Perfetto trace", (".pftrace", ".perfetto-trace", ".perfetto", ".pb"), "to_perfetto"
    ),
    "speedscope": Format(
        "speedscope profile", (".speedscope.json", ".speedscope"), "to_speedscope"
    ),
    "parquet": Format("Parquet table", (".parquet",), "to_parquet"),
    # TensorBoard reads the files of a folder that have this in their names.
    "tensorboard": Format("TensorBoard events", (".tfevents",), "to_tensorboard"),
}
# FORMATS suit any recording. This one needs a snapshot of a GPU's segments.
SNAPSHOT = Format("PyTorch memory snapshot", (".pickle", ".pkl"), "to_pickle")
ALL_FORMATS = FORMATS | {"pickle": SNAPSHOT}


class ExportCancelledError(Exception):
    """The export stopped because `cancel` was set. It left no file behind."""


def export(
    recording: Recording,
    path: Path | str,
    format: str | None = None,
    start: float | None = None,
    end: float | None = None,
    overwrite: bool = False,
    progress: Callable[[float], None] | None = None,
    cancel: threading.Event | None = None,
) -> None:
    """Export a recording, whole or not at all. `progress` gets the fraction done, from 0 to 1."""
    # Imported here, as the command line lists FORMATS on every start.
    from mlwatch.export.selection import Selection
    from mlwatch.recording import files

    def advance(fraction: float) -> None:
        if progress:
            progress(fraction)
        if cancel and cancel.is_set():
            raise ExportCancelledError

    path = Path(path)
    _refuse_own_file(recording, path)
    writer = importlib.import_module(f"{__name__}.{_choose(path, format).module}")
    check_range(recording, start, end)
    with files.new_file(path, overwrite=overwrite) as file:
        advance(0.0)
        writer.write(Selection(recording, start, end, advance), file)
        advance(1.0)


def _refuse_own_file(recording: Recording, path: Path) -> None:
    try:
        is_same = recording.path is not None and path.samefile(recording.path)
    except OSError:
        return
    if is_same:
        raise InputError(
            f"Cannot export to {path}: it is the recording itself.", hint="Choose another name."
        )


def _choose(path: Path, name: str | None) -> Format:
    if name is not None:
        if name not in ALL_FORMATS:
            raise InputError(
                f"{name!r} is not an export format.", hint=f"Use one of {', '.join(ALL_FORMATS)}."
            )
        return ALL_FORMATS[name]
    for known in reversed(ALL_FORMATS.values()):  # so that .speedscope.json comes before .json
        if path.name.lower().endswith(known.suffixes):
            return known
    suffixes = ", ".join(known.suffixes[0] for known in ALL_FORMATS.values())
    raise InputError(
        f"Cannot tell the format from the name {path.name!r}.",
        hint=f"End the name in one of {suffixes}, or give --format.",
    )


def check_range(recording: Recording, start: float | None, end: float | None) -> None:
    low, high = 0.0 if start is None else start, math.inf if end is None else end
    if not (low <= high and low <= recording.duration_s and high >= 0):
        until = "the end" if end is None else f"{end:g} s"
        raise InputError(
            f"There is nothing from {low:g} s to {until}.",
            hint=f"Give a start before the end. The recording lasts {recording.duration_s:.1f} s.",
        )
