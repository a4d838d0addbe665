"""List the jobs on another machine."""

from __future__ import annotations

import threading
from collections.abc import Callable

from msgspec.structs import replace

from mlwatch.errors import MlwatchError
from mlwatch.recording import mask_secrets
from mlwatch.session.remote import hosts
from mlwatch.session.remote.messages import Jobs, ListJobs
from mlwatch.session.remote.ssh import Route, Tunnel, unexpected
from mlwatch.system.processes import JobInfo


class Lister:
    """Lists a machine's jobs, and logs in only once however often it is asked.

    Any thread may close it while another asks.
    """

    def __init__(self, route: Route, terminal: Callable[[str], None] | None = None) -> None:
        self.route, self._terminal = route, terminal
        self._tunnel: Tunnel | None = None
        self._closed = threading.Event()

    def jobs(self) -> list[JobInfo]:
        is_first = self._tunnel is None
        tunnel = self._tunnel = self._tunnel or Tunnel(self.route, self._terminal)
        try:
            answer = tunnel.ask(ListJobs(), self._closed)
            if not isinstance(answer, Jobs):
                raise unexpected(self.route.host, answer)
        except MlwatchError:
            self._tunnel = None
            tunnel.close()
            raise
        if is_first:
            hosts.remember(self.route.host, self.route.command)
        # The mlwatch there may know fewer kinds of secret.
        return [replace(job, cmdline=mask_secrets(job.cmdline)) for job in answer.jobs]

    def close(self) -> None:
        self._closed.set()
        if tunnel := self._tunnel:
            tunnel.close()
