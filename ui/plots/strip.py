"""Draws what the job was doing, and where its epochs began, in a strip above the plots."""

from __future__ import annotations

from collections.abc import Callable

from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QPainter

from mlwatch.ui.theme import colour, styled_font
from mlwatch.views.timeline import Frame

PADDING = 4


def paint_strip(
    painter: QPainter, strip: QRectF, frame: Frame, pixel: Callable[[float], float]
) -> None:
    """Paint the activity bands and epoch marks. A name is written only where it fits whole."""
    painter.setFont(styled_font(0.85))
    taken: list[QRectF] = []

    def between(left: float, right: float) -> QRectF:
        return QRectF(left, strip.top(), max(right - left, 1), strip.height()).intersected(strip)

    def write(text: str, room: QRectF) -> None:
        width = painter.fontMetrics().horizontalAdvance(text)
        for left in (room.left(), *(other.right() for other in taken if other.intersects(room))):
            place = QRectF(left + PADDING, room.top(), width + PADDING, room.height())
            if place.right() <= room.right() and not any(map(place.intersects, taken)):
                taken.append(place)
                painter.drawText(place, Qt.AlignmentFlag.AlignVCenter, text)
                return

    rooms = [(band, between(pixel(band.start), pixel(band.end))) for band in frame.bands]
    for band, room in rooms:
        painter.fillRect(room, colour(band.hue, 0.1 if band.label == "training" else 0.35))
    painter.setPen(colour("text"))
    for band, room in (pair for pair in rooms if pair[0].label != "training"):
        write(band.label, room)
    painter.setPen(colour("muted"))
    lefts = [round(pixel(epoch.x)) for epoch in frame.epochs]
    for epoch, left, right in zip(frame.epochs, lefts, [*lefts[1:], strip.right()], strict=False):
        painter.drawLine(QLineF(left, strip.top(), left, strip.bottom()))
        write(epoch.label, between(left, right))
    for band, room in (pair for pair in rooms if pair[0].label == "training"):
        write(band.label, room)
