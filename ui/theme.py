"""Colours and fonts, light and dark.

The metrics' hues follow the Okabe-Ito palette, shifted so that colour-blind people can tell apart
those that share a plot. Amber and red mean severity alone, and always come with a word.
"""

from __future__ import annotations

import functools
from importlib import resources
from string import Template

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontDatabase,
    QGuiApplication,
    QIcon,
    QPainter,
    QPalette,
    QPixmap,
)
from PySide6.QtWidgets import QApplication

CHOICES = ("system", "light", "dark")
SYMBOLS = {"critical": "■", "warning": "▲", "info": "●", "healthy": "✓", "muted": "○"}

# Each name has a light and a dark value.
COLOURS = {
    "window": ("#f3f4f6", "#1f2228"),
    "base": ("#ffffff", "#16181d"),
    "raised": ("#ffffff", "#2c3038"),
    "border": ("#d3d7de", "#373c46"),
    "grid": ("#e9ebef", "#262a31"),
    "text": ("#1b1f26", "#e3e6ec"),
    "muted": ("#606977", "#99a1b0"),
    "disabled": ("#a3a9b4", "#5d6470"),
    "accent": ("#0b66c3", "#5aa9f5"),
    "chosen": ("#d9e9fa", "#27405c"),
    "healthy": ("#027c59", "#4ecca3"),
    "info": ("#0b66c3", "#5aa9f5"),
    "warning": ("#9b6400", "#f0b13c"),
    "critical": ("#bd2e30", "#ff7b72"),
    "rss": ("#0072b2", "#56b4e9"),
    "gpu": ("#0d966e", "#39daa8"),
    "step": ("#a44b9b", "#fca8de"),
    "count": ("#3f4756", "#c9cfdb"),
    "children": ("#8a7d00", "#dcd35c"),
    "loss": ("#5b3fc4", "#b3a2ff"),
    "metric": ("#11767d", "#5cc2b1"),
    "first": ("#0072b2", "#56b4e9"),
    "second": ("#8a7d00", "#dcd35c"),
    "parameters": ("#332288", "#7a6fe0"),
    "gradients": ("#74cef4", "#a5dcf7"),
    "optimizer": ("#117733", "#2f9e55"),
    "activations": ("#cb78a6", "#cf8fd4"),
    "others": ("#831c4f", "#ac447c"),
    "live": ("#3d8fc4", "#377aa9"),
    "held": ("#89cebe", "#6cc8aa"),
    "files": ("#dcdab7", "#494e58"),
}
ROLES = {
    QPalette.ColorRole.Window: "window",
    QPalette.ColorRole.WindowText: "text",
    QPalette.ColorRole.Base: "base",
    QPalette.ColorRole.AlternateBase: "window",
    QPalette.ColorRole.Text: "text",
    QPalette.ColorRole.Button: "raised",
    QPalette.ColorRole.ButtonText: "text",
    QPalette.ColorRole.Highlight: "accent",
    QPalette.ColorRole.HighlightedText: "base",
    QPalette.ColorRole.PlaceholderText: "muted",
    QPalette.ColorRole.ToolTipBase: "raised",
    QPalette.ColorRole.ToolTipText: "text",
    QPalette.ColorRole.Link: "accent",
}


class Theme(QObject):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.dark = False
        self.choice = "system"
        self._sheet = Template(resource("window.qss").decode())
        self._started_dark = QApplication.palette().window().color().lightness() < 128
        QApplication.setStyle("Fusion")
        QGuiApplication.styleHints().colorSchemeChanged.connect(self._apply)
        self._apply()

    def choose(self, choice: str) -> None:
        if choice != self.choice:
            self.choice = choice
            self._apply()

    def _apply(self) -> None:
        scheme = QGuiApplication.styleHints().colorScheme()
        unknown = scheme == Qt.ColorScheme.Unknown
        system_dark = self._started_dark if unknown else scheme == Qt.ColorScheme.Dark
        self.dark = system_dark if self.choice == "system" else self.choice == "dark"
        values = {name: pair[self.dark] for name, pair in COLOURS.items()}
        palette = QPalette(QColor(values["raised"]), QColor(values["window"]))
        for role, name in ROLES.items():
            palette.setColor(role, QColor(values[name]))
            if name == "text":
                palette.setColor(QPalette.ColorGroup.Disabled, role, QColor(values["disabled"]))
        tints = {f"{name}_tint": f"#22{value[1:]}" for name, value in values.items()}
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setPalette(palette)
        application.setStyleSheet(self._sheet.substitute(values | tints))
        self.changed.emit()


@functools.cache
def theme() -> Theme:
    return Theme()


def colour(name: str, opacity: float = 1.0) -> QColor:
    found = QColor(COLOURS[name][theme().dark])
    found.setAlphaF(opacity)
    return found


@functools.cache
def fixed_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPointSizeF(QApplication.font().pointSizeF())
    return font


def styled_font(scale: float = 1.0, *, bold: bool = False, fixed: bool = False) -> QFont:
    font = QFont(fixed_font() if fixed else QApplication.font())
    font.setPointSizeF(font.pointSizeF() * scale)
    font.setBold(bold)
    return font


@functools.cache
def symbol_icon(tone: str, dark: bool) -> QIcon:
    image = QPixmap(32, 32)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        font = painter.font()
        font.setPixelSize(26)
        painter.setFont(font)
        painter.setPen(QColor(COLOURS[tone][dark]))
        painter.drawText(image.rect(), Qt.AlignmentFlag.AlignCenter, SYMBOLS[tone])
    return QIcon(image)


@functools.cache
def resource(name: str) -> bytes:
    return (resources.files("mlwatch.resources") / name).read_bytes()
