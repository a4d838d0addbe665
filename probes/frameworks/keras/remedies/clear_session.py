"""Free what finished Keras models leave behind, and reset nothing.

Keras's own `clear_session` is never called. It also empties TensorFlow's kernel cache, where each
seeded random op keeps its place, and nothing tells which of those ran before the remedy came.
"""

from __future__ import annotations

import gc
import sys
from time import monotonic
from typing import Any

from ....core import memory
from ....core.frames import imported, other_threads, outward, user_site
from ....remedies.base import Refusal, Remedy
from ...tensorflow.internals import is_eager
from ..internals import keras_class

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
    needs_steps = True

    def prepare(self) -> None:
        self._package = next((name for name in ("tf_keras", "keras") if imported(name)), "")
        if not self._package:
            raise Refusal("The job does not use Keras, so it has no session to clear.")
        if imported(self._package).backend.backend() == "tensorflow" and not is_eager():
            raise Refusal(
                "The job runs a TensorFlow 1 graph, which keeps every model built in it. "
                "If that graph is growing, use reuse-ops."
            )
        self._has_new_model, self._due = True, 0.0

    def install(self) -> None:
        model = keras_class(self._package, "Model")
        self.waiting_for = "a moment when no model is in fit"
        if not self.options.once:
            self.armed_at = monotonic() + FIRST_CLEARING_S
            self.detail = "No model has finished yet. mlwatch will free each one that does."
        self.after(model, "__init__", self._built)
        # By then the job's variable has let go of the model before.
        for name in _LOOPS:
            self.patches.add(model, name, self.preceding(lambda *_, **__: self._at_safe_point()))
        self.after_each_step(self._at_safe_point)

    def _built(self, *_: Any) -> None:
        self._has_new_model, self.site = True, user_site()

    def _at_safe_point(self) -> None:
        started = monotonic()
        if not self._has_new_model or started < self._due or not is_eager():
            return
        if _is_mid_fit():
            self._due = started + 0.002
            return
        self._has_new_model, before = False, memory.host_level()
        gc.collect()
        memory.trim_heap()
        self._due = started + (monotonic() - started) / MOST_TIME_SHARE
        if self.pending:
            freed = max((before or 0) - (memory.host_level() or 0), 0)
            self.detail = f"Cleared the finished models, which freed {freed / 2**20:.0f} MiB."
            self.done_once("It repeats after each new model.")
