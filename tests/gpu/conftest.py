"""The device under test. With MLWATCH_TEST_DEVICE=cpu, whatever can do without a GPU does."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mlwatch.system import nvml
from tests.gpu.bench import CORES_FOR_A_CHECK, Bench


@pytest.fixture(scope="session")
def device():
    chosen = os.environ.get("MLWATCH_TEST_DEVICE", "cuda")
    assert chosen in ("cuda", "cpu")
    if chosen == "cuda" and (reason := nvml.why_unavailable()):
        pytest.skip(reason)
    return chosen


@pytest.fixture(scope="module", autouse=True)
def shared_machine(device, tmp_path_factory):
    """For checks that begin before their own test does, and run beside others."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        yield


@pytest.fixture
def bench(device, tmp_path):
    with Bench(device, tmp_path) as bench:
        yield bench


@pytest.fixture(scope="module")
def under_way(request, device, tmp_path_factory):
    """Starts those of this module's checks that have been selected."""

    def run(check, folder):
        with Bench(device, folder) as bench:
            check(bench)

    items = (item for item in request.session.items if item.module is request.module)
    checks = [item.callspec.params["check"] for item in items]
    cores = len(psutil.Process().cpu_affinity())
    pool = ThreadPoolExecutor(max(cores // CORES_FOR_A_CHECK, 2))
    yield {check: pool.submit(run, check, tmp_path_factory.mktemp("check")) for check in checks}
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def outcome(under_way, check):
    return under_way[check]
