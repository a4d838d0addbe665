from __future__ import annotations

import gc
import sys
from time import monotonic

from .base import Refusal
from .pace import PaceRemedy

# Python 3.12 starts with a few hundred frozen objects of its own.
OWN_FROZEN = 1000 if sys.version_info[:2] == (3, 12) else 0
FULL_COLLECTIONS, LONGEST_S = 2, 12.0


def _full_collections() -> int:
    return int(gc.get_stats()[-1]["collections"])


class FreezeGc(PaceRemedy):
    def prepare(self) -> None:
        if not gc.isenabled():
            raise Refusal("The job has switched the collector off.")
        if gc.get_freeze_count() > OWN_FROZEN:
            raise Refusal("The job freezes objects itself, and undoing this would thaw them too.")
        self._begin_side()

    def _begin_side(self) -> None:
        self._collections, self._side_began = _full_collections(), monotonic()

    def is_long_enough(self) -> bool:
        has_met = _full_collections() - self._collections >= FULL_COLLECTIONS
        return has_met or monotonic() - self._side_began > LONGEST_S

    def switch_on(self) -> None:
        gc.collect()  # or what is garbage now would stay for good
        gc.freeze()
        self.detail = "The objects that exist now are left out of Python's collections."
        self._begin_side()

    def switch_off(self) -> None:
        gc.unfreeze()
