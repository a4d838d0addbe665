"""Remedies that the user asked for in advance. They are never forced."""

from __future__ import annotations

from dataclasses import dataclass

from mlwatch.diagnosis import Finding
from mlwatch.remedies import REMEDIES

# --auto acts when memory is forecast to run out within this time.
HORIZON_S = 7 * 86_400


@dataclass(frozen=True)
class Automation:
    apply: tuple[str, ...] = ()
    auto: bool = False

    def __bool__(self) -> bool:
        return bool(self.apply or self.auto)

    def called_for(self, findings: list[Finding]) -> list[str]:
        urgent = (
            finding.remedy
            for finding in findings
            if finding.is_alarm and finding.forecast and finding.forecast.seconds < HORIZON_S
        )
        safe = [name for name in urgent if name and REMEDIES[name].words.safety != "unchecked"]
        return safe if self.auto else []


def last_resorts() -> list[str]:
    """For a limit that is near, whatever the findings. The cheapest comes first."""
    costs = {name: spec.last_resort for name, spec in REMEDIES.items() if spec.last_resort}
    return sorted(costs, key=costs.__getitem__)


NO_AUTOMATION = Automation()
