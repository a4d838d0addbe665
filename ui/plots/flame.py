"""A flame graph, with the outermost call at the top. A click zooms in on a call, or back out."""

from __future__ import annotations

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from mlwatch.ui.theme import colour, styled_font
from mlwatch.ui.widgets import as_tooltip
from mlwatch.views.profile import Box, Place

LEAST_LABELLED = 28  # pixels
FULL_CHANGE = 0.2  # of the time, for the strongest colour
_EDGE = 1e-9


class FlameGraph(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.boxes: list[Box] = []
        self.placeholder = self._wanted = ""
        self._path: tuple[Place, ...] = ()  # to the call that fills the width
        self._row = self.fontMetrics().height() + 3
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Flame graph")

    def show_boxes(self, boxes: list[Box], placeholder: str) -> None:
        self.boxes, self.placeholder = boxes, placeholder
        self.setMinimumHeight(self._row * (max((box.depth for box in boxes), default=0) + 1))
        self.update()

    def search(self, text: str) -> None:
        self._wanted = text.strip().casefold()
        self.update()

    @property
    def zoomed(self) -> Box | None:
        """Found anew by its path, since new samples move every box."""
        found = None
        for depth, place in enumerate(self._path):
            below = (box for box in self._under(found) if (box.depth, box.place) == (depth, place))
            if (box := next(below, None)) is None:
                break
            found = box
        return found

    def _under(self, top: Box | None) -> list[Box]:
        """With the calls above it, which span it."""
        left, right = (top.left, top.left + top.width) if top else (0.0, 1.0)
        return [b for b in self.boxes if b.left < right - _EDGE and b.left + b.width > left + _EDGE]

    def places(self) -> list[tuple[Box, QRectF]]:
        top, whole = self.zoomed, QRectF(self.rect())
        left, scale = (top.left, self.width() / top.width) if top else (0.0, self.width())
        rectangles = (
            (
                box,
                QRectF(
                    (box.left - left) * scale, box.depth * self._row, box.width * scale, self._row
                ),
            )
            for box in self._under(top)
        )
        return [(box, rectangle.intersected(whole)) for box, rectangle in rectangles]

    def _box_at(self, point: QPointF) -> Box | None:
        return next((box for box, place in self.places() if place.contains(point)), None)

    def _zoom_to(self, box: Box | None) -> None:
        above = (each for each in self._under(box) if box and each.depth <= box.depth)
        self._path = tuple(each.place for each in above)
        self.update()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        box = self._box_at(event.position())
        self._zoom_to(None if box == self.zoomed else box)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Down goes into the widest call, up goes out, and left and right to its neighbours."""
        top, key = self.zoomed, event.key()
        depth = top.depth if top else -1
        if key == Qt.Key.Key_Down:
            below = [box for box in self._under(top) if box.depth == depth + 1]
            self._zoom_to(max(below, key=lambda box: box.width, default=top))
        elif key == Qt.Key.Key_Up:
            self._path = self._path[: max(depth, 0)]
            self.update()
        elif top and key in (Qt.Key.Key_Left, Qt.Key.Key_Right):
            row = [box for box in self.boxes if box.depth == depth]
            self._zoom_to(row[(row.index(top) + (1 if key == Qt.Key.Key_Right else -1)) % len(row)])
        else:
            event.ignore()

    def event(self, event: QEvent) -> bool:
        if not isinstance(event, QHelpEvent):
            return super().event(event)
        text = ""
        if box := self._box_at(QPointF(event.pos())):
            change = "" if box.change is None else f", {100 * box.change:+.1f} points"
            text = f"{box.place.label}: {box.width:.1%}{change}\n{box.place.file}"
        QToolTip.showText(event.globalPos(), as_tooltip(text), self)
        return True

    def _fill(self, box: Box) -> QColor:
        if self._wanted:
            is_found = self._wanted in box.place.label.casefold()
            return colour("gpu", 0.6) if is_found else colour("muted", 0.1)
        if box.change is not None:
            strength = 0.06 + 0.55 * min(abs(box.change) / FULL_CHANGE, 1)
            return colour("step" if box.change > 0 else "rss", strength)
        return colour("rss", 0.4) if box.place.line else colour("muted", 0.17)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), colour("base"))
            painter.setPen(colour("text" if self.boxes else "muted"))
            if not self.boxes:
                flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
                painter.drawText(self.rect(), flags, self.placeholder)
            painter.setFont(styled_font(0.88))
            for box, place in self.places():
                painter.fillRect(
                    place.adjusted(0, 0, -1 if place.width() > 2 else 0, -1), self._fill(box)
                )
                if place.width() >= LEAST_LABELLED:
                    room, elide = place.adjusted(4, 0, -3, -1), Qt.TextElideMode.ElideRight
                    text = painter.fontMetrics().elidedText(
                        box.place.label, elide, int(room.width())
                    )
                    painter.drawText(
                        room, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text
                    )
