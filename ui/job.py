"""One job or one recording, as its tab sees it."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from mlwatch.analysis.status import Condition, Status, job_name, status_of, tone_of
from mlwatch.analysis.timeline import FrameSource, timeline_frame
from mlwatch.diagnosis import Diagnosis, Finding, diagnose
from mlwatch.recording import Recording
from mlwatch.ui import background
from mlwatch.ui.background import Reader

if TYPE_CHECKING:
    from mlwatch.session import Session

# Quick while the first points arrive. After that, drawing is most of what watching costs.
FIRST_SECONDS, FIRST_REFRESH_MS, REFRESH_MS = 5.0, 150, 1000
Snapshot = tuple[Status, Diagnosis, dict[str, str], bool]
FindingKey = tuple[str, int, str, str | None, int | None, str | None]


def finding_key(finding: Finding) -> FindingKey:
    """What stays the same about a finding while its figures change."""
    return finding.kind, finding.pid, finding.device, finding.file, finding.line, finding.holder


class Job(QObject):
    changed = Signal()
    alarmed = Signal(str, str)
    failed = Signal(object)

    def __init__(self, recording: Recording, session: Session | None = None) -> None:
        super().__init__()
        self.recording = recording
        self.session = session
        self.name = job_name(recording.header)
        self.live = session is not None
        self.status: Status | None = None
        self.diagnosis = Diagnosis(state="looking", verdict="Reading…")
        self.in_force: dict[str, str] = {}
        self._alarms: set[Hashable] = set()
        self._reader: Reader[Snapshot] = Reader(self, self._take, self.failed.emit)
        self._timer = QTimer(self, interval=FIRST_REFRESH_MS)
        self._timer.timeout.connect(self.refresh)
        if self.live:
            self._timer.start()
        self.refresh()

    @property
    def label(self) -> str:
        return f"{self.name} (PID {self.recording.header.pid})"

    @property
    def severity(self) -> str:
        return tone_of(self.diagnosis)

    def frames(self) -> FrameSource:
        return partial(timeline_frame, self.recording, self.diagnosis.findings)

    def refresh(self) -> None:
        self._reader.request(partial(_snapshot, self.recording, self.session))

    def command(self, action: Callable[[], object]) -> None:
        """Call one of the session's methods, off the interface thread."""
        background.start(self, action, self._commanded, self.failed.emit, must_finish=True)

    def _commanded(self, _: object) -> None:
        self.refresh()

    def detach(self) -> None:
        if self.session:
            self.command(self.session.close)

    def _take(self, snapshot: Snapshot) -> None:
        self.status, self.diagnosis, self.in_force, self.live = snapshot
        if not self.live:
            self._timer.stop()
        elif self.status.duration_s > FIRST_SECONDS and self._timer.interval() != REFRESH_MS:
            self._timer.setInterval(REFRESH_MS)
        self.changed.emit()
        if self.session:
            self._raise_alarms(self.status.condition)

    def _raise_alarms(self, condition: Condition | None) -> None:
        """Each once, and again only if it gets worse."""
        alarms: dict[Hashable, tuple[str, str]] = {
            (finding.kind, finding.device, finding.severity): (finding.kind, finding.summary)
            for finding in self.diagnosis.findings
            if finding.is_alarm
        }
        if condition and condition.severity == "critical":
            alarms["end"] = "ended", condition.text
        for key, (title, text) in alarms.items():
            if key not in self._alarms:
                self._alarms.add(key)
                self.alarmed.emit(f"{self.label}: {title}", text)


def _snapshot(recording: Recording, session: Session | None) -> Snapshot:
    if session is None:
        return status_of(recording), diagnose(recording), {}, False
    live = not session.ended  # read first, so that the last snapshot holds the ending
    return status_of(recording), session.diagnosis, dict(session.in_force), live
