"""What a diagnosis says."""

from __future__ import annotations

from typing import Literal

import msgspec

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    """The time from the end of the recording until memory runs out, if growth stays as it is."""

    limit: Literal["machine", "cgroup", "gpu"]
    room_bytes: int
    seconds: float
    earliest_s: float
    latest_s: float


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    severity: Severity
    pid: int
    rank: int | None = None
    device: str = "cpu"
    since_s: float
    until_s: float
    file: str | None = None
    line: int | None = None
    source: str | None = None  # the text of that line
    holder: str | None = None
    summary: str
    evidence: list[str]
    fix: str
    remedy: str | None = None
    bytes_per_step: float | None = None
    bytes_per_hour: float | None = None
    seconds_per_step: float | None = None  # time lost
    seconds_per_hour: float | None = None
    forecast: Forecast | None = None

    @property
    def is_alarm(self) -> bool:
        return self.severity != "info"


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    """`looking`: too little data yet. `blind`: no alarm, but the probe never got in."""

    state: Literal["looking", "healthy", "blind", "alarm"]
    verdict: str  # one line, such as "Leaking 1.2 GiB/h, out of memory in about 3 h"
    findings: list[Finding] = []  # the most important first
    checked: list[str] = []  # the kinds for which there was enough data
