"""A flame graph, with the outermost call at the top."""

from __future__ import annotations

from PySide6.QtGui import QColor

from mlwatch.ui.plots.icicle import Icicle
from mlwatch.ui.theme import colour
from mlwatch.views.profile import Box

FULL_CHANGE = 0.2  # of the time, for the strongest colour


class FlameGraph(Icicle[Box]):
    def __init__(self) -> None:
        super().__init__("Flame graph")
        self._wanted = ""

    def search(self, text: str) -> None:
        self._wanted = text.strip().casefold()
        self.update()

    def label_of(self, box: Box) -> str:
        return box.place.label

    def tooltip_of(self, box: Box) -> str:
        change = "" if box.change is None else f", {100 * box.change:+.1f} points"
        return f"{box.place.label}: {box.width:.1%}{change}\n{box.place.file}"

    def fill_of(self, box: Box) -> QColor:
        if self._wanted:
            is_found = self._wanted in box.place.label.casefold()
            return colour("gpu", 0.6) if is_found else colour("muted", 0.1)
        if box.change is not None:
            strength = 0.06 + 0.55 * min(abs(box.change) / FULL_CHANGE, 1)
            return colour("step" if box.change > 0 else "rss", strength)
        return colour("rss", 0.4) if box.place.line else colour("muted", 0.17)
