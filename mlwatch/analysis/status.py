"""A job at a glance: the figures and warnings at the top of the window and the terminal view."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from mlwatch.analysis.axis import format_clock
from mlwatch.analysis.figures import format_figure
from mlwatch.diagnosis import Diagnosis
from mlwatch.recording import Recording, names
from mlwatch.recording.records import End, Gpu, Header, NoGpu, Notice, ProbeStatus, Runtime
from mlwatch.remedies import REMEDIES
from mlwatch.units import format_bytes

RATE_WINDOW_S = 5.0
FIGURE_NAMES = ("RSS", "GPU memory", "Steps/s", "Recorded")
ENDINGS = {
    "detached": "mlwatch detached, and left the job running.",
    "exited": "The job exited.",
    "crashed": "The job crashed.",
    "killed": "The job was killed.",
    "out-of-memory": "The job ran out of memory.",
    "gone": "The job ended.",
}


@dataclass(frozen=True)
class Condition:
    """Something to know before trusting the plots. `command` is a shell line that mends it."""

    severity: Literal["info", "warning", "critical"]
    text: str
    command: str | None = None


@dataclass(frozen=True)
class Status:
    description: str
    duration_s: float
    rss: float | None
    gpu: float | None
    steps: int
    steps_per_s: float | None
    probe: str | None
    condition: Condition | None
    notice: str | None  # the latest limit of the measurement

    def figures(self) -> dict[str, str]:
        texts = (
            format_figure(self.rss, "bytes"),
            format_figure(self.gpu, "bytes"),
            format_figure(self.steps_per_s, "per second"),
            format_clock(self.duration_s),
        )
        return dict(zip(FIGURE_NAMES, texts, strict=True))


def status_of(recording: Recording) -> Status:
    probe = recording.latest(ProbeStatus)
    rss = recording.series(names.RSS).last
    readings = [
        last[1]
        for gpu in gpus_of(recording)
        if (last := recording.series(gpu_series(recording, gpu)).last)
    ]
    return Status(
        description=_describe(recording),
        duration_s=recording.duration_s,
        rss=rss[1] if rss else None,
        gpu=sum(readings) if readings else None,
        steps=len(recording.series(names.STEP)),
        steps_per_s=_step_rate(recording) if probe and probe.state == "attached" else None,
        probe=probe.state if probe else None,
        condition=_ending(end) if (end := recording.latest(End)) else _probe_condition(probe),
        notice=notice.text if (notice := recording.latest(Notice)) else None,
    )


def tone_of(diagnosis: Diagnosis) -> str:
    """`critical`, `warning`, `healthy`, or `muted` where there is no verdict."""
    calm = "healthy" if diagnosis.state == "healthy" else "muted"
    return next((finding.severity for finding in diagnosis.findings if finding.is_alarm), calm)


def job_name(header: Header) -> str:
    """The script or module that the job runs."""
    words = header.cmdline
    for before, word in zip(["", *words], words, strict=False):
        if word.endswith(".py") or before == "-m":
            return PurePath(word).name
    return PurePath(words[0]).name if words else "job"


def remedy_title(name: str) -> str:
    return REMEDIES[name].title if name in REMEDIES else name


def gpus_of(recording: Recording) -> list[Gpu]:
    return list({gpu.key: gpu for gpu in recording.records(Gpu)}.values())


def gpu_series(recording: Recording, gpu: Gpu) -> str:
    """The job's share of a GPU: from the driver where it says, else from the framework."""
    figures: tuple[names.GpuFigure, ...] = ("process", "reserved", "allocated")
    candidates = [names.gpu(gpu.key, figure) for figure in figures]
    return next((name for name in candidates if len(recording.series(name))), candidates[0])


def why_no_gpu(recording: Recording) -> str:
    absence = recording.latest(NoGpu)
    return absence.reason if absence else "No GPU readings."


def why_no_steps(recording: Recording) -> str:
    probe = recording.latest(ProbeStatus)
    if probe is None or probe.state in ("connecting", "unavailable"):
        return "Steps are timed by the probe, which is not inside the job."
    return "No step seen. For an unusual loop, call mlwatch.step() in it."


def _describe(recording: Recording) -> str:
    parts = [job_name(recording.header), f"PID {recording.header.pid}"]
    if runtime := recording.latest(Runtime):
        parts += [f"{name} {version}" for name, version in runtime.frameworks.items()]
        parts += [f"rank {runtime.rank}"] if runtime.rank is not None else []
    return " · ".join(parts)


def _step_rate(recording: Recording) -> float | None:
    """Over the last few seconds, or the last few steps where steps are slower than that."""
    steps = recording.series(names.STEP)
    first, last = steps.first, steps.last
    if first is None or last is None:
        return None
    window = max(RATE_WINDOW_S, 3 * last[1])
    if recording.duration_s - last[0] > window:
        return 0.0
    count = min(max(steps.count(last[0] - window, last[0]), 2), len(steps))
    since = steps.time_of(steps.count(end=last[0]) - count)
    if since >= last[0]:
        return 1 / last[1] if last[1] > 0 else None
    return float((count - 1) / (last[0] - since))


def _ending(end: End) -> Condition:
    parts = [end.detail or ENDINGS[end.how]]
    if end.exception and end.exception not in end.detail:
        parts.append(end.exception)
    if end.failed_allocation:
        parts.append(f"The failed allocation was {format_bytes(end.failed_allocation)}.")
    if end.stack:
        parts.append(f"Last seen at {PurePath(end.stack[-1].file).name}:{end.stack[-1].line}.")
    calm = end.how in ("detached", "gone") or (end.how == "exited" and not end.exit_code)
    return Condition("info" if calm else "critical", " ".join(parts))


def _probe_condition(probe: ProbeStatus | None) -> Condition | None:
    if probe is None or probe.state == "attached":
        return None
    if probe.state == "connecting" and not probe.reason:
        return None
    lead = {
        "connecting": "Connecting.",
        "unresponsive": "The job has stopped answering.",
        "unavailable": "Measuring from outside only.",
    }[probe.state]
    hint = (probe.hint or "").removesuffix(probe.command or "").strip()
    text = " ".join(filter(None, dict.fromkeys((lead, probe.reason, hint))))
    return Condition("info" if probe.state == "connecting" else "warning", text, probe.command)
