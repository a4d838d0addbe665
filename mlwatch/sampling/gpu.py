"""NVML's view of the GPUs that the job uses."""

from __future__ import annotations

import threading

import psutil

from mlwatch.recording import names
from mlwatch.recording.records import Gpu, NoGpu
from mlwatch.sampling import nvml
from mlwatch.sampling.journal import Journal

SAMPLE_S = 0.5
REINTRODUCE_S = 30.0


class GpuSampler:
    def __init__(self, pid: int, journal: Journal) -> None:
        self._pid, self._journal = pid, journal
        self._known: dict[str, Gpu] = {}
        self._said_none = False
        self._lock = threading.Lock()

    def introduce(self, gpu: Gpu) -> None:
        """A device that the framework uses. In a container, NVML's list may not show the job."""
        with self._lock:
            self._known[gpu.key] = gpu
            self._journal.add(gpu)

    def sample(self) -> float:
        unavailable, devices = nvml.why_unavailable(), nvml.devices()
        with self._lock:
            for device in devices:
                if self._pid in device.processes or device.uuid in self._known:
                    self._record(device)
            if not self._known and not self._said_none:
                self._said_none = True
                reason = unavailable or "The job is not using a GPU."
                self._journal.add(NoGpu(t=self._journal.now(), reason=reason))
        return float("inf") if unavailable else SAMPLE_S

    def _record(self, device: nvml.Device) -> None:
        now, known = self._journal.now(), self._known.get(device.uuid)
        # Where the job's own number is missing from the list, any entry could be the job.
        others = device.processes if self._pid in device.processes else {}
        neighbours = {
            _describe(pid): size for pid, size in others.items() if size and pid != self._pid
        }
        stale = known and neighbours and now - known.t > REINTRODUCE_S
        if known is None or stale or known.neighbours.keys() != neighbours.keys():
            self._known[device.uuid] = Gpu(
                t=now,
                key=device.uuid,
                name=device.name,
                label=known.label if known else None,
                total=device.total,
                neighbours=neighbours,
            )
            self._journal.add(self._known[device.uuid])
        figures: dict[names.GpuFigure, int | None] = {
            "process": device.processes.get(self._pid),
            "used": device.used,
            "utilisation": device.utilisation,
        }
        for figure, value in figures.items():
            if value is not None:
                self._journal.point(names.gpu(device.uuid, figure), value, now)


def _describe(pid: int) -> str:
    try:
        return f"{psutil.Process(pid).name()} (process {pid})"
    except psutil.Error:
        return f"process {pid}"
