"""The evidence that rules read from a recording, with each part computed only once."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mlwatch.diagnosis import thresholds
from mlwatch.diagnosis.cycles import stretches_of, training_since
from mlwatch.diagnosis.growers import Grower, find_growers, lives_of, parents_of
from mlwatch.diagnosis.pace import evened_step
from mlwatch.diagnosis.pools import Pool, gpu_pools, handle_pools, host_pool
from mlwatch.diagnosis.trend import Span, Trend, growth_of
from mlwatch.recording import Recording, names
from mlwatch.recording.records import (
    Activity,
    Blame,
    Census,
    Clock,
    Cycle,
    End,
    Epoch,
    Gpu,
    Holder,
    ProbeStatus,
    Profile,
    ProfileRow,
    Progress,
    Runtime,
    Site,
    Source,
    Trace,
)

_STRETCH_NAMES = {
    "evaluation": "evaluation",
    "checkpoint": "checkpoint",
    "compiling": "compilation",
}


class Untouched(NamedTuple):
    holder: Holder  # the largest array
    bytes: float  # of all arrays, at least


@dataclass
class Repeated:
    """The `Activity` records of one line, summed."""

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
        self.recent_start = max(span.start, span.end - thresholds.RECENT_S)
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
    def suspects(self) -> list[Grower]:
        return find_growers(self.censuses, self.span)

    @cached_property
    def growers(self) -> list[Grower]:
        return [grower for grower in self.suspects if self._is_still_leaking(grower)]

    def _is_still_leaking(self, grower: Grower) -> bool:
        """Return whether a growing holder still counts as leaking.

        One that has paused does, if nothing can empty it and it may yet grow again.
        """
        paused_at, blame = grower.paused_at, self.blame(grower.last)
        if paused_at is None:
            return True
        if not blame or not blame.sites or blame.is_cache or self.may_end(grower):
            return False
        longest = max(thresholds.PAUSE_S, thresholds.PAUSE_FACTOR * (paused_at - grower.start))
        has_epochs = self.recording.latest(Epoch) or self.recording.latest(Progress)
        is_due_again = has_epochs and len(self.recording.records(Epoch, paused_at)) < 2
        return bool(is_due_again) or self.span.end - paused_at < longest

    def may_end(self, grower: Grower) -> bool:
        blame = self.blame(grower.last)
        in_source = blame and (blame.emptied_at or blame.trimmed_at)
        return bool(in_source or grower.last.capacity or grower.is_in_library_call)

    def is_beside(self, grower: Grower, pool: Pool) -> bool:
        """Return whether a holder only comes and goes within a longer growth of the pool.

        Such a holder is not the cause of that growth.
        """
        growth = pool.growth
        is_recent = growth and grower.start > (growth.start + growth.end) / 2
        return bool(is_recent and self.may_end(grower) and self.has_shrunk(grower.last))

    def has_shrunk(self, holder: Holder) -> bool:
        sizes = [
            next((each.bytes for each in census.holders if each.key == holder.key), 0)
            for census in self.censuses
            if census.complete
        ]
        return any(later < earlier / 2 for earlier, later in pairwise(sizes))

    @cached_property
    def lasting_holders(self) -> list[list[tuple[float, Holder]]]:
        """The history of each outermost holder of plain data that has grown, and never shrunk."""
        lasting = {
            key: life
            for key, life in lives_of(self.censuses).items()
            if life[-1][1].bytes > life[0][1].bytes + thresholds.LEAST_RISE / 8
            and all(b.bytes >= thresholds.FITS * a.bytes for (_, a), (_, b) in pairwise(life))
            and life[-1][0] >= self.censuses[-2].t
            and not (life[-1][1].tapes or life[-1][1].graph_tensors or life[-1][1].models > 1)
        }
        parents = parents_of(self.censuses[-2:])
        return [life for key, life in lasting.items() if parents.get(key) not in lasting]

    @cached_property
    def untouched(self) -> list[Untouched]:
        """The largest array, with the bytes by which the job's arrays exceed its resident memory.

        The list is empty unless they do.
        """
        holders = [holder for census in self.censuses[-1:] for holder in census.holders]
        arrays = [(n, h) for n, h in enumerate(holders) if h.dtype and not h.estimated]
        outer = {holder.parent for holder in holders if holder.dtype}
        inner = [holder for number, holder in arrays if number not in outer]
        size = sum(holder.bytes - holder.gpu_bytes for holder in inner)
        to_come = size - (self.host.held.at(self.span.end) or math.inf)
        return (
            [Untouched(max(inner, key=lambda h: h.bytes - h.gpu_bytes), to_come)]
            if to_come > 0
            else []
        )

    @cached_property
    def handle_pools(self) -> list[Pool]:
        return handle_pools(self.recording, self.span)

    @cached_property
    def stretch(self) -> str | None:
        """The name of the pause that the job is in, if it will end and training is to follow."""
        periods = stretches_of(self.recording, self.span.end, self.span.end)
        is_apart = len(self.span.time.ends) and self.span.time.ends[-1] >= self.span.end
        return _STRETCH_NAMES.get(periods[-1].doing) if periods and is_apart else None

    @cached_property
    def is_watched(self) -> bool:
        """Whether the probe can still take a closer look."""
        probe = self.recording.latest(ProbeStatus)
        return bool(probe and probe.state == "attached" and not self.recording.latest(End))

    @cached_property
    def has_enough_steps(self) -> bool:
        return self.steps.count(self.span.start, self.span.end) >= thresholds.LEAST_STEPS

    def mean(self, name: str, start: float, end: float) -> float | None:
        whole = self.recording.series(name).buckets(start, end, 1)
        return float(whole.mean[0]) if len(whole) else None

    def lasting_share(self, name: str, least: float) -> float | None:
        """Return a per-cent series' recent mean as a fraction, if it has stayed high.

        Each half of that time must average `least` or more.
        """
        start, end = self.span.end - self.span.shortest_window_s, self.span.end
        halves = self.recording.series(name).buckets(start, end, 2)
        is_lasting = len(halves) == 2 and halves.mean.min() >= 100 * least
        return float(halves.mean.mean()) / 100 if is_lasting else None

    def lines_for(self, key: tuple[str, str]) -> list[Site]:
        return self._blames[key].sites if key in self._blames else []

    def swing(self, pool: Pool) -> float:
        """Return the widest recent range between the low and the high of a pool's memory.

        TensorFlow's own figure counts too: its allocator hides swings from RSS once it has grown to
        fit them.
        """
        series = (pool.held, pool.live, self.recording.series(names.TF_CPU_LIVE))
        spans = (each.buckets(self.recent_start, self.span.end, 1) for each in series)
        return max((float(span.high[0] - span.low[0]) for span in spans if len(span)), default=0)

    @cached_property
    def worker_growers(self) -> list[Grower]:
        found = self.recording.records(Census, self.span.start, self.span.end)
        worker = next((census.worker for census in reversed(found) if census.worker), None)
        own = [census for census in found if worker and census.worker == worker]
        # A worker is entered only once its growth has shown, so a shorter history must do.
        return find_growers(own, Span(own[0].t, own[-1].t, 2.0)) if own else []

    @cached_property
    def children_growth(self) -> Trend | None:
        return growth_of(self.recording.series(names.CHILDREN), self.span)

    @cached_property
    def runs_ahead(self) -> bool:
        """Whether Python runs ahead of a GPU.

        The fastest steps then only queue the GPU's work, and say nothing of its pace.
        """
        return evened_step(self.recording, self.recent_start, self.span.end) is not None

    def gpu_means(
        self, figure: names.GpuFigure, start: float, end: float
    ) -> list[tuple[Gpu, float]]:
        """Return the mean of `figure` over the range, for each GPU that has readings in it."""
        gpus = (pool.gpu for pool in self.pools if pool.gpu)
        series = ((gpu, self.recording.series(names.gpu(gpu.key, figure))) for gpu in gpus)
        found = ((gpu, each.buckets(start, end, 1)) for gpu, each in series)
        return [(gpu, float(whole.mean[0])) for gpu, whole in found if len(whole)]

    @cached_property
    def slowdown(self) -> Trend | None:
        """The trend by which steps are slowing, if they are.

        It goes by the fastest steps in each part of the span, which a busy machine moves the least.
        """
        floors = not self.runs_ahead
        start = max(training_since(self.recording) or 0.0, self.span.start)
        span = replace(self.span, start=min(start, self.span.end - 1e-3))
        trend = growth_of(self.steps, span, least_rise=0, least_rate=0, floors=floors)
        if trend is None or trend.last < thresholds.LEAST_SLOWDOWN * trend.first:
            return None
        # What waiting for a core has added is not the job's own slowing.
        third = (trend.end - trend.start) / 3
        thirds = [(t, t + third) for t in (trend.start, trend.end - third)]
        running = [1 - (self.mean(names.CPU_WAIT, *each) or 0) / 100 for each in thirds]
        early, late = (self.mean(names.STEP, *each) or 0 for each in thirds)
        waits_more = running[1] < 0.9 * running[0]
        is_own = late * running[1] >= thresholds.LEAST_SLOWDOWN * early * running[0]
        return trend if is_own or not waits_more else None

    @cached_property
    def profiles(self) -> list[Profile]:
        found = self.recording.records(Profile, self.recent_start, self.span.end)
        # A wait that has not ended is a hang, or idleness, and no part of any step.
        last = self.steps.last
        end = last[0] + max(1.0, 2 * last[1]) if last else math.inf
        return [each for each in found if self.span.start + each.span_s <= each.t <= end]

    @cached_property
    def rows(self) -> list[ProfileRow]:
        return [row for profile in self.profiles for row in profile.rows]

    @cached_property
    def samples(self) -> int:
        return sum(row.samples for row in self.rows)

    def activity(self, what: str, start: float, *, by_subject: bool = True) -> list[Repeated]:
        """Return the `what` activity since `start`, grouped by line, most frequent first."""
        groups: dict[tuple[Site | None, str], list[Activity]] = defaultdict(list)
        for record in self.recording.records(Activity, start, self.span.end):
            if record.what == what:
                groups[record.site, record.subject if by_subject else ""].append(record)
        found = [Repeated(site, subject, records) for (site, subject), records in groups.items()]
        return sorted(found, key=lambda repeated: -repeated.count)

    def lasting_activity(self, what: str, least: int, *, by_subject: bool = True) -> list[Repeated]:
        """Return the activity that recurs in every quarter of some window up to the span's end."""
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

    @cached_property
    def _blames(self) -> dict[tuple[str, str], Blame]:
        return {(each.scope, each.path): each for each in self.recording.records(Blame)}

    def blame(self, holder: Holder | Cycle) -> Blame | None:
        return self._blames.get(holder.key)

    def blamed(self, holder: Holder | Cycle) -> list[Site]:
        return self.lines_for(holder.key)

    def source_of(self, site: Site) -> Source | None:
        for source in self.recording.records(Source):
            if source.file == site.file and 0 <= site.line - source.first_line < len(source.lines):
                return source
        return None

    def text_at(self, site: Site) -> str | None:
        source = self.source_of(site)
        return source.lines[site.line - source.first_line].strip() if source else None
