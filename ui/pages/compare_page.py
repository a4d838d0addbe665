"""Two recordings overlaid, with their differences in a table."""

from __future__ import annotations

from functools import partial

from PySide6.QtWidgets import QFrame, QSizePolicy

from mlwatch.recording import Recording
from mlwatch.recording.naming import job_name
from mlwatch.ui import background
from mlwatch.ui.pages.page import Page
from mlwatch.ui.plots.timeline import Timeline
from mlwatch.ui.theme import styled_font
from mlwatch.ui.widgets import ElidedLabel, column, row, splitter
from mlwatch.ui.widgets.table import Cell, Row, Table
from mlwatch.views.compare import HEADINGS, Comparison, compare, overlay_frame
from mlwatch.views.timeline import FrameSource


class ComparePage(Page):
    def __init__(self, a: Recording, b: Recording) -> None:
        super().__init__()
        self._recordings = a, b
        self._names = [r.path.name if r.path else job_name(r.header) for r in (a, b)]
        self.verdicts = ElidedLabel(tone="muted"), ElidedLabel(tone="muted")
        sides = []
        for letter, name, verdict in zip("AB", self._names, self.verdicts, strict=True):
            heading = ElidedLabel(font=styled_font(1.15, bold=True))
            heading.setText(f"{letter}: {name}")
            sides.append(column(heading, verdict, spacing=1))
        header = QFrame()
        header.setObjectName("header")
        header.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        header.setLayout(row(*sides, margins=(12, 6)))
        self.timeline = Timeline(self._frames, "step")
        self.timeline.failed.connect(self.failed)
        self.drawer = self.table = Table("Differences", HEADINGS, numeric=range(1, 5))
        self.table.fill([], "Comparing…")
        body = splitter("compare", (self.timeline, 60), (self.table, 40))
        self.setLayout(column(header, body, spacing=0))
        self.restore_layout()
        background.start(self, partial(compare, a, b), self._show, self.failed.emit)

    def title(self) -> str:
        return " vs ".join(self._names)

    def _frames(self) -> FrameSource:
        return partial(overlay_frame, *self._recordings)

    def _show(self, comparison: Comparison) -> None:
        sides = zip(self.verdicts, (comparison.a, comparison.b), self._recordings, strict=True)
        for label, side, recording in sides:
            label.setText(" · ".join([side.job, side.verdict, *side.alarms, *recording.damage]))
        rows = []
        for figure in comparison.known():
            name, *values = figure.cells()
            rows.append(Row(figure.name, (name, *(Cell(value, 0) for value in values))))
        self.table.fill(rows)
