"""Which plots a process gets, and which series each one draws."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from mlwatch.recording import Recording, catalogue, names
from mlwatch.recording.catalogue import (
    COUNT_WOBBLE,
    GPU_LOAD,
    GPU_MEMORY,
    HOST_MEMORY,
    STEP_TIME,
    Entry,
    Plotted,
)
from mlwatch.recording.gpus import gpu_series, gpus_of
from mlwatch.recording.records import Clock, Gpu, ProbeStatus
from mlwatch.units import Unit
from mlwatch.views.gpus import load_at, why_no_gpu, why_unavailable
from mlwatch.views.lines import Line

HOST, STEPS = "host", "steps"  # keys of tracks
LEVELS = 16  # the parts of a run, one of which must reach a level
# The series by which processes are set side by side. Empty where a process has none.
COMPARED: dict[str, Callable[[Recording], str]] = {
    "RSS": lambda process: names.RSS,
    GPU_MEMORY: lambda process: next((gpu_series(process, gpu) for gpu in gpus_of(process)), ""),
    STEP_TIME: lambda process: names.STEP,
}


class Curve(NamedTuple):
    series: str
    style: Plotted


@dataclass(frozen=True)
class Track:
    """One plot. `lines` are its curves once they have been read. With none, `note` says why."""

    key: str
    title: str
    unit: Unit
    lines: tuple[Line, ...] = ()
    note: str = ""
    stacked: bool = False  # each line holds its own thickness
    weight: float = 1.0
    curves: tuple[Curve, ...] = ()


def tracks_of(process: Recording, end_s: float = math.inf, *, minor: bool = False) -> list[Track]:
    """Notes give figures as they were at `end_s`. `minor` adds what small screens leave out."""
    own = _group(process, catalogue.PROCESS_SERIES, str, minor)
    host = replace(own.pop(HOST_MEMORY), key=HOST, weight=1.3)
    steps = _steps(process, own.pop(STEP_TIME))
    gpus = [track for gpu in gpus_of(process) for track in _of_gpu(process, gpu, end_s, minor)]
    no_gpu = Track("gpu", GPU_MEMORY, "bytes", note=why_no_gpu(process))
    others = [
        replace(track, weight=0.7)
        for track in own.values()
        if any(matters(process, *curve, minor=minor) for curve in track.curves)
    ]
    return [host, *(gpus or [no_gpu]), steps, *others]


def _group(
    process: Recording, entries: tuple[Entry, ...], series_of: Callable[[str], str], minor: bool
) -> dict[str, Track]:
    """By title, with a curve for each series that has been measured."""
    tracks: dict[str, Track] = {}
    for entry in entries:
        style, name = entry.plotted, series_of(entry.name)
        if style and (minor or not style.is_minor):
            track = tracks.setdefault(style.track, Track(name, style.track, entry.unit))
            if len(process.series(name)):
                tracks[style.track] = replace(track, curves=(*track.curves, Curve(name, style)))
    return tracks


def _steps(process: Recording, track: Track) -> Track:
    if not track.curves:
        return replace(track, key=STEPS, note=_why_no_steps(process))
    style, clock = track.curves[0].style, process.latest(Clock)
    curve = Curve(names.STEP, style._replace(legend=clock.name) if clock else style)
    return replace(track, key=STEPS, curves=(curve,))


def _why_no_steps(process: Recording) -> str:
    probe = process.latest(ProbeStatus)
    if probe is None or probe.state in ("connecting", "unavailable"):
        return "Steps are timed by the probe, which is not inside the job."
    return "No step seen. For an unusual loop, call mlwatch.step() in it."


def _of_gpu(process: Recording, gpu: Gpu, end_s: float, minor: bool) -> Iterator[Track]:
    tracks = _group(process, catalogue.GPU_SERIES, lambda each: names.gpu(gpu.key, each), minor)
    memory, load, unavailable = tracks.pop(GPU_MEMORY), tracks.pop(GPU_LOAD), why_unavailable(gpu)
    curves, used = memory.curves, names.gpu(gpu.key, "used")
    if not curves and len(process.series(used)):
        curves = (Curve(used, Plotted(GPU_MEMORY, "all processes", "gpu")),)
    note = "" if curves else unavailable or "No readings yet."
    title = _spaced(GPU_MEMORY, gpu.label, gpu.name)
    yield replace(memory, key=gpu.key, title=title, curves=curves, note=note)
    note = load_at(process, gpu, end_s).describe()
    if not load.curves:
        note = " · ".join(filter(None, (note, unavailable))) or "No readings."
    for track in (replace(load, note=note), *tracks.values()):
        yield replace(track, title=_spaced(track.title, gpu.label), weight=0.5)


def _spaced(*words: str | None) -> str:
    return " ".join(filter(None, words))


def matters(process: Recording, series: str, style: Plotted, *, minor: bool = False) -> bool:
    ever = process.series(series).buckets(0.0, process.duration_s, LEVELS)
    if not len(ever) or ever.mean.max() < style.least_level:
        return False
    is_always_shown = style.least_level > 0 or (minor and style.least_range <= COUNT_WOBBLE)
    return is_always_shown or bool(ever.high.max() - ever.low.min() > style.least_range)
