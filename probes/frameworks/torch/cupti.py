"""Leave no trace of NVIDIA's tracing library, CUPTI, in a job once its profile has ended.

PyTorch leaves CUPTI attached by default, and each later kernel launch then pays for it. With
`TEARDOWN_CUPTI=1` it is detached in the job's first CUDA call after the profile.
"""

from __future__ import annotations

import atexit
import contextlib
import os
from collections.abc import Iterator

from ...core.frames import imported
from .cuda import started_cuda

TEARDOWN = "TEARDOWN_CUPTI"
# Before this, PyTorch's source warns that detaching crashes a job with CUDA graphs. Any job may
# capture one later.
LEAST_CUDA = (12, 6)


def refusal() -> str | None:
    """Return why profiling would slow this job for good or could crash it, or None if safe."""
    version = imported("torch").version
    if not started_cuda():
        return None
    if not version.cuda:
        return "On this kind of GPU, mlwatch knows no way to switch the profiler off completely."
    if tuple(map(int, version.cuda.split(".")[:2])) < LEAST_CUDA:
        return (
            f"This PyTorch is built for CUDA {version.cuda}. Before CUDA 12.6, a trace either "
            "slows the job for the rest of its run, or can crash it."
        )
    if os.environ.get(TEARDOWN, "1") != "1" or "DISABLE_CUPTI_LAZY_REINIT" in os.environ:
        return (
            f"The job has set {TEARDOWN}=0 or DISABLE_CUPTI_LAZY_REINIT, so a trace would leave "
            "it slower until it ends, or could crash it."
        )
    return None


def detach_after_profiles() -> None:
    """Make PyTorch detach CUPTI when a profile ends.

    The setting is never undone, since a later profile needs it to attach CUPTI again.
    """
    if started_cuda():
        os.environ[TEARDOWN] = "1"
        atexit.unregister(_let_it_finish)
        atexit.register(_let_it_finish)


def _let_it_finish() -> None:
    """Make one more CUDA call at exit. A profiler thread waits for it, and would block the exit."""
    if cuda := started_cuda():
        with contextlib.suppress(RuntimeError):  # the job may be ending with a CUDA error
            cuda.current_stream().query()


@contextlib.contextmanager
def staying_attached() -> Iterator[None]:
    """Keep CUPTI attached if a profile ends within this block.

    Use it when the job is exiting, or is starting a profile of its own.
    """
    was_on = os.environ.get(TEARDOWN) == "1"
    if was_on:
        os.environ[TEARDOWN] = "0"
    try:
        yield
    finally:
        if was_on:
            os.environ[TEARDOWN] = "1"
