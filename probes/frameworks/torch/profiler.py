"""PyTorch's own profiler, with a span for each module that is called."""

from __future__ import annotations

import os
from collections.abc import Iterator
from time import monotonic
from typing import Any

from ...core.frames import imported
from ...core.unpatched import get_ident
from ...traces.operators import MODULE, Event, Profiler
from . import dynamo
from .cuda import started_cuda
from .internals import is_within_backward


class TorchProfiler(Profiler):
    def refusal(self) -> str | None:
        api = imported("torch.autograd.profiler")
        if is_within_backward():  # autograd would take the profiler off again, after this node
            return "The job updates its weights within its backward pass."
        if api._is_profiler_enabled or imported("torch").autograd._profiler_enabled():
            return "The job's own profiler is running."
        # Nothing tells one that is warming up from one that has been stopped.
        is_open = "ProfilerStep" in api.KinetoStepTracker._step_dict
        return "The job has a profiler of its own, which may be running." if is_open else None

    def begin(self) -> None:
        api, torch = imported("torch.autograd.profiler"), imported("torch")
        self._span, self._thread = api.record_function, get_ident()
        self._names: dict[int, str] = {}
        device = {"use_device": "cuda"} if started_cuda() else {}
        self._profile = api.profile(use_kineto=True, **device)
        self._profile.__enter__()
        self.is_running = True
        self.patches.add(api.profile, "_prepare_trace", self.preceding(self._stop_if_own_thread))
        # A loader's worker would inherit the profiler, and never stop it.
        self.patches.add(os, "fork", self.preceding(self._stop_if_own_thread))
        if not dynamo.has_compiled():
            self.patches.add(torch.nn.Module, "__call__", self._within_span)

    def _stop_if_own_thread(self, *_: Any, **__: Any) -> None:
        if get_ident() == self._thread:
            self.stop()

    def _within_span(self, proceed: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        name = self.guarded(self._name_of, module)
        if name is None:
            return proceed(module, *args, **kwargs)
        with self._span(MODULE + name):
            return proceed(module, *args, **kwargs)

    def _name_of(self, module: Any) -> str | None:
        if monotonic() > self.deadline:  # no step has come, as in an evaluation
            self._stop_if_own_thread()
        if not self.is_running:
            return None
        name = self._names.setdefault(id(module), type(module).__name__)
        for key, child in vars(module).get("_modules", {}).items():
            self._name_from(f"{name}.{key}", child)
        return name

    def _name_from(self, name: str, module: Any) -> None:
        if module is not None and id(module) not in self._names:
            self._names[id(module)] = name
            for key, child in vars(module).get("_modules", {}).items():
                self._name_from(f"{name}.{key}", child)

    def end(self) -> None:
        self._profile.__exit__(None, None, None)

    def events(self) -> Iterator[Event]:
        for each in self._profile.kineto_results.events():
            is_on_host = each.device_type().name == "CPU"
            thread = f"thread {each.start_thread_id()}" if is_on_host else "GPU"
            if hasattr(each, "start_ns"):
                times = each.start_ns(), each.duration_ns()
            else:  # before PyTorch 2.4
                times = 1000 * each.start_us(), 1000 * each.duration_us()
            yield Event(thread, *times, each.name(), link=each.sequence_nr())
