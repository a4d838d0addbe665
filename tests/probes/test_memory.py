import mmap

import pytest

from mlwatch.probes.core import memory
from mlwatch.units import MIB


def test_shared_memory_counts_as_the_jobs_own():
    with mmap.mmap(-1, 64 * MIB, mmap.MAP_SHARED) as pages:
        before = memory.resident()
        for offset in range(0, len(pages), mmap.PAGESIZE):
            pages[offset] = 1
        assert memory.resident() - before == pytest.approx(64 * MIB, abs=8 * MIB)
