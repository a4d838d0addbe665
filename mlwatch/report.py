"""What a recording comes to, as data. Sizes are bytes, times are seconds, and unknown is None."""

from __future__ import annotations

import math
from collections import Counter

import msgspec

from mlwatch.diagnosis import Finding, diagnose
from mlwatch.recording import Recording, names
from mlwatch.recording.codec import storable
from mlwatch.recording.postmortem import PostMortem, peak, post_mortem
from mlwatch.recording.records import (
    Children,
    Clock,
    End,
    Gpu,
    NoGpu,
    Note,
    Notice,
    ProbeStatus,
    RemedyEvent,
    Runtime,
)

SCHEMA = 1


class _Part(msgspec.Struct, frozen=True, kw_only=True):
    """Every field is always written, so that scripts need no defaults."""


class Process(_Part, frozen=True, kw_only=True):
    pid: int
    cmdline: list[str]
    python: str | None
    frameworks: dict[str, str]
    rank: int | None


class Machine(_Part, frozen=True, kw_only=True):
    system: str | None
    cpu: str | None
    cores: int | None
    memory: int | None


class Probe(_Part, frozen=True, kw_only=True):
    state: str
    reason: str | None = None
    hint: str | None = None


class Steps(_Part, frozen=True, kw_only=True):
    count: int | None
    median_s: float | None
    p99_s: float | None
    clock: str | None


class Memory(_Part, frozen=True, kw_only=True):
    rss_start: int | None
    rss_end: int | None
    rss_peak: int | None


class GpuUse(_Part, frozen=True, kw_only=True):
    """`process` is what NVML charges to the job; the other figures are the framework's."""

    key: str
    name: str | None
    label: str | None
    total: int | None
    process_end: int | None
    process_peak: int | None
    allocated_end: int | None
    allocated_peak: int | None
    reserved_end: int | None
    reserved_peak: int | None


class Child(_Part, frozen=True, kw_only=True):
    pid: int
    private: int


class Remark(_Part, frozen=True, kw_only=True):
    t: float
    text: str


class Report(_Part, frozen=True, kw_only=True):
    schema: int = SCHEMA
    duration_s: float
    ended: str
    exit_code: int | None
    started_at: float
    mlwatch_version: str
    state: str
    verdict: str
    process: Process
    machine: Machine
    probe: Probe
    steps: Steps
    memory: Memory
    gpus: list[GpuUse]
    no_gpu_reason: str | None
    children: list[Child]
    checked: list[str]
    findings: list[Finding]
    post_mortem: PostMortem | None
    remedies: list[RemedyEvent]
    notes: list[Remark]
    notices: list[Remark]
    damage: list[str]


def build_report(recording: Recording) -> Report:
    header, end = recording.header, recording.latest(End)
    runtime = recording.latest(Runtime) or Runtime(t=0)
    diagnosis, probe, gpus = diagnose(recording), _probe(recording), _gpus(recording)
    no_gpu = None if gpus else recording.latest(NoGpu)
    rss = recording.series(names.RSS)
    return Report(
        duration_s=recording.duration_s,
        ended=end.how if end else "unfinished",
        exit_code=end.exit_code if end else None,
        started_at=header.started_at,
        mlwatch_version=header.mlwatch_version,
        state=diagnosis.state,
        verdict=diagnosis.verdict,
        process=Process(
            pid=header.pid,
            cmdline=header.cmdline,
            python=runtime.python,
            frameworks=runtime.frameworks,
            rank=runtime.rank,
        ),
        machine=Machine(
            system=header.system, cpu=header.cpu, cores=header.cores, memory=header.machine_memory
        ),
        probe=probe,
        steps=_steps(recording, probe),
        memory=Memory(
            rss_start=_size(rss.first),
            rss_end=_size(rss.last),
            rss_peak=peak(recording, names.RSS, names.RSS_PEAK),
        ),
        gpus=gpus,
        no_gpu_reason=no_gpu.reason if no_gpu else None,
        children=_children(recording),
        checked=diagnosis.checked,
        findings=storable(diagnosis.findings),
        post_mortem=post_mortem(recording),
        remedies=recording.records(RemedyEvent),
        notes=[Remark(t=note.t, text=note.text) for note in recording.records(Note)],
        notices=[Remark(t=notice.t, text=notice.text) for notice in recording.records(Notice)],
        damage=list(recording.damage),
    )


def _size(point: tuple[float, float] | None) -> int | None:
    return int(point[1]) if point else None


def _probe(recording: Recording) -> Probe:
    statuses = recording.records(ProbeStatus)
    if any(status.state == "attached" for status in statuses):
        return Probe(state="attached")
    for status in reversed(statuses):
        if status.reason:
            return Probe(state="unavailable", reason=status.reason, hint=status.hint)
    return Probe(state="unavailable", reason="The recording ended before the probe connected.")


def _steps(recording: Recording, probe: Probe) -> Steps:
    steps, clocks = recording.series(names.STEP), recording.records(Clock)
    timed: Counter[str] = Counter()
    before = 0
    for clock, following in zip(clocks, [*clocks[1:], None], strict=False):
        until = steps.count(end=math.nextafter(following.t, -math.inf)) if following else len(steps)
        timed[clock.name] += until - before
        before = until
    return Steps(
        count=len(steps) if len(steps) or probe.state == "attached" else None,
        median_s=steps.quantile(0.5),
        p99_s=steps.quantile(0.99),
        clock=timed.most_common(1)[0][0] if timed and len(steps) else None,
    )


def _gpus(recording: Recording) -> list[GpuUse]:
    def last(gpu: Gpu, figure: names.GpuFigure) -> int | None:
        return _size(recording.series(names.gpu(gpu.key, figure)).last)

    def highest(gpu: Gpu, *figures: names.GpuFigure) -> int | None:
        return peak(recording, *(names.gpu(gpu.key, figure) for figure in figures))

    return [
        GpuUse(
            key=gpu.key,
            name=gpu.name,
            label=gpu.label,
            total=gpu.total,
            process_end=last(gpu, "process"),
            process_peak=highest(gpu, "process"),
            allocated_end=last(gpu, "allocated"),
            allocated_peak=highest(gpu, "allocated", "peak"),
            reserved_end=last(gpu, "reserved"),
            reserved_peak=highest(gpu, "reserved"),
        )
        for gpu in {gpu.key: gpu for gpu in recording.records(Gpu)}.values()
    ]


def _children(recording: Recording) -> list[Child]:
    """The last that were seen: workers often end a moment before the job does."""
    seen = next(
        (record for record in reversed(recording.records(Children)) if record.private), None
    )
    return [Child(pid=pid, private=size) for pid, size in seen.private.items()] if seen else []
