"""Where a range's steps spent their time: a histogram, and a bar for each phase."""

from __future__ import annotations

import numpy as np
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from mlwatch.recording.records import PHASES, Phase
from mlwatch.ui.plots.track import LEFT, RIGHT
from mlwatch.ui.theme import colour, styled_font
from mlwatch.units import format_seconds
from mlwatch.views.ranges import StepTimes

CENTRED = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap


class Histogram(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.times: StepTimes | None = None
        self.setMinimumSize(110, 50)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAccessibleName("Histogram of step times")

    def show_times(self, times: StepTimes | None) -> None:
        self.times = times
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setPen(colour("muted"))
            if not (times := self.times):
                painter.drawText(self.rect(), CENTRED, "No step ended in this range.")
                return
            painter.setFont(styled_font(0.88))
            floor = self.height() - painter.fontMetrics().height() - 3
            width = self.width() / len(times.counts)
            # A bin with one step in a million still shows.
            heights = np.maximum(times.counts / times.counts.max() * floor, 2)
            heights[times.counts == 0] = 0
            for index, height in enumerate(heights):
                bar = QRectF(index * width, floor - height, max(width - 1, 1), height)
                painter.fillRect(bar, colour("step"))
            labels = QRectF(0, floor + 2, self.width(), self.height() - floor - 2)
            painter.drawText(labels, LEFT, format_seconds(times.edges[0]))
            painter.drawText(labels, CENTRED, "log scale" if self.width() > 220 else "")
            painter.drawText(labels, RIGHT, f"max {format_seconds(times.longest)}")
            painter.setPen(colour("border"))
            painter.drawLine(QLineF(0, floor, self.width(), floor))


class PhaseBars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.shares: dict[Phase, float] = {}
        self._line = self.fontMetrics().height() + 3
        self.setFixedWidth(self.fontMetrics().horizontalAdvance("backward 100%") + 64)
        self.setMinimumHeight(self._line * len(PHASES))
        self.setAccessibleName("Phases of a step")

    def show_shares(self, shares: dict[Phase, float]) -> None:
        self.shares = shares
        self.setAccessibleDescription(", ".join(f"{k} {v:.0%}" for k, v in shares.items()))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setPen(colour("text" if self.shares else "muted"))
            if not self.shares:
                painter.drawText(self.rect(), CENTRED, "No phases were sampled here.")
            left = painter.fontMetrics().horizontalAdvance("backward  ")
            length = self.width() - left - painter.fontMetrics().horizontalAdvance(" 100%")
            for index, (phase, share) in enumerate(self.shares.items()):
                line = QRectF(0, index * self._line, self.width(), self._line)
                painter.drawText(line, LEFT, phase)
                painter.drawText(line, RIGHT, f"{share:.0%}")
                bar = QRectF(left, line.center().y() - 4, length, 8)
                painter.fillRect(bar, colour("grid"))
                bar.setWidth(length * share)
                painter.fillRect(bar, colour("step"))
