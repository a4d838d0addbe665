"""What the window and the terminal view need of a job, whether it is here or on another machine."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mlwatch.diagnosis import Diagnosis
    from mlwatch.errors import AttachError
    from mlwatch.recording import Recording
    from mlwatch.recording.records import RemedyEvent
    from mlwatch.remedies import Options, Preview


class Watched(Protocol):
    """`session.Session` and `remote.RemoteSession`. Any thread may call any method."""

    @property
    def recording(self) -> Recording: ...
    @property
    def diagnosis(self) -> Diagnosis: ...
    @property
    def ended(self) -> bool: ...
    @property
    def in_force(self) -> dict[str, str]: ...
    @property
    def write_problem(self) -> str | None: ...

    def wait(self, timeout: float | None = None) -> bool: ...
    def wait_for_probe(self) -> AttachError | None: ...
    def close(self) -> None: ...
    def note(self, text: str) -> None: ...
    def request_census(self) -> None: ...
    def preview(self, remedy: str, options: Options, *, this_machine: bool = False) -> Preview: ...
    def undo(self, remedy: str) -> RemedyEvent: ...
    def apply(
        self,
        remedy: str,
        options: Options,
        measure_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Callable[[str], None] | None = None,
        *,
        this_machine: bool = False,
    ) -> RemedyEvent: ...
