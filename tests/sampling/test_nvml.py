import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mlwatch.recording import names, open_recording
from mlwatch.recording.records import Gpu, NoGpu
from mlwatch.units import GIB
from tests.helpers import mlwatch

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in needs a C compiler")
NOT_AVAILABLE, DRIVER_NOT_LOADED = 2**64 - 1, 9


@pytest.fixture
def record(start_job, tmp_path):
    source = Path(__file__).with_name("nvml_stand_in.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libnvidia-ml.so.1"], check=True
    )
    pid, path = start_job("plain_python").pid, tmp_path / "run.mlwatch"

    def run(**given):
        settings = {
            "INIT_ERROR": 0,
            "JOB_PID": pid,
            "JOB_MEMORY": 2 * GIB,
            "LD_LIBRARY_PATH": tmp_path,
        }
        environment = os.environ | {name: str(value) for name, value in (settings | given).items()}
        done = mlwatch("record", "--pid", pid, "--duration", 2, "-o", path, env=environment)
        assert done.returncode == 0
        return open_recording(path)

    return run


def latest(recording, figure):
    return recording.series(names.gpu("GPU-2", figure)).at(recording.duration_s)


def test_only_the_jobs_gpu_is_recorded_and_an_unsupported_figure_is_unknown(record):
    recording = record()
    assert [(gpu.key, gpu.total) for gpu in recording.records(Gpu)] == [("GPU-2", 16 * GIB)]
    figures = [latest(recording, figure) for figure in ("process", "used", "utilisation")]
    assert figures == [2 * GIB, 5 * GIB, None]


def test_memory_that_the_driver_does_not_tell_is_not_zero(record):
    recording = record(JOB_MEMORY=NOT_AVAILABLE)
    assert (latest(recording, "process"), latest(recording, "used")) == (None, 5 * GIB)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"INIT_ERROR": DRIVER_NOT_LOADED}, "Driver Not Loaded"), ({"JOB_PID": 1}, "not using a GPU")],
)
def test_no_gpu_comes_with_its_reason(record, settings, reason):
    assert reason in record(**settings).latest(NoGpu).reason
