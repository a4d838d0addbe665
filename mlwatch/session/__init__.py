"""Watching one job."""

from mlwatch.session.automation import Automation
from mlwatch.session.session import Session

__all__ = ["Automation", "Session"]
