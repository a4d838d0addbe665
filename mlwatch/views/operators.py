"""An operator trace, summed by operator and by module."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mlwatch.diagnosis.pace import typical_step
from mlwatch.recording import Recording
from mlwatch.recording.records import OperatorTrace
from mlwatch.units import format_seconds

NO_MODULE = "outside any module"
STEPS = 5  # that the probe traces, at most
MOST_ROWS = 15


class OperatorRow(NamedTuple):
    operator: str
    module: str
    calls: float  # for each step
    seconds: float  # for each step, less the ops within it
    share: float


def operator_rows(trace: OperatorTrace) -> list[OperatorRow]:
    """Return a row for each operator in each module, the most time-consuming first."""
    calls: Counter[tuple[int, int]] = Counter()
    own_us: Counter[tuple[int, int]] = Counter()
    for operator, module, own in zip(trace.operators, trace.modules, trace.own_us, strict=True):
        if trace.names[operator]:
            calls[operator, module] += 1
            own_us[operator, module] += max(own, 0)
    total, steps = max(own_us.total(), 1), max(trace.steps, 1)
    return [
        OperatorRow(
            trace.names[operator],
            trace.names[module] or NO_MODULE,
            calls[operator, module] / steps,
            own / steps / 1e6,
            own / total,
        )
        for (operator, module), own in own_us.most_common()
    ]


def grouped(
    rows: list[OperatorRow], *, by_module: bool
) -> list[tuple[OperatorRow, list[OperatorRow]]]:
    """Group rows by module or operator, and return each total with its rows, slowest first."""
    groups: dict[str, list[OperatorRow]] = {}
    for row in rows:
        groups.setdefault(row.module if by_module else row.operator, []).append(row)
    sums = (
        (OperatorRow(name, name, *(sum(each[n] for each in same) for n in (2, 3, 4))), same)  # type: ignore[misc]
        for name, same in groups.items()
    )
    return sorted(sums, key=lambda pair: -pair[0].seconds)


def operator_table(trace: OperatorTrace) -> Iterator[str]:
    """Yield the lines of the operator and module tables, for the terminal."""
    cut = "" if trace.is_whole else " Only the first operators were kept, so the figures are low."
    steps = "1 step" if trace.steps == 1 else f"{trace.steps} steps"
    yield (
        f"Traced {steps}. Times and calls are per step, and the times include the profiler's "
        f"overhead.{cut}"
    )
    rows = operator_rows(trace)
    for heading, by_module in (("Operator", False), ("Module", True)):
        yield f"\n{'Share':>6}  {'Time':>9}  {'Calls':>7}  {heading}"
        for each, _ in grouped(rows, by_module=by_module)[:MOST_ROWS]:
            time = format_seconds(each.seconds)
            yield f"{each.share:6.1%}  {time:>9}  {each.calls:7,.0f}  {each.operator}"


def cost_of_tracing(process: Recording | None = None) -> str:
    step_s = typical_step(process, process.duration_s - 60) if process else None
    each = f" of about {format_seconds(step_s)}" if step_s else ""
    return (
        f"Up to {STEPS} steps{each} will run under the framework's own profiler. With small ops "
        "they take two or three times as long, and the framework prints a few lines to the job's "
        "terminal. Results do not change."
    )
