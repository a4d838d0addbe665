import contextlib
from pathlib import Path

import pytest

from mlwatch.session.options import WatchOptions
from mlwatch.session.remote.session import GRACE_S, RemoteSession
from mlwatch.session.remote.ssh import Route
from tests.remote.ssh_server import MLWATCH_THERE, server

__all__ = ["server"]


@pytest.fixture
def job(start_job):
    return start_job(Path(__file__).parent.parent / "recording" / "stepping_job.py", "--listen")


@pytest.fixture
def attach(server):
    with contextlib.ExitStack() as stack:

        def attached(pid, host="gpu1", command=MLWATCH_THERE, grace_s=GRACE_S, **options):
            session = RemoteSession.attach(
                Route(host, command), pid, options=WatchOptions(**options), grace_s=grace_s
            )
            return stack.enter_context(contextlib.closing(session))

        yield attached
