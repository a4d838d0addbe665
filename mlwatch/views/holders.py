"""What grew between two censuses."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from mlwatch.recording import Recording
from mlwatch.recording.records import Census, Holder
from mlwatch.units import KIB, MIB
from mlwatch.views.axis import Span, convert

COUNTED = ("items", "tensors", "graph_nodes", "tapes", "graph_ops", "models")
# The frameworks keep the memory of these out of sight, so a census can only count them.
UNWEIGHED = ("graph_nodes", "tapes", "graph_ops")
LEAST_CACHE_GROWTH = MIB
LEAST_NEW_BYTES = 64 * KIB  # a census lists only some small holders, so those may not be new


@dataclass(frozen=True)
class HolderChange:
    """A holder in two censuses. `earlier` is None if the earlier census does not list it."""

    holder: Holder
    earlier: Holder | None
    was_sought: bool = True  # the earlier census looked where it is

    def change(self, field: str) -> int:
        return int(getattr(self.holder, field) or 0) - int(getattr(self.earlier, field, 0) or 0)

    @property
    def unweighed(self) -> int:
        return sum(int(getattr(self.holder, field)) for field in UNWEIGHED)

    @property
    def unweighed_change(self) -> int:
        return sum(map(self.change, UNWEIGHED))

    @property
    def grew(self) -> bool:
        """Whether the holder has grown enough to show.

        The standard library's caches fill in every job, so they count only once they are large.
        """
        if not self.was_sought:
            return False
        is_small = max(self.holder.bytes, self.holder.gpu_bytes) < LEAST_NEW_BYTES
        if self.earlier is None and is_small and not (self.unweighed or self.holder.handles):
            return False
        package = self.holder.scope.partition(".")[0]
        if _is_librarys_global(self.holder) and package in sys.stdlib_module_names:
            return self.change("bytes") >= LEAST_CACHE_GROWTH
        return any(self.change(field) > 0 for field in ("bytes", "gpu_bytes", *COUNTED))


def _is_librarys_global(holder: Holder) -> bool:
    """Return whether a holder is a library's global variable.

    The handlers of loggers do not count: every census looks at them, and they pile up by the job's
    own fault.
    """
    is_global = holder.file is None and holder.path.startswith(f"{holder.scope}.")
    return is_global and not holder.path.startswith("logging.getLogger(")


@dataclass(frozen=True)
class CensusChange:
    """How the holders changed between two censuses.

    `changes` keeps the order of the later census, so its `parent` indices still hold.
    """

    earlier_s: float | None
    later_s: float
    changes: list[HolderChange]
    complete: bool


def what_grew(earlier: Census | None, later: Census) -> CensusChange:
    before = {holder.key: holder for holder in earlier.holders} if earlier else {}
    looks_further = later.libraries and not (earlier and earlier.libraries)

    def change_of(holder: Holder) -> HolderChange:
        is_unsought = looks_further and holder.key not in before and _is_librarys_global(holder)
        return HolderChange(holder, before.get(holder.key), not is_unsought)

    return CensusChange(
        earlier_s=earlier.t if earlier else None,
        later_s=later.t,
        changes=[change_of(holder) for holder in later.holders],
        complete=later.complete and (earlier is None or earlier.complete),
    )


def own_censuses(recording: Recording) -> list[Census]:
    """Return the censuses of the process itself, without those of its workers."""
    return [census for census in recording.records(Census) if census.worker is None]


def what_grew_in(recording: Recording, span: Span) -> CensusChange | None:
    """Compare the first and last census in `span`, or the nearest outside if it has too few."""
    span = convert(recording, span, "time")
    censuses = own_censuses(recording)
    chosen = [census for census in censuses if span.start <= census.t <= span.end]
    if len(chosen) < 2:
        chosen[:0] = [census for census in censuses if census.t < span.start][-1:]
    if len(chosen) < 2:
        chosen += [census for census in censuses if census.t > span.end][:1]
    if not chosen:
        return None
    return what_grew(chosen[0] if len(chosen) > 1 else None, chosen[-1])
