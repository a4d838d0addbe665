"""Tensors with no graph, or other Python and NumPy objects, pile up in a holder."""

from __future__ import annotations

from mlwatch.diagnosis.advice import library_fix
from mlwatch.diagnosis.case import Case, describe_rise
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.trend import LEAST_RATE, LEAST_RISE
from mlwatch.units import format_bytes

# A holder with less of the growth than this is a bystander, such as a list of loss values.
LEAST_SHARE = 0.12
# A rise of this size needs no second opinion from RSS, which may be reusing freed memory.
SURE_RISE = 4 * LEAST_RISE
_OTHER_KINDS = {"tapes", "graph_tensors", "graph_nodes", "graph_ops", "models"}


def _matters(group: list[Grower], pool: Pool) -> bool:
    rate = sum(map(pool.share_of, group))
    rise = sum(pool.share_of(grower) * (grower.end - grower.start) for grower in group)
    if rate < LEAST_RATE or rise < LEAST_RISE / 4:
        return False
    if pool.growth is None:
        return rise >= SURE_RISE
    # What is kept may scatter the heap by many times its size. It is the cause all the same.
    is_the_live_leak = rise >= LEAST_RISE and 0 < (pool.live_rate or 0) < 2 * rate
    return rate >= LEAST_SHARE * pool.growth.rate or is_the_live_leak


def check(case: Case) -> None:
    for pool in case.evidence.pools[::-1]:
        plain = [
            g for g in case.unclaimed() if "bytes" in g.growing and not g.growing & _OTHER_KINDS
        ]
        growers = sorted(
            (g for g in plain if pool.share_of(g) > 0), key=pool.share_of, reverse=True
        )
        for group in case.by_cause(growers):
            if _matters(group, pool):
                report(case, pool, group, sum(map(pool.share_of, group)))


def _advice(lead: Grower) -> tuple[str, str, str]:
    """The kind, what piles up, and the fix."""
    if lead.rise("tensor_bytes") < lead.rise("bytes") / 2:
        fix = "Keep only what is read again: bound it with deque(maxlen=…), or write it to disk."
        if "<cache>" in lead.last.path:
            fix = "Give the cache a maxsize, or drop it if its keys never repeat."
        return "object-accumulation", "objects", fix
    if lead.rise("viewed_bytes") > lead.rise("tensor_bytes") / 2:
        fix = "Copy each slice into one preallocated tensor, or at least keep its .clone()."
        return "tensor-accumulation", "small views, each of which pins a whole tensor", fix
    fix = "Keep only the numbers that you need, bound the container, or write the tensors to disk."
    return "tensor-accumulation", "tensors", fix


def report(case: Case, pool: Pool, group: list[Grower], rate: float | None) -> None:
    case.claim(group)
    lead = group[0]
    holder, (kind, what, fix) = lead.last, _advice(lead)
    fix = library_fix(holder) or fix
    lines = describe_rise(group, "bytes", "Memory") if "bytes" in lead.growing else []
    lines += describe_rise(group[:1], "items", "Items") if "items" in lead.growing else []
    if holder.shape is not None:
        lines.append(f"The largest is {holder.dtype} {holder.shape}, on {holder.device}.")
    summary, harmless = f"{holder.path} keeps gathering {what}.", False
    if holder.capacity and holder.items:
        to_come = holder.bytes * (holder.capacity / holder.items - 1)
        harmless = pool.room is None or to_come < pool.room.bytes
        bound = (
            f"its bound of {holder.capacity:,} items, about {format_bytes(holder.bytes + to_come)}"
        )
        verdict = "which fits" if harmless else "which is more than there is room for"
        summary = f"{holder.path} is filling up to {bound}, {verdict}."
        fix = "Nothing, if that size is intended." if harmless else "Lower its bound."
    case.add_leak(
        kind,
        pool,
        since=lead.start,
        rate=rate,
        severity="info" if harmless else "warning",
        summary=summary,
        evidence=lines,
        fix=fix,
        **case.about(group),
    )
