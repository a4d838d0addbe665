"""One call needs many times the memory of its inputs and result."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from mlwatch.diagnosis.case import Case, where
from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.pools import Pool
from mlwatch.recording import names
from mlwatch.recording.records import Site
from mlwatch.units import MIB, format_bytes

LEAST_PEAK = 128 * MIB
LEAST_FACTOR = 3


@dataclass
class Peak:
    site: Site
    backward: bool
    rise: int = 0
    times: int = 0
    since: float = 0.0


def peaks(evidence: Evidence) -> list[Peak]:
    """Lines on which host memory rises far, in a function in which it falls again."""
    found: dict[tuple[Site, bool], Peak] = {}
    falls: dict[tuple[str, str, bool], int] = defaultdict(int)
    for profile in evidence.profiles:
        in_profile: dict[tuple[str, str, bool], int] = defaultdict(int)
        for row in profile.rows:
            backward = row.phase == "backward"
            # A whole model's activations are the price of training, and a batch that of loading.
            if row.site is None or (row.in_model and not backward) or row.phase == "input":
                continue
            in_profile[row.site.file, row.site.function, backward] += row.fall
            if row.rise >= LEAST_PEAK:
                new = Peak(row.site, backward, since=max(profile.t - profile.span_s, 0.0))
                peak = found.setdefault((row.site, backward), new)
                peak.rise, peak.times = max(peak.rise, row.rise), peak.times + 1
        for key, fall in in_profile.items():
            falls[key] = max(falls[key], fall)
    brief = [
        p for p in found.values() if falls[p.site.file, p.site.function, p.backward] > p.rise / 2
    ]
    return sorted(brief, key=lambda peak: -peak.rise)


def check(case: Case) -> None:
    found = peaks(case.evidence)
    if not (_check_jacobians(case, found) or _check_backward(case, found)):
        _check_forward(case, found)


def _report(
    case: Case, site: Site, since: float, size: float, lines: list[str], **fields: Any
) -> None:
    evidence = case.evidence
    kept = evidence.recording.series(names.TF_CPU_PEAK).at(evidence.span.end) or 0
    if evidence.runtime.onednn and kept > size / 2 and fields.get("device", "cpu") == "cpu":
        lines.append(
            "With oneDNN on, TensorFlow never gives a peak back, and trim cannot reach it. "
            "TF_ENABLE_ONEDNN_OPTS=0 avoids that."
        )
    summary = fields.pop("summary").format(format_bytes(size))
    case.add("memory-spike", since=since, sites=[site], summary=summary, evidence=lines, **fields)


def _check_jacobians(case: Case, found: list[Peak]) -> bool:
    for call in case.evidence.activity("jacobian", case.evidence.recent_start):
        sampled = [p.rise for p in found if p.site == call.site and call.subject == "cpu"]
        needed, size = max([call.highest("needed"), *sampled]), call.highest("size")
        if call.site and needed >= max(LEAST_PEAK, LEAST_FACTOR * size):
            _report(
                case,
                call.site,
                call.records[0].t,
                needed,
                [f"Its inputs and result take only {format_bytes(size)}."],
                summary="One Jacobian needs {}, because all its columns are computed at once.",
                device=call.subject,
                fix="Compute it in pieces: make the tape persistent and pass parallel_iterations, "
                "or split the batch.",
                cause="whole-jacobian",
            )
            return True
    return False


def _check_backward(case: Case, found: list[Peak]) -> bool:
    evidence = case.evidence
    seen = next((peak for peak in found if peak.backward), None)
    # Any backward pass makes gradients as large as the activations and the parameters.
    parameters = (c.tensor_bytes.get("cpu", {}).get("parameters", 0) for c in evidence.censuses)
    usual = max(sum(_largest_rises(evidence).values()), _lasting_tensor(evidence), *parameters)
    for pool in evidence.pools[::-1]:
        trace = evidence.trace("backward", pool.device)
        for cost in trace.costs if trace else ():
            stands_out = (
                seen and pool.gpu is None and cost.bytes > max(seen.rise / 2, LEAST_FACTOR * usual)
            )
            if trace and cost.bytes >= LEAST_PEAK and (cost.expanded or stands_out):
                lines = [f"{cost.detail}, {format_bytes(cost.bytes)}."]
                if seen and pool.gpu is None:
                    lines.append(f"RSS rises by {format_bytes(seen.rise)} at {where(seen.site)}.")
                _report(
                    case,
                    cost.site,
                    seen.since if seen else trace.t,
                    cost.bytes,
                    lines,
                    summary="The backward pass of this line briefly needs {}.",
                    device=pool.device,
                    fix="Multiply without expanding the operand (matmul or einsum on the tensor "
                    "itself), or in chunks."
                    if cost.expanded
                    else "Run this op on a part of the batch at a time.",
                    cause="expanded-product" if cost.expanded else None,
                )
                return True
    looked = evidence.trace("backward", "cpu") or "torch" not in evidence.runtime.frameworks
    if seen and looked and seen.times >= 2 and seen.rise > LEAST_FACTOR * usual:
        _report(
            case,
            seen.site,
            seen.since,
            seen.rise,
            ["The forward pass needs far less. Which op's gradient takes it is not known."],
            summary="The gradients taken on this line briefly need {}.",
            fix="Take them for a part of the batch, or of the outputs, at a time.",
        )
        return True
    return False


def _largest_rises(evidence: Evidence) -> dict[Site | None, int]:
    rises: dict[Site | None, int] = defaultdict(int)
    for row in evidence.rows:
        if row.phase != "backward":
            rises[row.site] = max(rises[row.site], row.rise)
    return rises


def _lasting_tensor(evidence: Evidence) -> int:
    """The largest tensor or array that a variable held in nearly every census."""
    sizes = sorted(
        max(
            (h.bytes for h in census.holders if h.dtype and h.items is None and h.tensors <= 1),
            default=0,
        )
        for census in evidence.censuses
    )
    return sizes[len(sizes) // 8] if sizes else 0


def _check_forward(case: Case, found: list[Peak]) -> None:
    lasting = _lasting_tensor(case.evidence)
    for peak in found:
        if not peak.backward and peak.times >= 2 and peak.rise >= LEAST_FACTOR * lasting:
            _report(
                case,
                peak.site,
                peak.since,
                peak.rise,
                [f"Memory rose and fell again here in {peak.times} separate spells of sampling."],
                summary="This line briefly needs {} for intermediate results.",
                fix="Work on a part of the rows at a time, or use an op that avoids the "
                "broadcast, such as cdist, einsum or scaled_dot_product_attention.",
            )
            return


def swings(pool: Pool, evidence: Evidence) -> bool:
    """Whether memory has had a peak far above its floor: worth a closer look."""
    peak = names.gpu(pool.gpu.key, "peak") if pool.gpu else names.RSS_PEAK
    floor = pool.live if pool.gpu else evidence.recording.series(names.RSS)
    start = max(evidence.span.start, evidence.span.end - 10)
    highs = evidence.recording.series(peak).buckets(start, evidence.span.end, 1).high
    lows = floor.buckets(start, evidence.span.end, 1).low
    return bool(len(highs) and len(lows) and highs[0] - lows[0] >= LEAST_PEAK)
