"""An allocator keeps what the job has freed: malloc on the host, or a GPU's caching allocator."""

from __future__ import annotations

from mlwatch.diagnosis.case import Case, describe_rise
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.pools import Pool, highest
from mlwatch.diagnosis.trend import rate_of
from mlwatch.recording import names
from mlwatch.units import MIB, format_bytes

MOST_LIVE_SHARE = 0.3
# A heap takes a while to settle, after a cache has filled for instance.
LEAST_ALARM = 32 * MIB
LEAST_KEPT = 256 * MIB
_PINNED = "The small tensors kept in {} leave freed memory unusable."
_PREALLOCATE = "Write the results into one preallocated tensor, or keep plain numbers."


def check(case: Case) -> None:
    for pool in case.evidence.pools:
        if _is_fragmenting(case, pool):
            _report_growth(case, pool)
        elif pool.gpu:
            _check_retries(case, pool)
    _check_bursts(case)
    _check_onednn(case)


def _is_fragmenting(case: Case, pool: Pool) -> bool:
    growth, evidence = pool.growth, case.evidence
    if growth is None or pool.live_rate is None or pool.live_rate > MOST_LIVE_SHARE * growth.rate:
        return False
    # What is kept scatters the heap as well. That is then one fault, and it has been reported.
    if any(f.is_alarm and f.device == pool.device and f.bytes_per_hour for f in case.findings):
        return False
    if pool.gpu:
        return pool.cache_grows
    free = rate_of(evidence.recording.series(names.HEAP_FREE), growth.start, growth.end)
    return free is not None and free > growth.rate / 2


def _pins(case: Case, pool: Pool) -> list[Grower]:
    """Each small block that is kept can split a large free one."""
    growers = (g for g in case.unclaimed() if "items" in g.growing and g.last.dtype)
    return next(iter(case.by_cause([g for g in growers if pool.share_of(g) > 0])), [])


def _check_bursts(case: Case) -> None:
    """Fragmentation can come in bursts with long rests, while what causes it goes on."""
    evidence, host = case.evidence, case.evidence.host
    free = evidence.recording.series(names.HEAP_FREE)
    parts = [
        each.buckets(evidence.recent_start, evidence.span.end, 16)
        for each in (host.held, host.live, free)
    ]
    group = _pins(case, host)
    if host.growth or not group or min(map(len, parts)) < 4 or case.findings:
        return
    held, live, kept = (float(part.low[-1] - part.mean[0]) for part in parts)
    if min(held, kept) >= LEAST_ALARM and live < MOST_LIVE_SHARE * held:
        case.claim(group)
        case.add(
            "unreturned-memory",
            since=evidence.recent_start,
            summary=_PINNED.format(group[0].last.path),
            evidence=[
                f"RSS rose by {format_bytes(held)}, in bursts, and the free memory that malloc "
                f"keeps by {format_bytes(kept)}.",
                *describe_rise(group, "items", "Items"),
            ],
            fix=_PREALLOCATE,
            **case.about(group),
        )


def _report_growth(case: Case, pool: Pool) -> None:
    lines = [f"Live memory changes by only {format_bytes((pool.live_rate or 0) * 3600)} an hour."]
    group = _pins(case, pool)
    case.claim(group)
    if pool.gpu:
        summary = (
            f"The caching allocator on {pool.device} keeps reserving memory that is not in use."
        )
        fix = "Pad inputs to a few sizes, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
    else:
        summary = "malloc keeps memory that the job has freed, and does not reuse it."
        fix = "Call malloc_trim(0) now and then, or run with jemalloc or tcmalloc preloaded."
    if group:
        lines += describe_rise(group, "items", "Items")
        summary = _PINNED.format(group[0].last.path)
        fix = f"{_PREALLOCATE} {fix}"
    case.add_leak(
        "fragmentation" if pool.gpu else "unreturned-memory",
        pool,
        since=case.evidence.span.start,
        severity="warning" if pool.growth and pool.growth.rise >= LEAST_ALARM else "info",
        summary=summary,
        evidence=lines,
        fix=fix,
        **(case.about(group) if group else {}),
    )


def _check_retries(case: Case, pool: Pool) -> None:
    """Once the cache has filled the GPU, it can grow no more, and is emptied and refilled."""
    assert pool.gpu
    evidence, start, end = case.evidence, case.evidence.recent_start, case.evidence.span.end
    retries = evidence.recording.series(names.gpu(pool.gpu.key, "retries")).buckets(start, end, 1)
    needed = evidence.recording.series(names.gpu(pool.gpu.key, "peak")).at(end)
    held = highest(pool.held, start, end)
    count = int(retries.high[0] - retries.low[0]) if len(retries) else 0
    if count >= 2 and needed and held and held - needed > 0.2 * held and not pool.growth:
        case.add(
            "fragmentation",
            since=start,
            device=pool.device,
            summary=f"The cache on {pool.device} is too fragmented for requests that would fit.",
            evidence=[
                f"It reserved {format_bytes(held)} for a peak of {format_bytes(needed)}.",
                f"It had to be emptied {count} times, each of which stalls the GPU.",
            ],
            fix="Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad the inputs.",
        )


def _check_onednn(case: Case) -> None:
    evidence = case.evidence
    peak = evidence.recording.series(names.TF_CPU_PEAK).at(evidence.span.end)
    live = highest(
        evidence.recording.series(names.TF_CPU_LIVE), evidence.recent_start, evidence.span.end
    )
    if (
        peak
        and live is not None
        and peak - live > max(LEAST_KEPT, peak / 2)
        and not case.has("memory-spike")
    ):
        case.add(
            "unreturned-memory",
            severity="info",
            since=evidence.span.start,
            summary=f"TensorFlow keeps {format_bytes(peak)} of host memory from its highest peak.",
            evidence=[
                f"At most {format_bytes(live)} of it was seen in use.",
                "With oneDNN on, it never gives a peak back, and trim cannot reach it.",
            ],
            fix="Avoid the peak, or start the job with TF_ENABLE_ONEDNN_OPTS=0.",
            cause="onednn-peak",
        )
