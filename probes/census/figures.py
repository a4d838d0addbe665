"""Measure Matplotlib's figures, which pyplot keeps until they are closed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..core.atomic import ask, instance_field, item, read
from ..core.frames import globals_of, imported
from .classes import ClassInfo
from .referents import Referent, field, referent_at
from .sizes import Leaf, Measure, Sizer
from .tally import Root

_REGISTRY = "matplotlib._pylab_helpers"
BYTES_PER_PIXEL = 4


class FigureSizer(Sizer):
    """Measures a figure by its pixels alone. Its tens of thousands of objects are slow to walk."""

    def measure_for(self, info: ClassInfo) -> Measure | None:
        return self._pixels if "matplotlib.FigureManagerBase" in info.lineage else None

    def _pixels(self, manager: Leaf) -> None:
        # A canvas gets its renderer when it is first drawn.
        renderer = instance_field(manager.way, "canvas", "renderer")
        sides = [instance_field(renderer, "width"), instance_field(renderer, "height")]
        if all(read(ask(type, side)) in (int, float) for side in sides):
            manager.tally.bytes += math.prod(map(read, sides)) * BYTES_PER_PIXEL * manager.weight

    def roots(self) -> Iterator[tuple[Root, list[Referent]]]:
        if not imported(_REGISTRY):
            return
        members = field(type, "__dict__", ask(dict.get, globals_of(_REGISTRY), "Gcf"))
        yield Root(_REGISTRY, None), referent_at(f"{_REGISTRY}.Gcf.figs", item(members, "figs"))
