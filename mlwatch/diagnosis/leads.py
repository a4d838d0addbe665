"""What is worth a closer look. Leads form sooner than findings, so that the proof is in on time."""

from __future__ import annotations

from dataclasses import dataclass, field

from mlwatch.diagnosis.case import Case
from mlwatch.diagnosis.rules import memory_spike, unexplained_growth
from mlwatch.recording import names
from mlwatch.recording.records import End, Holder, Site

MAX_HOLDERS = 24


@dataclass(frozen=True)
class Leads:
    suspicious: bool = False
    unexplained: bool = False  # growth with no holder yet: search the libraries' modules too
    workers: bool = False
    peaks: bool = False
    traces: list[tuple[str, str]] = field(default_factory=list)  # what, and on which device
    holders: list[Holder] = field(default_factory=list)
    sites: set[Site] = field(default_factory=set)


def leads_of(case: Case) -> Leads:
    evidence, span = case.evidence, case.evidence.span
    unexplained = [
        pool
        for pool in evidence.pools
        if unexplained_growth.is_unexplained(case, pool)
        or any(
            f.kind.endswith(("host-growth", "gpu-growth"))
            and f.is_alarm
            and f.line is None
            and f.device == pool.device
            for f in case.findings
        )
    ]
    traces = [("lines", pool.device) for pool in unexplained]
    swinging = [pool for pool in evidence.pools if memory_spike.swings(pool, evidence)]
    if "torch" in evidence.runtime.frameworks:
        in_backward = any(peak.backward for peak in memory_spike.peaks(evidence))
        traces += [
            ("backward", pool.device)
            for pool in evidence.pools
            if (pool in swinging if pool.gpu else in_backward)
            and not evidence.trace("backward", pool.device)
        ]
    kept_peak = evidence.recording.series(names.TF_CPU_PEAK).at(span.end) or 0
    growers = [*evidence.growers[:MAX_HOLDERS], *evidence.worker_growers[:MAX_HOLDERS]]
    last_stacks = [profile.stack for profile in evidence.profiles[-1:]]
    last_stacks += [end.stack for end in evidence.recording.records(End)]
    growing = any(pool.growth for pool in evidence.pools)
    return Leads(
        suspicious=bool(
            growing or evidence.children_growth or evidence.slowdown or case.has("unreleased-tape")
        ),
        unexplained=bool(unexplained) and len(evidence.censuses) >= 4,
        workers=evidence.children_growth is not None,
        peaks=evidence.host in swinging or kept_peak > memory_spike.LEAST_PEAK,
        traces=traces,
        holders=[grower.last for grower in growers],
        sites=case.sites | {site for stack in last_stacks for site in stack},
    )
