"""The sentences that the text report and the exports share."""

from __future__ import annotations

import shlex
from datetime import UTC, datetime

from mlwatch.analysis.verdict import ENDINGS, TOO_SHORT, describe_end, failure
from mlwatch.diagnosis import Finding
from mlwatch.diagnosis.ranks import ranks_of
from mlwatch.recording.postmortem import LargeHolder, PostMortem
from mlwatch.recording.records import RemedyEvent, Site
from mlwatch.report import GpuUse, Report
from mlwatch.report_facts import gpu_load, program_facts, rank_facts
from mlwatch.units import format_bytes, format_seconds

Facts = list[tuple[str, str]]

_UNFINISHED = "Unfinished: still being written, cut short, or the monitor was stopped abruptly"


def size(amount: float | None) -> str:
    return "unknown" if amount is None else format_bytes(amount)


def moment(t: float) -> str:
    """A place on the time axis, as a stopwatch shows it."""
    if t < 120:
        return f"{t:.1f} s"
    minutes, seconds = divmod(int(t), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def describe_remedy(event: RemedyEvent) -> str:
    state = "measured" if event.after else event.state
    return f"{event.remedy} {state}: {event.effect or event.detail}"


def describe_finding(finding: Finding) -> str:
    place = f" ({location(finding)})" if finding.file else ""
    kind = " in ".join(filter(None, (finding.kind, ranks_of(finding))))
    return f"{finding.severity} {kind}: {finding.summary}{place}"


def location(finding: Finding) -> str:
    if finding.cell:
        return finding.place or finding.cell
    return f"{finding.file}:{finding.line}" if finding.line else finding.file or ""


def describe_site(site: Site) -> str:
    return f"{site.file}:{site.line}" + (f" in {site.function}" if site.function else "")


def describe_holder(holder: LargeHolder) -> str:
    items = "" if holder.items is None else f" of {holder.items:,}"
    parts = [f"{holder.type}{items}", f"in {holder.scope}"]
    parts += [f"{format_bytes(holder.gpu_bytes)} on the GPU"] if holder.gpu_bytes else []
    unsized = {
        "autograd nodes": holder.graph_nodes,
        "tapes": holder.tapes,
        "graph ops": holder.graph_ops,
    }
    parts += [f"plus {count:,} {what}" for what, count in unsized.items() if count]
    return f"{holder.path} ({', '.join(parts)})"


def stack_heading(death: PostMortem) -> str:
    if death.stack_sampled and death.stack_at_s is not None:
        return f"Last stack seen, at {moment(death.stack_at_s)}"
    return "Stack of the error"


def holders_heading(death: PostMortem) -> str:
    return f"Largest holders, at {moment(death.holders_at_s or 0)}"


def headline(report: Report) -> str:
    """A job that died is not called healthy, whatever its series looked like."""
    return failure(report.post_mortem) or (
        TOO_SHORT if report.state == "looking" else report.verdict
    )


def checked(report: Report) -> str:
    return ", ".join(report.checked) or "nothing, for lack of data"


def command(report: Report) -> str:
    return shlex.join(report.process.cmdline)


def _started(report: Report) -> str:
    try:
        return f"{datetime.fromtimestamp(report.started_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    except (ValueError, OverflowError, OSError):
        return "an unknown time"


def _ending(report: Report) -> str:
    # A script's post-mortem may be of one of its programs, while the script itself went on.
    if report.post_mortem and not (report.programs and report.ended == "exited"):
        return describe_end(report.post_mortem)
    code = "" if report.exit_code is None else f" (exit code {report.exit_code})"
    return ENDINGS.get(report.ended, _UNFINISHED) + code


def _steps(report: Report) -> str:
    steps = report.steps
    if steps.median_s is None or steps.p99_s is None:
        return "unknown" if steps.count is None else "none seen"
    clock = f" (clock: {steps.clock})" if steps.clock else ""
    evened = ""
    if steps.typical_s not in (None, steps.median_s):
        evened = f"{format_seconds(steps.typical_s or 0)} on average; as Python sees them, "
    return (
        f"{steps.count:,}, {evened}median {format_seconds(steps.median_s)}, "
        f"99th percentile {format_seconds(steps.p99_s)}{clock}"
    )


def _gpu(gpu: GpuUse) -> str:
    peaks = (
        ("allocated", gpu.allocated_peak),
        ("reserved", gpu.reserved_peak),
        ("in use by the process", gpu.process_peak),
    )
    known = ", ".join(f"{size(peak)} {what}" for what, peak in peaks if peak is not None)
    total = f" with {size(gpu.total)}" if gpu.total else ""
    name = " ".join(filter(None, [gpu.label, gpu.name])) or gpu.key
    return f"{name}{total}: " + (f"at most {known}" if known else "no figures") + gpu_load(gpu)


def run_facts(report: Report) -> Facts:
    process, machine, memory = report.process, report.machine, report.memory
    software = [f"Python {process.python}"] if process.python else []
    software += [f"{name} {version}" for name, version in process.frameworks.items()]
    hardware = [
        machine.host,
        machine.system,
        machine.cpu,
        f"{machine.cores} cores" if machine.cores else None,
        size(machine.memory) if machine.memory else None,
    ]
    children = sum(child.private for child in report.children)
    launcher = report.launcher
    which = "this process" if process.rank is None else f"rank {process.rank}"
    has_several = report.ranks or len(report.programs) > 1
    whose = f"; the steps and memory below are those of {which}" if has_several else ""
    facts = [
        ("Job", f"{command(report)} (PID {process.pid}{whose})"),
        ("Launcher", f"{shlex.join(launcher.cmdline)} (PID {launcher.pid})" if launcher else ""),
        ("Software", ", ".join(software)),
        ("Machine", ", ".join(filter(None, hardware))),
        ("Recorded", f"{format_seconds(report.duration_s)} from {_started(report)}"),
        ("Ended", _ending(report)),
        ("No probe", " ".join(filter(None, [report.probe.reason, report.probe.hint]))),
        ("Steps", _steps(report)),
        (
            "RSS",
            f"{size(memory.rss_start)} at the start, {size(memory.rss_end)} at the end, "
            f"{size(memory.rss_peak)} at the peak"
            if memory.rss_start is not None
            else "unknown",
        ),
        ("Children", f"{len(report.children)}, with {size(children)} private" if children else ""),
        *(("GPU", _gpu(gpu)) for gpu in report.gpus),
        ("No GPU", report.no_gpu_reason or ""),
        *rank_facts(report),
        *program_facts(report),
    ]
    return [fact for fact in facts if fact[1]]


def finding_facts(finding: Finding) -> Facts:
    """The cost and the forecast are left out, as the evidence states them."""
    facts = [
        ("In", ranks_of(finding)),
        ("Holder", finding.holder or ""),
        ("Since", moment(finding.since_s)),
        ("Device", "" if finding.device == "cpu" else finding.device),
        ("Fix", finding.fix),
        ("Remedy", f"mlwatch apply PID {finding.remedy}" if finding.remedy else ""),
    ]
    return [fact for fact in facts if fact[1]]


def post_mortem_facts(death: PostMortem) -> Facts:
    facts = [
        ("Cause", death.detail or describe_end(death)),
        ("Exception", "" if (death.exception or "") in death.detail else death.exception or ""),
        ("Failed allocation", size(death.failed_allocation) if death.failed_allocation else ""),
        ("Last RSS peak", size(death.last_peak)),
    ]
    return [fact for fact in facts if fact[1]]
