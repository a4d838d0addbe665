"""The menu that shows, hides and arranges tracks. Its button says how many are hidden."""

from __future__ import annotations

from collections.abc import Mapping

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QPushButton, QSizePolicy

from mlwatch.recording.names import is_metric
from mlwatch.ui import preferences
from mlwatch.ui.widgets import without_mnemonics
from mlwatch.views.arrangement import Arrangement
from mlwatch.views.timeline import Frame

GROWTH = 1.5
TITLE_WIDTH = 360


class TracksButton(QPushButton):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__("Tracks")
        self.setToolTip("Show, hide and arrange the tracks (T)")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._frame: Frame | None = None
        self._outcomes: dict[QAction, Arrangement] = {}
        self.entries = QMenu(self)
        self.entries.triggered.connect(self._choose)
        self.clicked.connect(self.open)

    def show_frame(self, frame: Frame) -> None:
        self._frame = frame
        hidden = sum(choice.is_hidden for choice in frame.choices)
        self.setText(f"Tracks ({hidden} hidden)" if hidden else "Tracks")

    def set_shown(self, key: str, is_shown: bool = False) -> None:
        for choice in self._frame.choices if self._frame else ():
            if choice.key == key:
                self._arrange(preferences.arrangement().showing(choice, is_shown))

    def move_track(self, key: str, place: int) -> None:
        if self._frame:
            visible = [track.key for track in self._frame.tracks]
            self._arrange(preferences.arrangement().moving(key, place, visible))

    def weigh(self, weights: Mapping[str, float]) -> None:
        self._arrange(preferences.arrangement().weighing(weights))

    def switch_scale(self, key: str) -> None:
        self._arrange(preferences.arrangement().switching_scale(key))

    def _arrange(self, arrangement: Arrangement) -> None:
        preferences.set_arrangement(arrangement)
        self.changed.emit()

    def _choose(self, action: QAction) -> None:
        self._arrange(self._outcomes[action])

    def open(self) -> None:
        if self._frame:
            self._fill(self._frame, preferences.arrangement())
            self.entries.popup(self.mapToGlobal(self.rect().bottomLeft()))

    def _fill(self, frame: Frame, now: Arrangement) -> None:
        menu = self.entries
        menu.clear()
        self._outcomes.clear()
        for old in menu.findChildren(QMenu):
            old.deleteLater()
        metrics = QMenu("Other metrics", menu)
        for choice in frame.choices:
            is_extra = choice.is_optional and is_metric(choice.key)
            outcome = now.showing(choice, not choice.is_shown)
            self._add_switch(metrics if is_extra else menu, choice.title, outcome, choice.is_shown)
        if not metrics.isEmpty():
            menu.addMenu(metrics)
        menu.addSeparator()
        moves = [QMenu(text, menu) for text in ("Move up", "Move down", "Taller", "Shorter")]
        visible = [track.key for track in frame.tracks]
        for place, track in enumerate(frame.tracks):
            outcomes = (
                now.moving(track.key, place - 1, visible),
                now.moving(track.key, place + 1, visible),
                now.weighing({track.key: track.weight * GROWTH}),
                now.weighing({track.key: track.weight / GROWTH}),
            )
            for move, outcome in zip(moves, outcomes, strict=True):
                self._add(move, self._label(track.title), outcome)
        for move in moves if visible else ():
            menu.addMenu(move)
        if numbers := [track for track in frame.tracks if track.unit == "number"]:
            scales = menu.addMenu("Log scale")
            for track in numbers:
                outcome = now.switching_scale(track.key)
                self._add_switch(scales, track.title, outcome, track.is_logarithmic)
        self._add(menu, "Reset the tracks", Arrangement()).setEnabled(now != Arrangement())

    def _label(self, title: str) -> str:
        short = self.fontMetrics().elidedText(title, Qt.TextElideMode.ElideMiddle, TITLE_WIDTH)
        return without_mnemonics(short)

    def _add(self, menu: QMenu, text: str, outcome: Arrangement) -> QAction:
        action = menu.addAction(text)
        self._outcomes[action] = outcome
        return action

    def _add_switch(self, menu: QMenu, title: str, outcome: Arrangement, is_on: bool) -> None:
        action = self._add(menu, self._label(title), outcome)
        action.setCheckable(True)
        action.setChecked(is_on)
