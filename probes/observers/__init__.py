"""The observers, and their coming and going."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING

from ..bootstrap import PACKAGE
from ..core.frames import imported
from .base import Observer

if TYPE_CHECKING:
    from ..probe import Probe

# Module and class, by the package that makes it worth loading.
REGISTRY = {
    "sys": ("runtime.Runtime", "heap.Heap", "profile.Profile"),
    "torch": (
        "frameworks.torch.recompiles.TorchCompile",
        "frameworks.torch.clocks.TorchSteps",
        "frameworks.torch.gpu_memory.TorchGpu",
    ),
    "tensorflow": (
        "frameworks.tensorflow.clocks.TensorFlowSteps",
        "frameworks.tensorflow.graphs.Graphs",
        "frameworks.tensorflow.tapes.Tapes",
        "frameworks.tensorflow.tracing.Tracing",
        "frameworks.tensorflow.jacobians.Jacobians",
        "frameworks.tensorflow.memory.TensorFlowMemory",
    ),
    "keras": ("frameworks.keras.clocks.KerasSteps", "frameworks.keras.models.KerasModels"),
    "tf_keras": (
        "frameworks.keras.clocks.LegacyKerasSteps",
        "frameworks.keras.models.LegacyKerasModels",
    ),
}
DISCOVER_S = 0.5


@functools.cache
def _load(entry: str) -> type[Observer]:
    module, _, name = entry.rpartition(".")
    home = PACKAGE if "." in module else __name__
    kind: type[Observer] = getattr(importlib.import_module(f"{home}.{module}"), name)
    return kind


class Observers:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._installed: dict[str, Observer] = {}
        self._due: dict[Observer, float] = {}
        self._discover_at = 0.0
        self._demand = (False, False)

    def poll(self, now: float) -> float:
        """Return the time at which the next observer is due."""
        probe = self._probe
        watched = any(not peer.passive for peer in probe.listeners)
        stepping = probe.remedies.need_steps()
        demand = watched, stepping
        if demand != self._demand:
            self._demand, self._discover_at = demand, now
            if not watched:
                self.remove(keep_steps=stepping)
        if not (watched or stepping):
            return float("inf")
        if now >= self._discover_at:
            self._discover_at = now + DISCOVER_S
            self._discover(now, watched)
        wake_at = now + DISCOVER_S
        for observer, due in self._due.items():
            if now >= due:
                if observer.active:
                    observer.guarded(observer.poll, now)
                due = now + observer.interval_s if observer.active else float("inf")
                self._due[observer] = due
            # Waking costs more than most polls do, so the others ride along with these.
            if observer.wakes_probe and due < wake_at:
                wake_at = due
        return wake_at

    def _discover(self, now: float, watched: bool) -> None:
        for package, entries in REGISTRY.items():
            for entry in entries if imported(package) else ():
                if entry in self._installed:
                    continue
                kind = _load(entry)
                module = kind.module() if watched or kind.finds_steps else None
                if module is not None:
                    observer = self._installed[entry] = kind(self._probe)
                    observer.guarded(observer.install, module)
                    self._due[observer] = now

    def remove(self, *, keep_steps: bool = False) -> None:
        for entry, observer in list(self._installed.items()):
            if not (keep_steps and observer.finds_steps):
                observer.remove()
                del self._installed[entry]
                self._due.pop(observer, None)
        if not keep_steps:
            self._probe.forget_steps()
