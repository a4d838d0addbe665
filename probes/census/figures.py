"""Matplotlib's figures, which pyplot keeps until they are closed."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..core.atomic import Query, ask, constant, item, read
from ..core.frames import globals_of, imported
from .classes import ClassInfo
from .referents import Referent, field, referent_at
from .sizes import Leaf, Measure, Sizer
from .tally import Root

_REGISTRY = "matplotlib._pylab_helpers"
BYTES_PER_PIXEL = 4


class FigureSizer(Sizer):
    """Weighs only each one's pixels. Its tens of thousands of objects take too long to walk."""

    def measure_for(self, info: ClassInfo) -> Measure | None:
        return self._pixels if "matplotlib.FigureManagerBase" in info.lineage else None

    def _pixels(self, manager: Leaf) -> None:
        # A canvas gets its renderer when it is first drawn.
        renderer = _attribute(manager.fields("canvas")[0], "renderer")
        sides = [_attribute(renderer, "width"), _attribute(renderer, "height")]
        if all(read(ask(type, side)) in (int, float) for side in sides):
            manager.tally.bytes += math.prod(map(read, sides)) * BYTES_PER_PIXEL * manager.weight

    def roots(self) -> Iterator[tuple[Root, list[Referent]]]:
        if not imported(_REGISTRY):
            return
        members = field(type, "__dict__", ask(dict.get, globals_of(_REGISTRY), "Gcf"))
        yield Root(_REGISTRY, None), referent_at(f"{_REGISTRY}.Gcf.figs", item(members, "figs"))


def _attribute(way: Query, name: str) -> Query:
    """From the instance's dict, so that no property runs."""
    attributes = ClassInfo(read(ask(type, way))).attributes
    return ask(dict.get, ask(attributes.__get__, way), name) if attributes else constant(None)
