"""The user's choice of tracks, of their order, their heights and their scales."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

LEAST_WEIGHT, MOST_WEIGHT = 0.1, 10.0
Weight = Annotated[float, msgspec.Meta(ge=LEAST_WEIGHT, le=MOST_WEIGHT)]


class Choice(NamedTuple):
    """A track that the job has. One that is optional is shown only on request."""

    key: str
    title: str
    is_shown: bool
    is_optional: bool

    @property
    def is_hidden(self) -> bool:
        return not self.is_shown and not self.is_optional


class Arrangement(msgspec.Struct, frozen=True, kw_only=True):
    """The user's layout of the timeline, stored by each track's key.

    It serves every job, so it may name tracks that one job lacks.
    """

    order: tuple[str, ...] = ()
    shown: dict[str, bool] = {}
    weights: dict[str, Weight] = {}
    logarithmic: frozenset[str] = frozenset()

    def sorted(self, keys: Sequence[str]) -> list[str]:
        """Return `keys` in the user's order.

        Tracks that were never moved keep their places, and the others share the rest.
        """
        moved = iter([key for key in dict.fromkeys(self.order) if key in keys])
        return [next(moved, key) if key in self.order else key for key in keys]

    def showing(self, choice: Choice, is_shown: bool) -> Arrangement:
        """Return a copy in which one track is shown or hidden.

        Going back to the default forgets the choice, so that a finding can still bring the track
        up.
        """
        shown = {key: value for key, value in self.shown.items() if key != choice.key}
        if is_shown == choice.is_optional:
            shown[choice.key] = is_shown
        return replace(self, shown=shown)

    def moving(self, key: str, place: int, visible: Sequence[str]) -> Arrangement:
        order = [each for each in visible if each != key]
        order.insert(max(place, 0), key)
        return replace(self, order=(*order, *(each for each in self.order if each not in order)))

    def weighing(self, weights: Mapping[str, float]) -> Arrangement:
        bounded = {key: min(max(w, LEAST_WEIGHT), MOST_WEIGHT) for key, w in weights.items()}
        return replace(self, weights=self.weights | bounded)

    def switching_scale(self, key: str) -> Arrangement:
        return replace(self, logarithmic=self.logarithmic ^ {key})
