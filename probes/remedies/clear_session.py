from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from time import monotonic
from typing import Any

from .. import memory
from ..frames import imported, other_threads, outward, user_site
from ..tensorflow_parts import OPS, has_seeded_draw, is_eager, keras_class, part
from .base import Refusal, Remedy

_LOOPS = ("fit", "evaluate", "predict")
# After this long it is armed, and its first clearing is left for when the present fit ends.
FIRST_CLEARING_S = 10.0
MOST_TIME_SHARE = 0.4


def _is_mid_fit() -> bool:
    tops: list[Any] = [sys._getframe(1), *other_threads().values()]
    return any(
        frame.f_code.co_name in _LOOPS and "keras" in frame.f_code.co_filename
        for top in tops
        for frame in outward(top)
    )


class ClearSession(Remedy):
    name = "clear-session"
    needs_steps = True

    def prepare(self) -> Iterator[float]:
        self._package = next((name for name in ("tf_keras", "keras") if imported(name)), "")
        if not self._package:
            raise Refusal("The job does not use Keras, so it has no session to clear.")
        self._keras = imported(self._package)
        self._on_tensorflow = self._keras.backend.backend() == "tensorflow"
        if self._on_tensorflow and not is_eager():
            raise Refusal(
                "The job runs a TensorFlow 1 graph, which clearing would take from under it. "
                "If that graph is growing, use reuse-ops."
            )
        self._has_new_model, self._draws_by_kernel = True, False
        self._clearings, self._due = 0, 0.0
        self._seeded: dict[str, bool] = {}
        yield from ()

    def install(self) -> None:
        model = keras_class(self._package, "Model")
        self.waiting_for = "a moment when no model is in fit"
        if not self.options.get("once"):
            self.armed_at = monotonic() + FIRST_CLEARING_S
            self.detail = "No model has finished yet. It clears after each one that does."
        self.after(model, "__init__", self._built)
        # By then the job's variable has let go of the model before.
        for name in _LOOPS:
            self.patches.add(model, name, self._before_loop)
        self.after_each_step(self._at_safe_point)
        if self._on_tensorflow:
            self.after(part("tensorflow.python.framework.random_seed"), "get_seed", self._seeding)

    def _built(self, *_: Any) -> None:
        self._has_new_model, self.site = True, user_site()

    def _seeding(self, op_seed: Any = None) -> None:
        self._draws_by_kernel = self._draws_by_kernel or (op_seed is not None and is_eager())

    def _before_loop(self, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.guarded(self._at_safe_point)
        return proceed(*args, **kwargs)

    def _at_safe_point(self) -> None:
        started = monotonic()
        if not self._has_new_model or started < self._due or not is_eager():
            return
        if _is_mid_fit():
            self._due = started + 0.002
            return
        self._has_new_model, before = False, memory.host_level()
        gc.collect()
        if self._may_reset_kernels():
            self._clear_keras()
        memory.trim_heap()
        self._clearings += 1
        self._due = started + (monotonic() - started) / MOST_TIME_SHARE
        if self.pending:
            freed = max((before or 0) - (memory.host_level() or 0), 0)
            self.detail = f"Cleared, which freed {freed / 2**20:.0f} MiB."
            self.done_once("It repeats after each new model.")

    def _may_reset_kernels(self) -> bool:
        """Keras's clear_session also rewinds each seeded random op, which would repeat its draws.

        Eager draws with a seed of their own show only by being watched, for one whole model.
        """
        context = memory.tensorflow_context() if self._on_tensorflow else None
        if context is None or not self._clearings or self._draws_by_kernel:
            return False
        self._seeded = {
            name: self._seeded[name]
            if name in self._seeded
            else has_seeded_draw(context.get_function_def(name).node_def)
            for name in context.list_function_names()
        }
        return not any(self._seeded.values())

    def _clear_keras(self) -> None:
        state = imported(f"{self._package}.src.backend.common.global_state")
        graphs = part(OPS)._default_graph_stack
        others_in_keras = sum("keras" in f.f_code.co_filename for f in other_threads().values())
        if (
            state is None
            or others_in_keras
            or graphs.stack
            or self._keras.distribution.distribution()
        ):
            # Here the state could not be put back unseen, so only the kernels go.
            memory.tensorflow_context().clear_kernel_cache()
            return
        tracker, graph = state.GLOBAL_STATE_TRACKER, graphs._global_default_graph
        try:
            self._keras.backend.clear_session(free_memory=False)
        finally:
            # The dtype policy, seed generator and name counters of every thread are in here.
            state.GLOBAL_STATE_TRACKER, graphs._global_default_graph = tracker, graph
