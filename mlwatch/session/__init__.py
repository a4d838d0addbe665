"""Watching one job."""

from mlwatch.session.automation import Automation
from mlwatch.session.crew import job_processes
from mlwatch.session.session import Session

__all__ = ["Automation", "Session", "job_processes"]
