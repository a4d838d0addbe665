"""The segments of each pool, end to end, with what is in use and what is free."""

from __future__ import annotations

import math
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QEvent, QPoint, QRect, Qt
from PySide6.QtGui import QHelpEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from mlwatch.ui.theme import colour, styled_font
from mlwatch.ui.widgets import as_tooltip
from mlwatch.views.segment_map import KINDS, Ribbon

HUES = "gpu", "rss", "step", "border"  # in the order of KINDS
MARGIN, BAR, SPACE = 10, 16, 3  # pixels
LINES = 5  # that the pools share by their size; each gets at least one
LEAST_PARTED = 5  # pixels of a segment that is worth a line at its end


class _Block(NamedTuple):
    ribbon: Ribbon
    top: int  # of its first bar
    lines: int


class SegmentMap(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.placeholder = ""
        self._blocks: list[_Block] = []
        self._text_height = self.fontMetrics().height() + 2
        self.setAccessibleName("The map of the GPU's segments")

    @property
    def ribbons(self) -> list[Ribbon]:
        return [block.ribbon for block in self._blocks]

    def show_ribbons(self, ribbons: list[Ribbon], placeholder: str) -> None:
        self.placeholder, self._blocks = placeholder, []
        total, bottom = sum(each.bytes for each in ribbons), self._text_height + SPACE
        for ribbon in ribbons:
            top, lines = bottom + self._text_height, math.ceil(LINES * ribbon.bytes / total)
            self._blocks.append(_Block(ribbon, top, lines))
            bottom = top + lines * (BAR + SPACE)
        self.setMinimumHeight(bottom)
        self.update()

    @property
    def _line_width(self) -> int:
        return max(self.width() - 2 * MARGIN, 1)

    def point_of(self, ribbon: Ribbon, place: float) -> QPoint:
        """The middle of the bar at that share of a ribbon's length."""
        block = next(each for each in self._blocks if each.ribbon is ribbon)
        line, x = divmod(int(place * block.lines * self._line_width), self._line_width)
        return QPoint(MARGIN + x, block.top + line * (BAR + SPACE) + BAR // 2)

    def describe(self, point: QPoint) -> str:
        x, width = point.x() - MARGIN, self._line_width
        for ribbon, top, lines in self._blocks:
            line = (point.y() - top) // (BAR + SPACE)
            if 0 <= line < lines and 0 <= x < width:
                return ribbon.describe((line * width + x + 0.5) / (lines * width))
        return ""

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent):
            return super().event(event)
        QToolTip.showText(event.globalPos(), as_tooltip(self.describe(event.pos())), self)
        return True

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colour("base"))
            painter.setPen(colour("muted"))
            if not self._blocks:
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect(), flags, self.placeholder)
                return
            painter.setFont(styled_font(0.88))
            self._paint_legend(painter)
            painter.setPen(colour("text"))
            for block in self._blocks:
                height = self._text_height + block.lines * (BAR + SPACE)
                area = QRect(MARGIN, block.top - self._text_height, self._line_width, height)
                if area.intersects(event.rect()):
                    painter.drawText(area, Qt.TextFlag.TextSingleLine, block.ribbon.title)
                    self._paint_bars(painter, block)
                    self._paint_partings(painter, block)

    def _paint_legend(self, painter: QPainter) -> None:
        x, side = MARGIN, 9
        for words, hue in zip(KINDS.values(), HUES, strict=True):
            painter.fillRect(x, (self._text_height - side) // 2, side, side, colour(hue))
            width = painter.fontMetrics().horizontalAdvance(words)
            room = QRect(x + side + 4, 0, width + 2, self._text_height)
            painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, words)
            x = room.right() + 12

    def _paint_bars(self, painter: QPainter, block: _Block) -> None:
        """Paint one pool's bars.

        A pixel that covers several kinds of block stacks them, each to its share of the height.
        """
        width, colours = self._line_width, [colour(hue) for hue in HUES]
        shares = block.ribbon.shares(block.lines * width)
        levels = np.rint(shares.cumsum(axis=1) * BAR).astype(int).reshape(block.lines, width, -1)
        for line, columns in enumerate(levels.tolist()):
            x, bottom = MARGIN, block.top + line * (BAR + SPACE) + BAR
            for heights, same in groupby(columns):
                count = len(list(same))
                for fill, (low, high) in zip(colours, pairwise([0, *heights]), strict=True):
                    if high > low:
                        painter.fillRect(x, bottom - high, count, high - low, fill)
                x += count

    def _paint_partings(self, painter: QPainter, block: _Block) -> None:
        edges = block.ribbon.segment_edges
        is_wide = np.diff(edges) * block.lines * self._line_width >= LEAST_PARTED
        for place in edges[1:-1][is_wide[:-1] | is_wide[1:]]:
            point = self.point_of(block.ribbon, place)
            painter.fillRect(point.x(), point.y() - BAR // 2, 2, BAR, colour("base"))
