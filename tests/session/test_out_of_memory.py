"""Real ways to run out of memory, and what the post-mortem makes of each."""

import signal

import pytest

from mlwatch import load
from mlwatch.recording.records import Census, Profile
from mlwatch.units import GIB, MIB
from tests.cgroups import joining
from tests.helpers import line_of, wait_until

pytestmark = pytest.mark.framework

LIMIT = 160 * MIB


def post_mortem(job, watch, end):
    session = watch(job)
    wait_until(lambda: session.recording.latest(Census) and session.recording.latest(Profile))
    end()
    assert session.wait(120)
    return load(session.recording.path).report.post_mortem


@pytest.mark.slow
@pytest.mark.parametrize("by_kernel", [True, False])
def test_a_kill_under_a_cgroups_limit_is_put_down_to_whoever_did_it(
    limited, start_job, watch, by_kernel
):
    job = start_job("running_out", preexec_fn=joining(limited(LIMIT)))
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
