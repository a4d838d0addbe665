"""A field for a duration, typed as on the command line."""

from __future__ import annotations

from PySide6.QtCore import Signal
from PySide6.QtGui import QValidator
from PySide6.QtWidgets import QDoubleSpinBox

from mlwatch.errors import InputError
from mlwatch.units import parse_duration

LONGEST_S = 10**9


class DurationBox(QDoubleSpinBox):
    validity_changed = Signal()

    def __init__(self, seconds: float) -> None:
        super().__init__(minimum=0, maximum=LONGEST_S, decimals=3)
        self.setValue(seconds)
        self._was_valid = True
        self.lineEdit().textChanged.connect(self._typed)

    def seconds(self) -> float:
        """Return the duration typed, or raise InputError if the text is not one."""
        return self.valueFromText(self.text())

    def valueFromText(self, text: str) -> float:
        return 0.0 if text and text == self.specialValueText() else parse_duration(text)

    def textFromValue(self, value: float) -> str:
        return f"{value:g} s"

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        states = QValidator.State
        return states.Acceptable if self._is_valid(text) else states.Intermediate, text, position

    def _is_valid(self, text: str) -> bool:
        try:
            self.valueFromText(text)
        except InputError:
            return False
        return True

    def _typed(self, text: str) -> None:
        if self._is_valid(text) != self._was_valid:
            self._was_valid = not self._was_valid
            self.validity_changed.emit()
