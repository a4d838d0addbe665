"""The segments of PyTorch's CUDA cache, and the gaps in them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Signal

from mlwatch.recording import Recording
from mlwatch.recording.records import GpuSegments
from mlwatch.ui.job import Job
from mlwatch.ui.panels.asking_panel import AskingPanel
from mlwatch.ui.plots.segment_map import SegmentMap
from mlwatch.ui.widgets import Label, button, column, row, scrolling, splitter
from mlwatch.ui.widgets.table import Cell, Row, Table, figure_cell
from mlwatch.views.axis import Span
from mlwatch.views.segment_map import Ribbon, ribbons_of
from mlwatch.views.segments import COST, SegmentsReport, Usage, headline, moment, report_of

HEADINGS = "Pool", "Reserved", "Free, split", "Unused", "Largest gap"


class Result(NamedTuple):
    snapshot: GpuSegments
    report: SegmentsReport
    ribbons: list[Ribbon]


class SegmentsPanel(AskingPanel):
    inspection = "segments"
    export_wanted = Signal(object)
    least_interval_s = 2.0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._result: Result | None = None
        self.note = Label(wrap=True)
        self.take_button = button("Take a snapshot", self.ask, COST)
        self.save_button = button("Save for PyTorch's viewer…", self._save)
        self.map = SegmentMap()
        self.pools = Table("The pools", HEADINGS, numeric=(1, 2, 3, 4))
        tools = row(self.note, self.save_button, self.take_button, margins=(10, 4))
        tools.setStretch(0, 1)
        parts = splitter("segments", (scrolling(self.map), 52), (self.pools, 48))
        layout = column(tools, parts, spacing=0)
        layout.setStretch(1, 1)
        self.setLayout(layout)

    def _save(self) -> None:
        if self._result:
            self.export_wanted.emit(Span(self._result.snapshot.t, self._result.snapshot.t))

    def query(self) -> Callable[[], Result | None]:
        return partial(_read, self.job.shown, self._result)

    def present(self, result: Result | None) -> None:
        self._result = result
        said = [self.refusal, "Waiting for a safe moment…" if self.is_waiting else ""]
        if result:
            report = result.report
            said += [*map(headline, report.devices), moment(report, with_time=True), *report.notes]
        self.note.say(" ".join(filter(None, said)) or " ", "warning" if self.refusal else "")
        self.take_button.setVisible(self.job.live)
        self.take_button.setEnabled(not self.is_waiting)
        self.save_button.setVisible(result is not None)
        self.pools.setVisible(result is not None)
        self.pools.fill(_rows(result.report) if result else [])
        none = f"Take a snapshot to see the gaps in PyTorch's cache. {COST}"
        self.map.show_ribbons(
            result.ribbons if result else [], none if self.job.live else "No snapshot was taken."
        )


def _read(process: Recording, last: Result | None) -> Result | None:
    snapshot = process.latest(GpuSegments)
    if snapshot is None:
        return None
    if last and last.snapshot is snapshot:
        return last
    return Result(snapshot, report_of(snapshot), ribbons_of(snapshot))


def _cells(name: str, usage: Usage) -> tuple[Cell | str, ...]:
    sizes = usage.reserved, usage.free_in_split, usage.free_in_unused, usage.largest_gap
    return name, *(figure_cell(size, "bytes") for size in sizes)


def _rows(report: SegmentsReport) -> list[Row]:
    rows: list[Row] = []
    for device in report.devices:
        parent = len(rows)
        rows.append(Row(device.device, _cells(device.device, device), expanded=True))
        rows += [Row((parent, pool.name), _cells(pool.name, pool), parent) for pool in device.pools]
    return rows
