"""Compare a job's results with and without a remedy."""

import contextlib
import itertools
import json

import pytest

from mlwatch.recording.records import Notice
from mlwatch.remedies import Options
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from tests.helpers import Job

_tags = itertools.count()


@contextlib.contextmanager
def running(script, *args):
    job = Job(script, *args)
    try:
        job.wait_for("ready")
        yield job
    finally:
        job.kill()


class Trial:
    def __init__(self, job, case, remedy):
        self.job, self.remedy, self._tag = job, remedy, f"case{next(_tags)}:"
        job.tell(f"{self._tag} {case}")
        self.expected = json.loads(job.wait_for(self._tag)[0])
        self.session = LocalSession.attach(job.pid, options=WatchOptions(investigate=False))
        assert self.session.wait_for_probe() is None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.undo(self.remedy)
        self.session.close()

    def apply(self, **options):
        return self.session.apply(self.remedy, Options(**options))

    def check_results(self, rounding=1e-4, more=2):
        """Those of every episode so far, and of some whole ones after now."""
        done = len(self.job.wait_for(self._tag))
        for line in self.job.wait_for(self._tag, done + more):
            assert json.loads(line) == pytest.approx(
                self.expected, rel=rounding, abs=rounding / 100
            )

    def notices(self):
        return " ".join(notice.text for notice in self.session.recording.records(Notice))
