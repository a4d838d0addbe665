"""The picker's choice of machine: this one, or one that ssh reaches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from PySide6.QtCore import QStringListModel, Signal
from PySide6.QtWidgets import QCompleter, QLineEdit, QWidget

from mlwatch.session.remote import hosts
from mlwatch.ui import background
from mlwatch.ui.widgets import Label, button, row

if TYPE_CHECKING:
    from mlwatch.session.remote.ssh import Route


class HostField(QWidget):
    """The fields for choosing a machine.

    Nothing connects before Enter or the button, so a half-typed name is never tried.
    """

    chosen = Signal(object)  # a Route to connect by, or None when the host has been edited

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[str, str] = {}
        self._names = QStringListModel(self)
        self.host = QLineEdit(placeholderText="This machine, or user@host", clearButtonEnabled=True)
        self.host.setAccessibleName("Host")
        self.host.setCompleter(QCompleter(self._names, self))
        self.command = QLineEdit(placeholderText="Path to mlwatch on that host (optional)")
        self.command.setAccessibleName("The command that starts mlwatch on the host")
        self.command.setToolTip(
            "The command that runs mlwatch on that host, such as ~/venv/bin/mlwatch"
        )
        self.connect_button = button("Connect", self._choose)
        for field in (self.host, self.command):
            metrics = field.fontMetrics()
            hint_width = metrics.horizontalAdvance(f"{field.placeholderText()}MM")
            field.setFixedWidth(max(metrics.averageCharWidth() * 34, hint_width))
            field.returnPressed.connect(self._choose)
        self.host.textChanged.connect(self._edited)
        label = Label("Host", tone="muted")
        self.setLayout(row(label, self.host, self.command, self.connect_button))
        self._edited("")
        background.start(self, hosts.remembered, self._take_known, background.ignore)

    def _take_known(self, known: dict[str, str]) -> None:
        self._known = known
        self._names.setStringList(list(known))

    def _edited(self, text: str) -> None:
        self.command.setText(self._known.get(text.strip(), ""))
        self.command.setEnabled(bool(text.strip()))
        self.connect_button.setEnabled(bool(text.strip()))
        self.chosen.emit(None)

    def named(self) -> str:
        return self.host.text().strip()

    def _choose(self) -> None:
        self.chosen.emit(self.route_to(self.named()))

    def route_to(self, host: str | None) -> Route | None:
        if not host:
            return None
        from mlwatch.session.remote.ssh import Route

        is_shown = host == self.named()
        return Route(host, self.command.text().strip() if is_shown else self._known.get(host, ""))

    def remember(self, route: Route) -> None:
        if self._known.get(route.host) != route.command:
            self._take_known(self._known | {route.host: route.command})
