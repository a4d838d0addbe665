"""Pure functions from a recording to findings."""

from mlwatch.diagnosis.findings import Diagnosis, Finding, Forecast
from mlwatch.recording import Recording

__all__ = ["Diagnosis", "Finding", "Forecast", "diagnose"]


def diagnose(recording: Recording) -> Diagnosis:
    return Diagnosis(state="looking", verdict="Still looking")
