"""Real ways to run out of memory, and what the post-mortem makes of each."""

import os
import signal
from pathlib import Path

import pytest

from mlwatch import load
from mlwatch.recording.records import Census, Profile
from mlwatch.units import GIB, MIB
from tests.helpers import line_of, wait_until

pytestmark = pytest.mark.framework

LIMIT = 160 * MIB


@pytest.fixture
def cgroup():
    """A memory cgroup below this process's own, so that every limit above it still holds."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {names: path.lstrip("/") for _, names, path in rows}
    if "memory" in own:
        mount, path = Path("/sys/fs/cgroup/memory"), own["memory"]
        limits = {"memory.limit_in_bytes": LIMIT, "memory.swappiness": 0}
    else:
        mount, path = Path("/sys/fs/cgroup"), own.get("", "")
        limits = {"memory.max": LIMIT, "memory.swap.max": 0}
    # In a container, the mount is already the process's own group.
    folder = (mount / path if (mount / path).is_dir() else mount) / f"mlwatch-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    try:
        if not all((folder / name).exists() for name in limits):
            pytest.skip("the memory controller is not enabled below this process's cgroup")
        for name, value in limits.items():
            (folder / name).write_text(str(value))
        yield folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


def post_mortem(job, watch, end):
    session = watch(job)
    wait_until(lambda: session.recording.latest(Census) and session.recording.latest(Profile))
    end()
    assert session.wait(120)
    return load(session.recording.path).report.post_mortem


@pytest.mark.slow
@pytest.mark.parametrize("by_kernel", [True, False])
def test_a_kill_under_a_cgroups_limit_is_put_down_to_whoever_did_it(
    cgroup, start_job, watch, by_kernel
):
    job = start_job("running_out", preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"))
    death = post_mortem(job, watch, (lambda: job.tell("kernel")) if by_kernel else job.process.kill)
    assert (death.how, death.signal) == ("out-of-memory" if by_kernel else "killed", signal.SIGKILL)
    assert (death.holders[0].path, death.stack[-1].file) == ("hoard", str(job.script))
    assert (death.last_peak > LIMIT / 2) == by_kernel


@pytest.mark.parametrize(
    ("how", "line", "exception", "size"),
    [
        pytest.param(
            "tensorflow",
            "tf.random.uniform([",
            "ResourceExhaustedError",
            2**50,
            marks=pytest.mark.slow,
        ),
        ("tf.function", "tf.function(", "ResourceExhaustedError", 2**50),
        ("cuda", "raise torch", "OutOfMemoryError", 1.5 * GIB),
    ],
)
def test_a_frameworks_error_gives_the_line_and_the_size(
    start_job, watch, how, line, exception, size
):
    job = start_job("running_out")
    death = post_mortem(job, watch, lambda: job.tell(how))
    assert (death.how, death.failed_allocation) == ("out-of-memory", size), death
    assert death.detail.startswith(f"The job raised {exception}")
    assert "OOM when allocating" in death.detail or "CUDA out of memory" in death.detail
    assert (death.stack[-1].line, death.stack_sampled) == (line_of("running_out", line), False)
    assert death.holders[0].path == "hoard"
