"""A job's GPUs: how hard each is working, and why a figure is missing."""

from __future__ import annotations

import math

import msgspec

from mlwatch.recording import Recording, names
from mlwatch.recording.catalogue import BY_GPU_FIGURE
from mlwatch.recording.records import Gpu, NoGpu

STALE_S = 5.0


class GpuLoad(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU's power, temperature and throttling, which are the whole device's.

    Only `retries` is the job's own: the times that its cache had to be emptied.
    """

    power_w: float | None
    power_limit_w: float | None
    temperature_c: float | None
    throttled: bool | None
    throttled_by: list[str]
    retries: int | None

    def describe(self) -> str:
        limit = f" of {self.power_limit_w:.0f} W" if self.power_limit_w else ""
        parts = (
            self.power_w is not None and f"{self.power_w:.0f} W{limit}",
            self.temperature_c is not None and f"{self.temperature_c:.0f} °C",
            self.throttled and f"throttled (so far by {', '.join(self.throttled_by)})",
            self.retries and f"allocator retries: {self.retries:,}",
        )
        return " · ".join(part for part in parts if part)


def why_no_gpu(recording: Recording) -> str:
    absence = recording.latest(NoGpu)
    return absence.reason if absence else "No GPU readings."


def by_reason(unavailable: dict[str, str]) -> list[tuple[str, list[str]]]:
    reasons = dict.fromkeys(unavailable.values())
    return [(why, [each for each in unavailable if unavailable[each] == why]) for why in reasons]


def why_unavailable(gpu: Gpu) -> str:
    """Say which figures NVML does not report, and why. The text is empty if none is missing."""
    sentences = []
    for reason, same in by_reason(gpu.unavailable):
        labels = ", ".join(BY_GPU_FIGURE[f].label if f in BY_GPU_FIGURE else f for f in same)
        is_all = len(same) == len(names.NVML_FIGURES)
        sentences.append(f"No {'NVML figures' if is_all else labels}: {reason}.")
    return " ".join(sentences)


def load_at(recording: Recording, gpu: Gpu, t: float = math.inf) -> GpuLoad:
    """Return a GPU's load at time `t`. A figure whose readings have stopped is None."""
    last_sample = recording.series(names.RSS).last
    t = min(t, last_sample[0] if last_sample else recording.duration_s)

    def at(figure: names.GpuFigure) -> float | None:
        series = recording.series(names.gpu(gpu.key, figure))
        return series.at(t) if series.last and series.last[0] > t - STALE_S else None

    throttled = at("throttled")
    retries = recording.series(names.gpu(gpu.key, "retries")).at(t)
    return GpuLoad(
        power_w=at("power"),
        power_limit_w=gpu.power_limit,
        temperature_c=at("temperature"),
        throttled=None if throttled is None else bool(throttled),
        throttled_by=gpu.throttled_by,
        retries=None if retries is None else int(retries),
    )
