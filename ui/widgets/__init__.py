"""Small widgets. All of them show text as plain text, since it may come from the job."""

from __future__ import annotations

import html
from collections.abc import Callable

from PySide6.QtCore import QSize, Qt, QTimer
from PySide6.QtGui import QFont, QGuiApplication, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from mlwatch.errors import MlwatchError
from mlwatch.ui.background import Progress
from mlwatch.ui.theme import SYMBOLS, styled_font

STRETCH = None
Part = QWidget | QLayout | None


def as_tooltip(text: str) -> str:
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" if text else ""


def without_mnemonics(text: str) -> str:
    return text.replace("&", "&&")


def set_tone(widget: QWidget, tone: str) -> None:
    if widget.property("tone") != tone:
        widget.setProperty("tone", tone)
        widget.style().unpolish(widget)
        widget.style().polish(widget)


class Label(QLabel):
    def __init__(
        self, text: str = "", *, tone: str = "", font: QFont | None = None, wrap: bool = False
    ) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setText(text)
        self.setProperty("tone", tone)
        if font is not None:
            self.setFont(font)
        if wrap:
            self.setWordWrap(True)
            self.setMinimumWidth(40)  # or one long path would widen the window
            self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)

    def say(self, text: str | None, tone: str | None = None) -> None:
        """Show `text`, or hide the label if there is none."""
        self.setText(text or "")
        self.setHidden(not text)
        if tone is not None:
            set_tone(self, tone)


class ElidedLabel(Label):
    """One line that gives way to its neighbours, with the whole text as its tooltip."""

    def __init__(self, *, tone: str = "", font: QFont | None = None) -> None:
        super().__init__(tone=tone, font=font)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def setText(self, text: str) -> None:
        super().setText(" ".join(text.splitlines()))
        self.explain(text)

    def explain(self, text: str) -> None:
        self.setToolTip(as_tooltip(text))

    def minimumSizeHint(self) -> QSize:
        return QSize(40, self.fontMetrics().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), text)


def button(
    text: str, pressed: Callable[[], object], tip: str = "", *, primary: bool = False
) -> QPushButton:
    made = QPushButton(text)
    made.setProperty("tone", "primary" if primary else "")
    made.setToolTip(as_tooltip(tip))
    made.setAutoDefault(False)
    made.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
    made.clicked.connect(pressed)
    return made


def _filled(
    layout: QBoxLayout, parts: tuple[Part, ...], margins: tuple[int, int], spacing: int
) -> QBoxLayout:
    layout.setContentsMargins(*margins, *margins)
    layout.setSpacing(spacing)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        else:
            layout.addWidget(part)
    return layout


def row(*parts: Part, margins: tuple[int, int] = (0, 0), spacing: int = 8) -> QBoxLayout:
    return _filled(QHBoxLayout(), parts, margins, spacing)


def column(*parts: Part, margins: tuple[int, int] = (0, 0), spacing: int = 6) -> QBoxLayout:
    return _filled(QVBoxLayout(), parts, margins, spacing)


def sheet(layout: QLayout) -> QFrame:
    made = QFrame()
    made.setObjectName("sheet")
    made.setLayout(layout)
    return made


def scrolling(content: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(content)
    return area


def splitter(name: str, *parts: tuple[QWidget, int], vertical: bool = False) -> QSplitter:
    """Return a splitter of widgets, each with its share. The sizes are remembered under `name`."""
    made = QSplitter(Qt.Orientation.Vertical if vertical else Qt.Orientation.Horizontal)
    made.setObjectName(name)
    made.setHandleWidth(1)
    made.setChildrenCollapsible(False)
    for widget, _ in parts:
        made.addWidget(widget)
    made.setSizes([share * 100 for _, share in parts])
    return made


def titled(title: str, caption: QWidget | QLayout, content: QWidget | QLayout) -> QFrame:
    heading = row(Label(title, font=styled_font(bold=True)), caption, margins=(10, 0))
    heading.setContentsMargins(10, 6, 10, 2)
    heading.setStretch(1, 1)
    layout = column(heading, content, spacing=0)
    layout.setStretch(1, 1)
    return sheet(layout)


def copy(text: str) -> None:
    QGuiApplication.clipboard().setText(text)


class Banner(QFrame):
    """A message across the page, which never blocks it."""

    def __init__(self, *below: QWidget, dismissable: bool = False) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.label = Label(wrap=True)
        layout = row(self.label)
        layout.setStretch(0, 1)
        if dismissable:
            layout.addWidget(button("Dismiss", self.hide))
        self.setLayout(column(layout, row(*below), margins=(12, 6)))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def tell(self, text: str, severity: str = "info") -> None:
        shown = text if len(text) <= 600 else text[:600] + "…"
        self.label.setText(f"{SYMBOLS[severity]}  {shown}")
        set_tone(self, severity)
        self.show()

    def complain(self, error: MlwatchError) -> None:
        self.tell(f"{error.message} {error.hint}", "critical")


class ProgressRow(QWidget):
    """Shows a worker's `Progress` from `follow` until `finish`, and can cancel it."""

    def __init__(self) -> None:
        super().__init__()
        self.progress: Progress | None = None
        self.label = ElidedLabel()
        self.cancel_button = button("Cancel", self.cancel)
        self._bar = QProgressBar(textVisible=False)
        self._bar.setFixedWidth(120)
        layout = row(self._bar, self.label, self.cancel_button)
        layout.setStretch(1, 1)
        self.setLayout(layout)
        self._timer = QTimer(self, interval=100)
        self._timer.timeout.connect(self._update)
        self.hide()

    def follow(self, progress: Progress) -> None:
        self.progress = progress
        self._update()
        self._timer.start()
        self.show()

    def finish(self) -> None:
        self.progress = None
        self._timer.stop()
        self.hide()

    def cancel(self) -> None:
        if self.progress:
            self.progress.cancel.set()
            self._update()

    def _update(self) -> None:
        if progress := self.progress:
            cancelled = progress.cancel.is_set()
            self.label.setText("Cancelling…" if cancelled else progress.text)
            self.cancel_button.setEnabled(progress.cancellable and not cancelled)
            self._bar.setMaximum(0 if progress.fraction is None else 100)
            self._bar.setValue(round(100 * (progress.fraction or 0)))
