"""Turns the mouse and the arrow keys over the plots into zooming, panning and selecting."""

from __future__ import annotations

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent, QMouseEvent, QResizeEvent, QWheelEvent

from mlwatch.ui.plots.stack import Plots
from mlwatch.views.axis import Span
from mlwatch.views.tracks import STEPS

EDGE_GRIP = 5
KEY_STRIDE = 8
WHEEL_NOTCH = 120


class InteractivePlots(Plots):
    zoomed = Signal(float, float)  # the factor for the width, and the position that stays put
    panned = Signal(float)  # in widths of the view
    selected = Signal(object)
    step_clicked = Signal(object)  # the span about the pointer
    reset = Signal()
    resized = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._anchor: float | None = None  # the edge of the selection that stays put
        self._pressed_at = 0.0
        self._panning_from: float | None = None
        self.viewport().setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    def _far_edge(self, pixel: float) -> float | None:
        """Return the selection's other edge if `pixel` is on one of its edges, or else None."""
        if span := self.selection:
            for near, far in ((span.start, span.end), (span.end, span.start)):
                if abs(self.pixel(near) - pixel) <= EDGE_GRIP:
                    return far
        return None

    def _select_to(self, pixel: float) -> None:
        if self.frame and self._anchor is not None:
            start, end = sorted((self._anchor, self.position(pixel)))
            self.selected.emit(Span(start, end, self.frame.span.axis) if end > start else None)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if not self.frame:
            return
        pixel = self._pressed_at = event.position().x()
        shift = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        if event.button() == Qt.MouseButton.LeftButton and not shift:
            edge = self._far_edge(pixel)
            self._anchor = self.position(pixel) if edge is None else edge
        else:
            self._panning_from = pixel
            self.viewport().setCursor(Qt.CursorShape.ClosedHandCursor)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not self.frame:
            return
        pixel = event.position().x()
        self.point_at(pixel)
        if self._panning_from is not None:
            self.panned.emit((self._panning_from - pixel) / self.area.width())
            self._panning_from = pixel
        elif event.buttons() & Qt.MouseButton.LeftButton:
            if abs(pixel - self._pressed_at) > 2:
                self._select_to(pixel)
        elif self._far_edge(pixel) is None:
            self.viewport().unsetCursor()
        else:
            self.viewport().setCursor(Qt.CursorShape.SizeHorCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        pixel = event.position().x()
        clicked = self._anchor is not None and abs(pixel - self._pressed_at) <= 2
        if clicked and self._far_edge(pixel) is None:
            self.selected.emit(None)
            steps = self.tracks.get(STEPS)
            if self.frame and steps and steps.area.contains(event.position()):
                start, end = self.position(pixel - EDGE_GRIP), self.position(pixel + EDGE_GRIP)
                self.step_clicked.emit(Span(start, end, self.frame.span.axis))
        self._anchor = self._panning_from = None
        self.viewport().unsetCursor()

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.reset.emit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        if not self.frame or event.position().x() < self.area.left():
            event.ignore()  # over the value axes, the wheel scrolls through the tracks
            return
        across, along = event.angleDelta().x(), event.angleDelta().y()
        if event.modifiers() & Qt.KeyboardModifier.ShiftModifier or abs(across) > abs(along):
            self.panned.emit(-0.1 * (across or along) / WHEEL_NOTCH)
        elif along:
            self.zoomed.emit(0.8 ** (along / WHEEL_NOTCH), self.position(event.position().x()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        direction = {Qt.Key.Key_Left: -1, Qt.Key.Key_Right: 1}.get(Qt.Key(event.key()))
        if direction is None or not self.frame:
            event.ignore()
            return
        before = self.area.center().x() if self.crosshair is None else self.crosshair
        fine = event.modifiers() & Qt.KeyboardModifier.ControlModifier
        pixel = before + direction * (1 if fine else KEY_STRIDE)
        pixel = min(max(pixel, self.area.left()), self.area.right())
        self.point_at(pixel)
        if not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self._anchor = None
            return
        if self._anchor is None or self.selection is None:
            self._anchor = self.position(before)
        self._select_to(pixel)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.resized.emit()

    def focusInEvent(self, event: QFocusEvent) -> None:
        if event.reason() in (Qt.FocusReason.TabFocusReason, Qt.FocusReason.BacktabFocusReason):
            self.point_at(self.area.center().x())

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self.point_at(None)

    def leaveEvent(self, event: QEvent) -> None:
        self.point_at(None)
