"""Watch a job that runs on this machine."""

from mlwatch.session.local.session import LocalSession

__all__ = ["LocalSession"]
