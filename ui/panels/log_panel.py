"""What happened, in order, and the facts about the job and its recording."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal

from mlwatch.diagnosis import Diagnosis
from mlwatch.recording import Recording
from mlwatch.report import build_report
from mlwatch.ui.job import Job
from mlwatch.ui.panels.panel import Panel
from mlwatch.ui.widgets import column, splitter
from mlwatch.ui.widgets.table import Cell, Row, Table
from mlwatch.units import format_clock
from mlwatch.views.axis import Span
from mlwatch.views.events import Event, events_of
from mlwatch.views.facts import run_facts
from mlwatch.views.wording import Facts

MOST_EVENTS = 500
CONTEXT_S = 10.0
Result = tuple[list[Event], Facts]


class LogPanel(Panel):
    span_wanted = Signal(object)
    least_interval_s = 2.0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.events = Table("Events", ("Time", "Kind", "Event"), stretch=2, numeric=(0,), sort=0)
        self.events.opened.connect(self._go_to)
        self.facts = Table("About the job", ("About", ""), stretch=1)
        self.setLayout(column(splitter("log", (self.events, 60), (self.facts, 40))))

    def query(self) -> Callable[[], Result]:
        return partial(_read, self.job.recording, self.job.diagnosis, is_live=self.job.live)

    def present(self, result: Result) -> None:
        events, facts = result
        rows = [Row(e, (Cell(format_clock(e.t), e.t), e.kind, e.text)) for e in events]
        self.events.fill(rows, "Nothing has happened yet.")
        self.facts.fill(
            [Row(i, (Cell(name, tone="muted"), text)) for i, (name, text) in enumerate(facts)]
        )

    def _go_to(self, event: Event) -> None:
        self.span_wanted.emit(Span(event.t - CONTEXT_S, event.t + CONTEXT_S))


def _read(recording: Recording, diagnosis: Diagnosis, *, is_live: bool) -> Result:
    facts = run_facts(build_report(recording, diagnosis))
    facts = [fact for fact in facts if not (is_live and fact[0] == "Ended")]
    if recording.path:
        facts.append(("File", str(recording.path)))
    return events_of(recording)[-MOST_EVENTS:], facts
