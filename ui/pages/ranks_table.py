"""The job's ranks or programs, beside the timeline. The tab shows the one chosen here."""

from __future__ import annotations

from mlwatch.ui.job import Job
from mlwatch.ui.theme import SYMBOLS
from mlwatch.ui.widgets.table import Cell, Row, Table, figure_cell
from mlwatch.views.ranks import COLUMNS, RankRow, first_heading, used_columns

STATE, FIRST_FIGURE = 1, 2
USUAL_STATE = "■ straggler"  # longer ones are elided


class RanksTable(Table):
    def __init__(self, job: Job) -> None:
        headings = ("Rank", "State", *(title for title, _ in COLUMNS))
        figures = range(FIRST_FIGURE, len(headings))
        super().__init__("Ranks", headings, stretch=STATE, numeric=figures)
        self._job = job
        self.setToolTip("Sync is the share of time in the backward pass or in collective calls.")
        self.chosen.connect(job.show_rank)
        job.changed.connect(self._update)
        self.hide()

    def _update(self) -> None:
        ranks = self._job.ranks
        self.setVisible(len(ranks) > 1)
        self._model.horizontalHeaderItem(0).setText(first_heading(ranks))
        self.fill([_row(rank) for rank in ranks])
        used = used_columns(ranks)
        for number in range(len(COLUMNS)):
            self.setColumnHidden(FIRST_FIGURE + number, number not in used)
        shown = (0, *(FIRST_FIGURE + number for number in used))
        fixed = sum(max(self.sizeHintForColumn(n), self.header().sectionSizeHint(n)) for n in shown)
        state = self.fontMetrics().horizontalAdvance(f"{USUAL_STATE}     ")
        # Never lowered, or the plots would shift with the width of a figure.
        self.setMinimumWidth(max(self.minimumWidth(), fixed + state))
        if self.current_key() != self._job.shown.header.pid:
            self.select(self._job.shown.header.pid)


def _row(rank: RankRow) -> Row:
    number = f"PID {rank.pid}" if rank.rank is None else str(rank.rank)
    name = Cell(rank.program or number, tip=f"PID {rank.pid}")
    state = Cell(rank.state and f"{SYMBOLS[rank.tone]} {rank.state}", tone=rank.tone)
    figures = (
        figure_cell(value, unit) for value, (_, unit) in zip(rank.figures, COLUMNS, strict=True)
    )
    return Row(rank.pid, (name, state, *figures))
