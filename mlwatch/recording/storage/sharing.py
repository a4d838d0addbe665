"""Keep only one copy in memory of the parts that censuses and profiles repeat."""

from __future__ import annotations

from typing import TypeVar

from msgspec.structs import force_setattr

from mlwatch.recording.records import Census, Holder, Profile, Record, Site

R = TypeVar("R", bound=Record)

MOST_REMEMBERED = 20_000


class Sharer:
    """Replaces parts of a record with equal ones seen earlier, so no reader sees a change.

    Only one thread may use it at a time.
    """

    def __init__(self) -> None:
        self._holders: dict[tuple[int | None, str, str], Holder] = {}
        self._sites: dict[Site, Site] = {}

    def share(self, record: R) -> R:
        if len(self._holders) + len(self._sites) > MOST_REMEMBERED:
            self._holders, self._sites = {}, {}
        if isinstance(record, Census):
            record.holders[:] = [self._holder(record.member, each) for each in record.holders]
        elif isinstance(record, Profile):
            record.stack[:] = [self._sites.setdefault(site, site) for site in record.stack]
            for row in record.rows:
                force_setattr(row, "site", row.site and self._sites.setdefault(row.site, row.site))
        return record

    def _holder(self, member: int | None, holder: Holder) -> Holder:
        key = member, *holder.key
        known = self._holders.setdefault(key, holder)
        if known == holder:
            return known
        for field in ("path", "scope", "type", "owner", "file", "shape", "dtype", "device"):
            if (value := getattr(known, field)) == getattr(holder, field):
                force_setattr(holder, field, value)
        self._holders[key] = holder
        return holder
