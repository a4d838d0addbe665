"""What the memory is made of over time, and which variables hold it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from mlwatch.recording import Recording
from mlwatch.ui.job import Job
from mlwatch.ui.panels.asking_panel import AskingPanel
from mlwatch.ui.panels.holders_table import HoldersTable, census_caption
from mlwatch.ui.plots.stack import PointablePlots
from mlwatch.ui.plots.timeline import Timeline
from mlwatch.ui.widgets import ElidedLabel, button, column, row, scrolling, splitter, titled
from mlwatch.views.axis import Viewport
from mlwatch.views.breakdown import breakdown_frame
from mlwatch.views.holders import CensusChange, what_grew_in
from mlwatch.views.timeline import Frame

Result = tuple[Frame, CensusChange | None]


class MemoryPanel(AskingPanel):
    """Shows what memory is made of, over the part of the run that the timeline shows."""

    inspection = "memory"
    least_interval_s = 2.5

    def __init__(self, job: Job, timeline: Timeline) -> None:
        super().__init__(job)
        self._timeline = timeline
        timeline.moved.connect(self.refresh)
        self.plots = PointablePlots("Memory breakdown")
        self.caption = ElidedLabel(tone="muted")
        self.census_button = button("Scan now", self.ask, "List what the job's variables hold now")
        self.holders = HoldersTable("Variables", only_grown=False)
        holders = titled("Variables", row(self.caption, self.census_button), self.holders)
        self.setLayout(column(splitter("memory", (scrolling(self.plots), 48), (holders, 52))))

    def query(self) -> Callable[[], Result]:
        return partial(_read, self.job.shown, self._timeline.viewport)

    def present(self, result: Result) -> None:
        frame, change = result
        self.plots.show_frame(frame)
        self.caption.setText(self.refusal or census_caption(change))
        self.holders.show_change(change)
        self.census_button.setVisible(self.job.live)
        self.census_button.setEnabled(bool(self.job.status and self.job.status.probe == "attached"))


def _read(recording: Recording, viewport: Viewport) -> Result:
    frame = breakdown_frame(recording, viewport)
    return frame, what_grew_in(recording, frame.span)
