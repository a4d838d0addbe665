"""Lets the mouse resize, move and hide the tracks."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from PySide6.QtCore import QEvent, QLineF, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPen

from mlwatch.ui.plots.gestures import InteractivePlots
from mlwatch.ui.plots.stack import UNDER_PLOT
from mlwatch.ui.plots.track import AXIS_WIDTH, TrackPlot
from mlwatch.ui.theme import colour, styled_font

BORDER_GRIP = 3
LEAST_HEIGHT = 20
BUTTON_WIDTH = 24


class _Border(NamedTuple):
    """The border between two plots, with their sizes as they were when the drag began."""

    y: float
    weights: dict[str, float]  # of the one above, and the one below
    pixels_per_weight: float


class ArrangeablePlots(InteractivePlots):
    """Plots that the mouse can resize, by the border below each, and move, by the value axis."""

    weighed = Signal(object)  # new weights, by the keys of tracks
    track_moved = Signal(str, int)
    hide_wanted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._border: _Border | None = None
        self._carried: str | None = None
        self._pointer: QPointF | None = None

    def _in_order(self) -> list[TrackPlot]:
        return [self.tracks[track.key] for track in self.frame.tracks] if self.frame else []

    def _border_at(self, y: float) -> _Border | None:
        for above, below in pairwise(plot for plot in self._in_order() if plot.track.lines):
            if abs(above.area.bottom() + UNDER_PLOT - y) <= BORDER_GRIP:
                weights = {plot.track.key: plot.track.weight for plot in (above, below)}
                pixels = above.area.height() + below.area.height()
                return _Border(y, weights, max(pixels, 1) / sum(weights.values()))
        return None

    def _handle_at(self, point: QPointF) -> TrackPlot | None:
        plots = self._in_order() if point.x() < AXIS_WIDTH else []
        return next((p for p in plots if p.caption_area.top() <= point.y() < p.area.bottom()), None)

    def hide_button(self, plot: TrackPlot) -> QRectF:
        caption = plot.caption_area
        return QRectF(AXIS_WIDTH - BUTTON_WIDTH, caption.top(), BUTTON_WIDTH, caption.height())

    def _passed(self, y: float) -> list[TrackPlot]:
        """Return the tracks that the dragged one would come after, if dropped at `y`."""
        others = (plot for plot in self._in_order() if plot.track.key != self._carried)
        return [plot for plot in others if (plot.caption_area.top() + plot.area.bottom()) / 2 < y]

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point, is_left = event.position(), event.button() == Qt.MouseButton.LeftButton
        if is_left and (border := self._border_at(point.y())):
            self._border = border
        elif is_left and (plot := self._handle_at(point)):
            if self.hide_button(plot).contains(point):
                self.hide_wanted.emit(plot.track.key)
            else:
                self._carried = plot.track.key
        else:
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = self._pointer = event.position()
        is_idle = event.buttons() == Qt.MouseButton.NoButton
        if self._border:
            self._resize(self._border, point.y())
        elif is_idle and self._border_at(point.y()):
            self.viewport().setCursor(Qt.CursorShape.SplitVCursor)
        elif self._carried or (is_idle and self._handle_at(point)):
            self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
            self.point_at(None)
        else:
            super().mouseMoveEvent(event)

    def _resize(self, border: _Border, y: float) -> None:
        (above, upper), (below, lower) = border.weights.items()
        least = min(LEAST_HEIGHT / border.pixels_per_weight, upper, lower)
        shift = min(max((y - border.y) / border.pixels_per_weight, least - upper), lower - least)
        self.weighed.emit({above: upper + shift, below: lower - shift})

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._carried:
            self.track_moved.emit(self._carried, len(self._passed(event.position().y())))
        self._border = self._carried = None
        super().mouseReleaseEvent(event)

    def leaveEvent(self, event: QEvent) -> None:
        self._pointer = None
        super().leaveEvent(event)

    def picture(self, *, vector: bool) -> bytes:
        self._pointer = None
        return super().picture(vector=vector)

    def drawForeground(self, painter: QPainter, rect: QRectF | QRect) -> None:
        super().drawForeground(painter, rect)
        if self._pointer is None:
            return
        if self._carried:
            passed = self._passed(self._pointer.y())
            y = passed[-1].area.bottom() + 2 if passed else self.area.top()
            painter.setPen(QPen(colour("accent"), 2))
            painter.drawLine(QLineF(0, y, self.width(), y))
        elif plot := self._handle_at(QPointF(0, self._pointer.y())):
            button = self.hide_button(plot)
            painter.setFont(styled_font())
            painter.setPen(colour("muted"))
            painter.drawText(button, Qt.AlignmentFlag.AlignCenter, "×")
            painter.drawText(button.translated(-BUTTON_WIDTH, 0), Qt.AlignmentFlag.AlignCenter, "↕")
