"""What stacks, delays and the causes outside the code add to a real recording."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from mlwatch.recording import Recording, RecordingWriter, every_record, names
from mlwatch.recording import records as r

FLUSH_S = 0.5
CPU_SERIES = names.CPU, names.CPU_WAIT, names.CPU_DEMAND, names.CPU_THROTTLED
TIME_SERIES = (*CPU_SERIES, names.GC, names.SWAP, names.DISK_READS)


def _bytes_after(recording: Recording, since: float, *, with_time: bool) -> int:
    """Writes it again as a session does."""
    records = list(every_record(recording))[1:]
    if not with_time:
        kept = (each for each in records if not isinstance(each, r.Calls | r.Delay | r.Cores))
        records = [replace(e, calls={}) if isinstance(e, r.Profile) else e for e in kept]
    series = [name for name in recording.names() if with_time or name not in TIME_SERIES]
    with tempfile.TemporaryDirectory() as folder:
        path, before = Path(folder) / "copy", 0
        with RecordingWriter(path, recording.header) as writer:
            for start in np.arange(0, recording.duration_s, FLUSH_S).tolist():
                for name in series:
                    for t, values in recording.series(name).chunks(start, start + FLUSH_S - 1e-7):
                        writer.add_points(name, t, values)
                for record in (each for each in records if start <= each.t < start + FLUSH_S):
                    writer.add(record)
                writer.flush()
                before = path.stat().st_size if start < since else before
            return path.stat().st_size - before


def bytes_per_hour(recording: Recording, since: float) -> tuple[float, float]:
    """With them, and without."""
    hours = (recording.duration_s - since) / 3600
    whole, bare = (_bytes_after(recording, since, with_time=each) for each in (True, False))
    return whole / hours, bare / hours
