"""The planner that chooses the holders whose tapes and graphs may be released."""

from __future__ import annotations

from collections import Counter

from mlwatch.recording.records import Holder
from mlwatch.remedies.growing import growing_holders
from mlwatch.remedies.spec import Inspected, Options, Plan
from mlwatch.source import stores_into, why_still_needed


def _amount(holder: Holder) -> int:
    return holder.tapes + holder.graph_tensors + holder.graph_nodes


def find_holders(process: Inspected, options: Options) -> list[Holder]:
    """Return the innermost growing holders, since a tape is checked under the name that has it."""
    found = growing_holders(process, options.target, _amount)
    return [holder for holder, is_innermost in found if is_innermost]


def plan(process: Inspected, holders: list[Holder], options: Options) -> Plan:
    if not holders:
        what = f"named {options.target} holds" if options.target else "is accumulating"
        return Plan(refusal=f"No variable in the job {what} autograd graphs or gradient tapes.")
    program = process.read_source()
    # A PyTorch graph loses nothing, so only a tape needs the source to show that it is dead.
    doubts = {
        holder.key: why_still_needed(program, holder)
        for holder in holders
        if holder.tapes and not options.force
    }
    chosen = [holder for holder in holders if not doubts.get(holder.key)]
    if not chosen:
        first = holders[0]
        return Plan(
            refusal=f"The gradient tapes in {first.path} may still be needed: "
            f"{doubts[first.key]}. Use --force only if you know that no gradient is ever taken "
            "from them."
        )
    site = next(iter(stores_into(program, chosen[0], Counter())), None)
    return Plan(chosen, [holder for holder in chosen if holder.key in doubts], site)
