"""Which GPUs a process uses, and how much of their memory."""

from __future__ import annotations

from mlwatch.recording import names
from mlwatch.recording.recording import Recording
from mlwatch.recording.records import Gpu


def gpus_of(recording: Recording) -> list[Gpu]:
    return list({gpu.key: gpu for gpu in recording.records(Gpu)}.values())


def gpu_series(recording: Recording, gpu: Gpu) -> str:
    """Return the name of the series with the job's memory on a GPU.

    It is the driver's figure where there is one, and otherwise the framework's.
    """
    figures: tuple[names.GpuFigure, ...] = ("process", "reserved", "allocated")
    candidates = [names.gpu(gpu.key, figure) for figure in figures]
    return next((name for name in candidates if len(recording.series(name))), candidates[0])


def gpu_memory(recording: Recording) -> float | None:
    lasts = (recording.series(gpu_series(recording, gpu)).last for gpu in gpus_of(recording))
    readings = [last[1] for last in lasts if last]
    return sum(readings) if readings else None
