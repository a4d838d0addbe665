"""The statistics of the selected range, or of the whole run, and what grew in it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mlwatch.recording import Recording
from mlwatch.ui.job import Job
from mlwatch.ui.panels.holders_table import HoldersTable, census_caption
from mlwatch.ui.panels.panel import Panel
from mlwatch.ui.plots.step_charts import Histogram, PhaseBars
from mlwatch.ui.plots.timeline import Timeline
from mlwatch.ui.widgets import ElidedLabel, column, row, splitter, titled
from mlwatch.ui.widgets.table import Row, Table, figure_cell
from mlwatch.units import format_clock, format_seconds
from mlwatch.views.axis import Span
from mlwatch.views.holders import CensusChange, what_grew_in
from mlwatch.views.ranges import Growth, RangeStatistics, range_statistics

Result = tuple[RangeStatistics, CensusChange | None]


class RangePanel(Panel):
    least_interval_s = 2.5

    def __init__(self, job: Job, timeline: Timeline) -> None:
        super().__init__(job)
        self._timeline = timeline
        timeline.selection_changed.connect(self.refresh)
        self.extent = ElidedLabel(tone="muted")
        headings = ("", "Change", "Per step", "Per hour", "Peak")
        self.growth = Table("Growth", headings, numeric=range(1, 5))
        self.percentiles = ElidedLabel(tone="muted")
        self.histogram, self.phases = Histogram(), PhaseBars()
        charts = row(self.histogram, self.phases, margins=(12, 8), spacing=16)
        self.censuses = ElidedLabel(tone="muted")
        self.holders = HoldersTable("What grew", only_grown=True)
        parts = (
            (titled("Range", self.extent, self.growth), 32),
            (titled("Steps", self.percentiles, charts), 31),
            (titled("What grew", self.censuses, self.holders), 37),
        )
        self.setLayout(column(splitter("range", *parts)))

    def query(self) -> Callable[[], Result]:
        return partial(_read, self.job.shown, self._timeline.viewport.selection)

    def present(self, result: Result) -> None:
        statistics, change = result
        span, times = statistics.span, statistics.step_times
        extent = f"{format_seconds(span.width)}, {statistics.steps:,} steps"
        if self._timeline.viewport.selection:
            start, end = (
                format_clock(t, max(span.width, 1e-3) / 10) for t in (span.start, span.end)
            )
            self.extent.setText(f"{start} to {end}: {extent}")
        else:
            self.extent.setText(f"Whole run: {extent}. Drag to select.")
        self.growth.fill([_row(growth) for growth in statistics.growth], "No readings here.")
        figures = []
        if times:
            about = "≈" if times.sampled else ""
            figures = [f"p{p} {about}{format_seconds(s)}" for p, s in times.percentiles.items()]
        self.percentiles.setText("  ".join(figures))
        self.histogram.show_times(times)
        self.phases.show_shares(statistics.phases)
        self.censuses.setText(census_caption(change))
        self.holders.show_change(change)


def _read(recording: Recording, selection: Span | None) -> Result:
    span = selection or Span(0.0, recording.duration_s)
    return range_statistics(recording, span), what_grew_in(recording, span)


def _row(growth: Growth) -> Row:
    changes = growth.change, growth.per_step, growth.per_hour
    cells = [figure_cell(change, growth.unit, signed=True) for change in changes]
    return Row(growth.label, (growth.label, *cells, figure_cell(growth.peak, growth.unit)))
