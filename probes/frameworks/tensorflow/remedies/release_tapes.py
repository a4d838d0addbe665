from __future__ import annotations

from typing import Any

from ....core.frames import imported
from ....remedies.release_tapes import Releaser, ReleaseTapes


class _EmptiedTape:
    """Takes the place of a tape's record. TensorFlow would start a new one in place of None."""

    def __init__(self, watched: Any) -> None:
        self._watched = watched

    def watched_variables(self) -> Any:
        return self._watched

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise RuntimeError("mlwatch's release-tapes has emptied this tape, so it has no gradients.")


class TapeReleaser(Releaser):
    def __init__(self, remedy: ReleaseTapes) -> None:
        super().__init__(remedy, imported("tensorflow").GradientTape, is_thread_safe=True)

    def release(self, thing: Any, container: Any, is_unused: bool) -> None:
        if not thing._tape or thing._recording:
            return
        if is_unused or self.remedy.options.force:
            thing._tape = _EmptiedTape(thing._tape.watched_variables())
            self.remedy.has_discarded = True
        else:
            self.remedy.obstacle = (
                "Something else also refers to its gradient tapes, or to their container."
            )
