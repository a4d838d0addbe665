"""What the rules ask of a recording, worked out once each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from mlwatch.diagnosis.growers import Grower, find_growers
from mlwatch.diagnosis.pace import evened_step
from mlwatch.diagnosis.pools import Pool, gpu_pools, host_pool
from mlwatch.diagnosis.trend import Span, Trend, steady_growth
from mlwatch.recording import Recording, names
from mlwatch.recording.records import (
    Activity,
    Blame,
    Census,
    Clock,
    Gpu,
    Holder,
    Profile,
    ProfileRow,
    Runtime,
    Site,
    Trace,
)

# Profiles and activities are judged over this much of the recent past, at most.
RECENT_S = 600.0
LEAST_SLOWDOWN = 1.4


@dataclass
class Repeated:
    """One line's activity, summed."""

    site: Site | None
    subject: str
    records: list[Activity] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(record.count for record in self.records)

    @property
    def detail(self) -> str:
        return next((record.detail for record in reversed(self.records) if record.detail), "")

    def highest(self, figure: str) -> float:
        return max(record.figures.get(figure, 0) for record in self.records)


class Evidence:
    def __init__(self, recording: Recording, span: Span) -> None:
        self.recording, self.span = recording, span
        self.recent_start = max(span.start, span.end - RECENT_S)
        self.steps = recording.series(names.STEP)
        self.runtime = recording.latest(Runtime) or Runtime(t=0.0)
        self.host = host_pool(recording, span)
        self.pools: list[Pool] = [self.host, *gpu_pools(recording, span)]

    @cached_property
    def clock(self) -> Clock | None:
        return next(reversed(self.recording.records(Clock, end=self.span.end)), None)

    def steps_per_second(self, start: float) -> float | None:
        count = self.steps.count(start, self.span.end)
        return count / (self.span.end - start) if count >= 2 and start < self.span.end else None

    @cached_property
    def censuses(self) -> list[Census]:
        found = self.recording.records(Census, self.span.start, self.span.end)
        return [census for census in found if census.worker is None]

    @cached_property
    def growers(self) -> list[Grower]:
        return find_growers(self.censuses, self.span)

    @cached_property
    def worker_growers(self) -> list[Grower]:
        found = self.recording.records(Census, self.span.start, self.span.end)
        worker = next((census.worker for census in reversed(found) if census.worker), None)
        own = [census for census in found if worker and census.worker == worker]
        # A worker is entered only once its growth has shown, so a shorter history must do.
        return find_growers(own, Span(own[0].t, own[-1].t, 2.0)) if own else []

    @cached_property
    def children_growth(self) -> Trend | None:
        return steady_growth(self.recording.series(names.CHILDREN), self.span)

    @cached_property
    def runs_ahead(self) -> bool:
        """Of a GPU. The fastest steps then only queue its work, and say nothing of its pace."""
        return evened_step(self.recording, self.recent_start, self.span.end) is not None

    def gpu_means(
        self, figure: names.GpuFigure, start: float, end: float
    ) -> list[tuple[Gpu, float]]:
        """For each GPU that has the figure in that time."""
        gpus = (pool.gpu for pool in self.pools if pool.gpu)
        series = ((gpu, self.recording.series(names.gpu(gpu.key, figure))) for gpu in gpus)
        found = ((gpu, each.buckets(start, end, 1)) for gpu, each in series)
        return [(gpu, float(whole.mean[0])) for gpu, whole in found if len(whole)]

    @cached_property
    def slowdown(self) -> Trend | None:
        """Judged by the fastest steps of each part, which a busy machine moves the least."""
        floors = not self.runs_ahead
        trend = steady_growth(self.steps, self.span, least_rise=0, least_rate=0, floors=floors)
        return trend if trend and trend.last >= LEAST_SLOWDOWN * trend.first else None

    @cached_property
    def profiles(self) -> list[Profile]:
        found = self.recording.records(Profile, self.recent_start, self.span.end)
        return [profile for profile in found if profile.t - profile.span_s >= self.span.start]

    @cached_property
    def rows(self) -> list[ProfileRow]:
        return [row for profile in self.profiles for row in profile.rows]

    @cached_property
    def samples(self) -> int:
        return sum(row.samples for row in self.rows)

    def activity(self, what: str, start: float, *, by_subject: bool = True) -> list[Repeated]:
        """The most frequent first."""
        groups: dict[tuple[Site | None, str], list[Activity]] = defaultdict(list)
        for record in self.recording.records(Activity, start, self.span.end):
            if record.what == what:
                groups[record.site, record.subject if by_subject else ""].append(record)
        found = [Repeated(site, subject, records) for (site, subject), records in groups.items()]
        return sorted(found, key=lambda repeated: -repeated.count)

    def lasting_activity(self, what: str, least: int, *, by_subject: bool = True) -> list[Repeated]:
        """What goes on in every part of some window, to its end."""
        for start in self.span.window_starts():
            quarter = (self.span.end - start) / 4
            lasting = [
                repeated
                for repeated in self.activity(what, start, by_subject=by_subject)
                if repeated.count >= least
                and len({min(int((r.t - start) / quarter), 3) for r in repeated.records}) == 4
            ]
            if lasting:
                return lasting
        return []

    def trace(self, what: str, device: str) -> Trace | None:
        traces = self.recording.records(Trace, self.span.start, self.span.end)
        return next((t for t in reversed(traces) if (t.what, t.device) == (what, device)), None)

    def blamed(self, holder: Holder) -> list[Site]:
        blames = reversed(self.recording.records(Blame))
        return next((each.sites for each in blames if (each.scope, each.path) == holder.key), [])
