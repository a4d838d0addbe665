"""A tree of boxes, each as wide as its share. A click zooms in on one, or back out."""

from __future__ import annotations

from typing import Generic, Protocol, TypeVar

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QHelpEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QToolTip, QWidget

from mlwatch.ui.theme import colour, styled_font
from mlwatch.ui.widgets import as_tooltip

LEAST_LABELLED = 28  # pixels
_EDGE = 1e-9


class Placed(Protocol):
    """A box that an `Icicle` can draw.

    `place` tells it from its siblings. Its left edge and its width are shares of the whole.
    """

    @property
    def depth(self) -> int: ...
    @property
    def left(self) -> float: ...
    @property
    def width(self) -> float: ...
    @property
    def place(self) -> object: ...


Box = TypeVar("Box", bound=Placed)


class Icicle(QWidget, Generic[Box]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.boxes: list[Box] = []
        self.placeholder = ""
        self._path: tuple[object, ...] = ()  # to the box that fills the width
        self._row = self.fontMetrics().height() + 3
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName(name)

    def label_of(self, box: Box) -> str:
        raise NotImplementedError

    def tooltip_of(self, box: Box) -> str:
        raise NotImplementedError

    def fill_of(self, box: Box) -> QColor:
        raise NotImplementedError

    def show_boxes(self, boxes: list[Box], placeholder: str) -> None:
        self.boxes, self.placeholder = boxes, placeholder
        self.setMinimumHeight(self._row * (max((box.depth for box in boxes), default=0) + 1))
        self.update()

    @property
    def zoomed(self) -> Box | None:
        """The box that is zoomed in on.

        It is found anew by its path, since new samples move every box.
        """
        found = None
        for depth, place in enumerate(self._path):
            below = (box for box in self._under(found) if (box.depth, box.place) == (depth, place))
            if (box := next(below, None)) is None:
                break
            found = box
        return found

    def _under(self, top: Box | None) -> list[Box]:
        """Return `top`, the boxes under it, and the boxes above it, which span it."""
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
        """Zoom by key: down into the widest box, up out of it, and left or right to a neighbour."""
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
        box = self._box_at(QPointF(event.pos()))
        QToolTip.showText(event.globalPos(), as_tooltip(self.tooltip_of(box) if box else ""), self)
        return True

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
                    place.adjusted(0, 0, -1 if place.width() > 2 else 0, -1), self.fill_of(box)
                )
                if place.width() >= LEAST_LABELLED:
                    room, elide = place.adjusted(4, 0, -3, -1), Qt.TextElideMode.ElideRight
                    text = painter.fontMetrics().elidedText(
                        self.label_of(box), elide, int(room.width())
                    )
                    painter.drawText(
                        room, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text
                    )
