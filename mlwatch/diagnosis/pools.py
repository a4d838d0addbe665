"""The host and each GPU, described alike, so that rules need not tell them apart."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from mlwatch.diagnosis.findings import Forecast
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.trend import INTERVAL_WIDTH, Span, Trend, rate_of, steady_growth
from mlwatch.recording import Recording, Series, names
from mlwatch.recording.records import Gpu

Limit = Literal["machine", "cgroup", "gpu"]


@dataclass(frozen=True)
class Room:
    limit: Limit
    bytes: float


@dataclass
class Pool:
    device: str
    name: str  # of its memory, in a sentence
    span: Span
    held: Series  # taken from the system
    live: Series  # the part of that which the allocator has handed out
    room: Room | None
    gpu: Gpu | None = None
    # All that the driver charges to the job, where `held` is only the framework's cache.
    charged: Series | None = None

    @cached_property
    def held_growth(self) -> Trend | None:
        return steady_growth(self.held, self.span)

    @cached_property
    def growth(self) -> Trend | None:
        # A GPU's cache grows in rare, large steps, or not at all, and so hides a leak.
        live = steady_growth(self.live, self.span) if self.gpu else None
        own = live or self.held_growth
        # Other libraries take GPU memory without the framework's knowing.
        return own if own or self.charged is None else steady_growth(self.charged, self.span)

    @property
    def cache_grows(self) -> bool:
        """Only a framework that tells what it reserves can show that."""
        return self.charged is not None and self.held_growth is not None

    @cached_property
    def live_rate(self) -> float | None:
        return rate_of(self.live, self.growth.start, self.span.end) if self.growth else None

    def share_of(self, grower: Grower) -> float:
        """The bytes a second that a holder adds to this pool."""
        on_gpus = grower.rate("gpu_bytes")
        if self.gpu is None:
            return grower.rate("bytes") - on_gpus
        return on_gpus if grower.last.device == self.device else 0.0

    def forecast(self, rate: float, error: float) -> Forecast | None:
        if self.room is None or rate <= 0:
            return None
        # A straight line is itself a guess, so the range is never narrower than a tenth.
        spread = min(max(INTERVAL_WIDTH * error, 0.1 * rate), 0.8 * rate)
        room = max(self.room.bytes, 0.0)
        return Forecast(
            limit=self.room.limit,
            room_bytes=int(room),
            seconds=room / rate,
            earliest_s=room / (rate + spread),
            latest_s=room / (rate - spread),
        )


def highest(series: Series, start: float, end: float) -> float | None:
    buckets = series.buckets(start, end, 1)
    return float(buckets.high[0]) if len(buckets) else None


def host_pool(recording: Recording, span: Span) -> Pool:
    limits: dict[Limit, str] = {"machine": names.HOST_AVAILABLE, "cgroup": names.CGROUP_AVAILABLE}
    rooms = [
        Room(limit, room)
        for limit, name in limits.items()
        if (room := recording.series(name).at(span.end)) is not None
    ]
    held = recording.series(names.RSS_ANON)
    return Pool(
        "cpu",
        "RSS",
        span,
        held if len(held) else recording.series(names.RSS),
        recording.series(names.HEAP_LIVE),
        min(rooms, key=lambda room: room.bytes, default=None),
    )


def gpu_pools(recording: Recording, span: Span) -> list[Pool]:
    pools = []
    for gpu in {gpu.key: gpu for gpu in recording.records(Gpu)}.values():
        figures: tuple[names.GpuFigure, ...] = ("allocated", "reserved", "process", "used")
        live, reserved, process, used = (recording.series(names.gpu(gpu.key, f)) for f in figures)
        held, room = reserved if len(reserved) else process, None
        if gpu.total:
            taken = used.at(span.end) or held.at(span.end)
            # The cache is room too, as far as the steps do not need it.
            needed = highest(live, max(span.end - 10, span.start), span.end)
            spare = max((held.at(span.end) or 0) - needed, 0) if needed is not None else 0
            room = None if taken is None else Room("gpu", gpu.total - taken + spare)
        device = gpu.label or gpu.key
        charged = process if len(reserved) else None
        pools.append(Pool(device, f"Memory on {device}", span, held, live, room, gpu, charged))
    return pools
