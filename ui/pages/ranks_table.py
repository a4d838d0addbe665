"""The job's ranks or programs, beside the timeline. The tab shows the one chosen here."""

from __future__ import annotations

from mlwatch.recording.naming import PID_LIMIT
from mlwatch.ui.job import Job
from mlwatch.ui.theme import SYMBOLS
from mlwatch.ui.widgets.table import Cell, Row, Table, figure_cell
from mlwatch.views.ranks import COLUMNS, RankRow, first_heading, used_columns

STATE, FIRST_FIGURE, MACHINE = 1, 2, 2 + len(COLUMNS)
WIDEST_COLUMN = 150  # longer names and states are elided


class RanksTable(Table):
    """The table of ranks.

    It has only the columns that say something, and is as wide as they are.
    """

    def __init__(self, job: Job) -> None:
        headings = ("Rank", "State", *(title for title, _ in COLUMNS), "Machine")
        super().__init__("Ranks", headings, stretch=None, numeric=range(FIRST_FIGURE, MACHINE))
        self._job = job
        self.header().moveSection(MACHINE, STATE)
        self.header().setMaximumSectionSize(WIDEST_COLUMN)
        self.setToolTip("Sync is the share of time in the backward pass or in collective calls.")
        self.chosen.connect(job.show_rank)
        job.changed.connect(self._update)
        self.hide()

    def _update(self) -> None:
        ranks = self._job.ranks
        self.setVisible(len(ranks) > 1)
        self._model.horizontalHeaderItem(0).setText(first_heading(ranks))
        self.fill([_row(rank) for rank in ranks])
        if len(ranks) > 1:
            self._fit(ranks)
        if self.current_key() != self._job.shown.header.pid:
            self.select(self._job.shown.header.pid)

    def _fit(self, ranks: list[RankRow]) -> None:
        shown = [0, *(FIRST_FIGURE + number for number in used_columns(ranks))]
        states = {rank.state for rank in ranks}
        shown += [] if states in ({""}, {"ended"}) else [STATE]
        shown += [MACHINE] if any(rank.host for rank in ranks) else []
        for number in range(MACHINE + 1):
            self.setColumnHidden(number, number not in shown)
        widths = (max(self.sizeHintForColumn(n), self.header().sectionSizeHint(n)) for n in shown)
        needed = sum(min(width, WIDEST_COLUMN) for width in widths)
        needed += self.verticalScrollBar().sizeHint().width()
        # Never lowered, or the plots would shift with the width of a figure.
        self.setMinimumWidth(max(self.minimumWidth(), needed))


def _row(rank: RankRow) -> Row:
    pid = f"PID {rank.pid % PID_LIMIT}"
    name = Cell(rank.program or (pid if rank.rank is None else str(rank.rank)), tip=pid)
    text = f"{SYMBOLS[rank.tone]} {rank.state}" if rank.state else "no alarm"
    figures = (
        figure_cell(value, unit) for value, (_, unit) in zip(rank.figures, COLUMNS, strict=True)
    )
    return Row(rank.pid, (name, Cell(text, tone=rank.tone), *figures, rank.host or ""))
