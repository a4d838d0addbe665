"""A report's ranks, programs and GPU load, in words."""

from __future__ import annotations

import shlex
import textwrap

from mlwatch.report import GpuUse, Memory, ProgramUse, RankUse, Report
from mlwatch.units import format_bytes, format_seconds


def rank_facts(report: Report) -> list[tuple[str, str]]:
    return [("Process" if r.rank is None else f"Rank {r.rank}", _rank(r)) for r in report.ranks]


def program_facts(report: Report) -> list[tuple[str, str]]:
    """None where the report's other figures are already those of the only one."""
    is_alone = len(report.programs) == 1 and not report.ranks
    return [] if is_alone else [("Program", _program(each)) for each in report.programs]


def _program(program: ProgramUse) -> str:
    command = textwrap.shorten(shlex.join(program.cmdline), 160, placeholder=" …")
    watched = format_seconds(program.end_s - program.start_s)
    parts = [f"PID {program.pid}", f"watched for {watched}", *_rss(program.memory)]
    if program.probe.state != "attached":
        parts.append("no probe")
    if not program.judged:
        parts.append("too short to judge")
    if program.ended in ("crashed", "killed", "out-of-memory"):
        parts.append(program.ended)
    return f"{command}: {', '.join(parts)}"


def _rss(memory: Memory) -> list[str]:
    if memory.rss_start is None or memory.rss_end is None:
        return []
    return [f"RSS from {format_bytes(memory.rss_start)} to {format_bytes(memory.rss_end)}"]


def _rank(rank: RankUse) -> str:
    memory, steps = rank.memory, rank.steps
    parts = [f"PID {rank.pid}", *_rss(memory)]
    if rank.workers_private is not None:
        workers = f"{len(rank.children)} worker" + "s" * (len(rank.children) > 1)
        parts.append(f"{format_bytes(rank.workers_private)} in {workers}")
    for gpu in rank.gpus:
        if peak := gpu.process_peak or gpu.reserved_peak or gpu.allocated_peak:
            parts.append(f"at most {format_bytes(peak)} on {gpu.label or 'a GPU'}")
    if steps.typical_s is not None:
        parts.append(f"steps of {format_seconds(steps.typical_s)}")
    if rank.sync_share is not None:
        parts.append(f"{rank.sync_share:.0%} in backward or collective calls")
    parts += ["no probe"] * (rank.probe.state != "attached")
    parts += [rank.ended] * (rank.ended not in ("detached", "unfinished"))
    return ", ".join(parts)


def gpu_load(gpu: GpuUse) -> str:
    """To follow the GPU's memory figures. Empty where there is nothing to say."""
    throttling = f"throttled for {gpu.throttled_share or 0:.0%} of the time"
    parts = (
        gpu.utilisation_mean is not None and f"{gpu.utilisation_mean:.0f}% busy on average",
        gpu.power_peak_w is not None and f"up to {gpu.power_peak_w:.0f} W",
        gpu.temperature_peak_c is not None and f"up to {gpu.temperature_peak_c:.0f} °C",
        bool(gpu.throttled_by) and f"{throttling} ({', '.join(gpu.throttled_by)})",
        gpu.retries and f"allocator retries: {gpu.retries:,}",
        *(f"no {figure} figure: {reason}" for figure, reason in _by_reason(gpu)),
    )
    return "".join(f"; {part}" for part in parts if part)


def _by_reason(gpu: GpuUse) -> list[tuple[str, str]]:
    return [
        (" or ".join(figure for figure, why in gpu.unavailable.items() if why == reason), reason)
        for reason in dict.fromkeys(gpu.unavailable.values())
    ]
