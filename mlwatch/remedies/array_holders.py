"""The planner that chooses the holders whose arrays and tensors may be moved to disk."""

from __future__ import annotations

from collections import Counter

from mlwatch.recording.records import Holder
from mlwatch.remedies.growing import growing_holders
from mlwatch.remedies.spec import Inspected, Options, Plan
from mlwatch.source import stores_into


def _amount(holder: Holder) -> int:
    return holder.bytes if holder.dtype else 0


def find_holders(process: Inspected, options: Options) -> list[Holder]:
    # What a named container holds may have been counted for another name.
    amount = (lambda holder: holder.items or _amount(holder)) if options.target else _amount
    found = growing_holders(process, options.target, amount)
    return [holder for holder, _ in found if holder.items or options.target]


def plan(process: Inspected, holders: list[Holder], options: Options) -> Plan:
    if not holders:
        what = f"named {options.target} holds" if options.target else "is accumulating"
        return Plan(refusal=f"No container in the job {what} tensors or arrays.")
    largest = max(reversed(holders), key=lambda holder: holder.items or 0)
    site = next(iter(stores_into(process.read_source(), largest, Counter())), None)
    return Plan(holders, site=site)
