"""A job on this machine."""

from mlwatch.session.local.job_processes import processes_to_probe
from mlwatch.session.local.session import LocalSession

__all__ = ["LocalSession", "processes_to_probe"]
