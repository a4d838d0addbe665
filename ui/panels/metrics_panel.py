"""All that the job logs, with a plot of the chosen metric that takes no room from the timeline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mlwatch.recording import Recording
from mlwatch.recording.names import LOSS
from mlwatch.ui import preferences
from mlwatch.ui.job import Job
from mlwatch.ui.panels.panel import Panel
from mlwatch.ui.plots.stack import PointablePlots
from mlwatch.ui.plots.timeline import Timeline
from mlwatch.ui.widgets import STRETCH, button, column, row, sheet, splitter
from mlwatch.ui.widgets.table import Cell, Row, Table
from mlwatch.views.axis import Viewport
from mlwatch.views.metrics import MetricRow, format_value, metric_rows
from mlwatch.views.timeline import Frame, metric_frame

Result = tuple[list[MetricRow], Frame | None]


class MetricsPanel(Panel):
    """Shows the whole run's metrics in a table, and plots one over the timeline's range."""

    least_interval_s = 2.5

    def __init__(self, job: Job, timeline: Timeline) -> None:
        super().__init__(job)
        self._timeline = timeline
        timeline.moved.connect(self.refresh)
        timeline.tracks_button.changed.connect(self.refresh)
        timeline.drawn.connect(self._label_button)
        self.table = Table("Metrics", ("Metric", "Latest", "Lowest", "Highest"), numeric=(1, 2, 3))
        self.table.chosen.connect(self.refresh)
        self.plots = PointablePlots("The chosen metric")
        self.track_button = button("Add to the timeline", self._toggle_track)
        self.scale_button = button("Log scale", self._switch_scale)
        self.scale_button.setCheckable(True)
        buttons = row(self.track_button, self.scale_button, STRETCH, margins=(8, 4))
        listing = sheet(column(self.table, buttons))
        self.setLayout(column(splitter("metrics", (listing, 38), (self.plots, 62))))

    def query(self) -> Callable[[], Result]:
        viewport = replace(
            self._timeline.viewport,
            columns=self.plots.columns(),
            arrangement=preferences.arrangement(),
        )
        return partial(_read, self.job.shown, self.table.current_key(), viewport)

    def present(self, result: Result) -> None:
        rows, frame = result
        self.table.fill([_row(each) for each in rows], "This process has logged no metric.")
        self.plots.setVisible(frame is not None)
        self.track_button.setVisible(frame is not None)
        self.scale_button.setVisible(frame is not None)
        if frame:
            self.scale_button.setChecked(frame.tracks[0].is_logarithmic)
            self.plots.show_frame(frame)
            if self.table.current_key() is None:
                self.table.select(frame.tracks[0].key)
            self._label_button()

    def _is_in_timeline(self) -> bool:
        return self.table.current_key() in self._timeline.plots.tracks

    def _label_button(self) -> None:
        if self.isVisible():
            verb = "Remove from" if self._is_in_timeline() else "Add to"
            self.track_button.setText(f"{verb} the timeline")

    def _switch_scale(self) -> None:
        self._timeline.tracks_button.switch_scale(str(self.table.current_key()))

    def _toggle_track(self) -> None:
        key = str(self.table.current_key())
        self._timeline.tracks_button.set_shown(key, not self._is_in_timeline())


def _read(process: Recording, chosen: object, viewport: Viewport) -> Result:
    rows = metric_rows(process)
    # The loss is in the timeline already, so another comes first.
    names = sorted((each.series for each in rows), key=lambda name: (name != chosen, name == LOSS))
    return rows, metric_frame(process, names[0], viewport) if names else None


def _row(metric: MetricRow) -> Row:
    values = metric.latest, metric.lowest, metric.highest
    return Row(metric.series, (metric.title, *(Cell(format_value(v, "number"), v) for v in values)))
