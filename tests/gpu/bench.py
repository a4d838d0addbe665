"""What a check has to work with, and running many checks side by side.

A finding takes 20 s or more of waiting, so in turn they would not fit into the time for a GPU.
"""

import contextlib
import os
import subprocess

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Gpu
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from tests.helpers import JOB_PYTHON, Job, alarms_of, wait_until

CORES_FOR_A_CHECK = 2
_TENSORFLOW_HAS_GPU = "import tensorflow as tf; exit(not tf.config.list_physical_devices('GPU'))"


class Bench(contextlib.ExitStack):
    def __init__(self, device, folder):
        super().__init__()
        self.device, self.folder, self.is_gpu = device, folder, device == "cuda"
        self.label = "cuda:0" if self.is_gpu else "cpu"

    def needs_gpu(self):
        if not self.is_gpu:
            pytest.skip("the CPU has nothing like it")

    def tensorflow_label(self):
        asking = [JOB_PYTHON, "-c", _TENSORFLOW_HAS_GPU]
        if self.is_gpu and subprocess.run(asking, capture_output=True).returncode:
            pytest.skip("there is no TensorFlow that sees the GPU")
        return "GPU:0" if self.is_gpu else "cpu"

    def start(self, script, *args, **variables):
        job = Job(script, *args, env=os.environ | variables)
        self.callback(job.kill)
        job.wait_for("ready")
        return job

    def watch(self, job, **options):
        session = self.enter_context(
            contextlib.closing(LocalSession.attach(job.pid, options=WatchOptions(**options)))
        )
        assert session.wait_for_probe() is None
        return session


def gpu_series(session, figure):
    def series():
        gpu = session.recording.latest(Gpu)
        found = gpu and session.recording.series(names.gpu(gpu.key, figure))
        return found if found and len(found) else None

    return wait_until(series, f"the GPU's {figure}", 30)


def wait_for_alarm(session, kind, line=None, seconds=90):
    """Others may stand beside it, since the jobs share the device."""

    def found():
        same = (each for each in alarms_of(session) if each.kind == kind)
        return next((each for each in same if line in (None, each.line)), None)

    with contextlib.suppress(AssertionError):
        return wait_until(found, seconds=seconds)
    raise AssertionError(f"no {kind} at {line}, in {session.recording.path}: {session.diagnosis}")


class Checks(list):
    """Functions of a Bench. A module runs them by `@checks.each` on a test that takes `outcome`."""

    def add(self, check):
        self.append(check)
        return check

    @property
    def each(self):
        return pytest.mark.parametrize("check", self, ids=lambda check: check.__name__)
