"""A memory limit of a test's own."""

import contextlib
import os
import uuid
from pathlib import Path

from tests.helpers import wait_until


class NoCgroup(Exception):
    pass


@contextlib.contextmanager
def memory_cgroup(limit):
    """Below this process's own, so that every limit above it still holds."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {names: path.lstrip("/") for _, names, path in rows}
    if "memory" in own:
        mount, path = Path("/sys/fs/cgroup/memory"), own["memory"]
        limits = {"memory.limit_in_bytes": limit, "memory.swappiness": 0}
    else:
        mount, path = Path("/sys/fs/cgroup"), own.get("", "")
        limits = {"memory.max": limit, "memory.swap.max": 0}
    # In a container, the mount is already the process's own group.
    above = mount / path if (mount / path).is_dir() else mount
    folder = above / f"mlwatch-test-{os.getpid()}-{uuid.uuid4().hex[:6]}"
    try:
        folder.mkdir()
    except OSError as error:
        raise NoCgroup(f"cannot make a memory cgroup: {error}") from None
    try:
        if not all((folder / name).exists() for name in limits):
            raise NoCgroup("the memory controller is not enabled below this process's cgroup")
        for name, value in limits.items():
            (folder / name).write_text(str(value))
        yield folder
    finally:
        wait_until(lambda: not (folder / "cgroup.procs").read_text(), "the cgroup to empty")
        folder.rmdir()


def joining(folder):
    """For `preexec_fn`."""
    return lambda: (folder / "cgroup.procs").write_text("0")
