"""Choose where a save goes, so that the job's own checkpoints still fit on that disk."""

from __future__ import annotations

import os
from typing import NamedTuple

from ..core.component import Refusal
from ..core.disks import IN_MEMORY, LEAST_FREE, file_system, free_bytes

# A save that nobody has asked for leaves room for this many more of its size.
SPARE_COPIES = 4


class Sizes(NamedTuple):
    written: int
    whole: int  # with what the save leaves out, such as a frozen base model


def _mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _why_unfit(folder: str, sizes: Sizes, is_precaution: bool) -> str | None:
    existing = folder
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    if is_precaution and file_system(existing) in IN_MEMORY:
        return f"{existing} is stored in memory, and the job is running out of memory."
    free = free_bytes(existing)
    spare = max(SPARE_COPIES * sizes.written, LEAST_FREE) if is_precaution else sizes.written
    spare = max(spare, sizes.whole if free >= sizes.whole else 0)
    if free - sizes.written >= spare:
        return None
    return (
        f"The disk of {existing} has {_mib(free)} free. The save takes {_mib(sizes.written)}, and "
        f"must leave {_mib(spare)} for the job's own checkpoints."
    )


def choose_folder(folder: str, sizes: Sizes, *, is_precaution: bool) -> str:
    """Return the full path of a folder with room for the save, or raise Refusal.

    A bare name, as --auto gives, goes into the job's working folder, or else into its home.
    `is_precaution` says that the job may well live on, and nobody has asked for this save.
    """
    places = [each for each in (os.curdir, os.path.expanduser("~")) if os.access(each, os.W_OK)]
    candidates = (os.path.abspath(os.path.join(above, folder)) for above in places or [os.curdir])
    reasons = []
    for candidate in dict.fromkeys(candidates):
        if (reason := _why_unfit(candidate, sizes, is_precaution)) is None:
            return candidate
        reasons.append(reason)
    raise Refusal(f"{' '.join(reasons)} Run `mlwatch save` with a folder on another disk.")
