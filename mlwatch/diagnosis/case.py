"""The findings so far, and the symptoms that they account for. One cause gives one finding."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from mlwatch.diagnosis.evidence import Evidence
from mlwatch.diagnosis.findings import CRITICAL_S, Finding, Forecast, Severity
from mlwatch.diagnosis.growers import Grower
from mlwatch.diagnosis.pools import Pool
from mlwatch.diagnosis.trend import Trend
from mlwatch.recording.records import Site, Source
from mlwatch.remedies import remedy_treating
from mlwatch.units import format_bytes, format_seconds

UNKNOWN_LINE = "The line is not known."
_ALSO_ON_THE_HOST = ("unreleased-tape", "model-accumulation")
_LIMITS = {"machine": "the machine's memory", "cgroup": "the cgroup's limit", "gpu": "the GPU"}


def where(site: Site) -> str:
    return f"{os.path.basename(site.file)}:{site.line}"


def describe_growth(name: str, trend: Trend) -> str:
    return (
        f"{name} rose by {format_bytes(trend.rise)} in {format_seconds(trend.end - trend.start)}."
    )


def describe_slowdown(trend: Trend, evidence: Evidence) -> str:
    levels = f"from {format_seconds(trend.first)} to {format_seconds(trend.last)}"
    which = "The average step" if evidence.runs_ahead else "The fastest steps"
    return f"{which} went {levels} in {format_seconds(trend.end - trend.start)}."


def describe_forecast(forecast: Forecast) -> str:
    spread = f"{format_seconds(forecast.earliest_s)} to {format_seconds(forecast.latest_s)}"
    return (
        f"At this rate {_LIMITS[forecast.limit]} is used up in about "
        f"{format_seconds(forecast.seconds)} ({spread})."
    )


class Case:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.findings: list[Finding] = []
        self.sites: set[Site] = set()
        self.slowdown_explained = False
        self.unexplained_so_far: list[Pool] = []  # they grow, and the probe is still looking why
        self._claimed: set[tuple[str, str]] = set()
        self._explained: dict[str, float] = {}

    def unclaimed(self) -> list[Grower]:
        return [grower for grower in self.evidence.growers if grower.last.key not in self._claimed]

    def claim(self, growers: Sequence[Grower]) -> None:
        self._claimed.update(grower.last.key for grower in growers)

    def unexplained(self, pool: Pool) -> float:
        """The bytes a second of a pool's growth that no finding accounts for."""
        return max(pool.growth.rate - self._explained.get(pool.device, 0), 0) if pool.growth else 0

    def has(self, *kinds: str) -> bool:
        return any(finding.kind in kinds and finding.is_alarm for finding in self.findings)

    def by_cause(self, growers: Sequence[Grower]) -> list[list[Grower]]:
        """Holders that neighbouring lines fill are one fault."""
        groups: list[list[Grower]] = []
        for grower in growers:
            group = next((g for g in groups if any(self._together(grower, o) for o in g)), None)
            if group is None:
                groups.append([grower])
            else:
                group.append(grower)
        return groups

    def _together(self, one: Grower, other: Grower) -> bool:
        ours, theirs = self.evidence.blamed(one.last), self.evidence.blamed(other.last)
        if not ours or not theirs:
            (above, _, name), (other_above, _, other_name) = (
                each.last.path.rpartition(".") for each in (one, other)
            )
            return name == other_name or above == other_above != ""
        return any(a.file == b.file and abs(a.line - b.line) <= 2 for a in ours for b in theirs)

    def fastest_pool(self) -> Pool:
        """A growing GPU before the host: its room is the scarcer."""
        return max(self.evidence.pools, key=lambda p: self.unexplained(p) * (4 if p.gpu else 1))

    def add_leak(
        self,
        kind: str,
        pool: Pool,
        *,
        since: float,
        evidence: list[str],
        rate: float | None = None,
        trend: Trend | None = None,
        severity: Severity = "warning",
        **fields: Any,
    ) -> None:
        """`rate` is the leak's own. With none, it takes the pool's unexplained growth."""
        own_trend, trend = trend is not None, trend or pool.growth
        host = self.evidence.host
        # A graph or a model on a GPU has its nodes and objects on the host.
        if pool.gpu and kind in _ALSO_ON_THE_HOST and host.growth and self.unexplained(host):
            self._explained[host.device] = host.growth.rate
            evidence.append(describe_growth(host.name, host.growth))
        rate = self.unexplained(pool) if rate is None else rate
        if not own_trend:
            self._explained[pool.device] = self._explained.get(pool.device, 0) + rate
        forecast = None
        costs: dict[str, Any] = {}
        if trend and rate > 0:
            since = trend.since
            evidence += [] if own_trend else [describe_growth(pool.name, trend)]
            forecast = pool.forecast(trend.rate, trend.error) if severity != "info" else None
        if rate > 0:
            pace = self.evidence.steps_per_second(trend.start if trend else since)
            costs = {"bytes_per_hour": rate * 3600, "bytes_per_step": rate / pace if pace else None}
            per_step = f"{format_bytes(rate / pace)} a step, " if pace else ""
            evidence.append(f"It costs {per_step}{format_bytes(rate * 3600)} an hour.")
        if forecast:
            evidence.append(describe_forecast(forecast))
            severity = "critical" if forecast.seconds < CRITICAL_S else severity
        if self.evidence.slowdown and not self.slowdown_explained and severity != "info":
            self.slowdown_explained = True
            evidence.append(describe_slowdown(self.evidence.slowdown, self.evidence))
        self.add(
            kind,
            severity=severity,
            since=since,
            evidence=evidence,
            device=pool.device,
            forecast=forecast,
            **costs,
            **fields,
        )

    def time_lost(self, share: float) -> dict[str, Any]:
        pace = self.evidence.steps_per_second(self.evidence.recent_start)
        return {
            "seconds_per_step": share / pace if pace else None,
            "seconds_per_hour": 3600 * share,
        }

    def add(
        self,
        kind: str,
        *,
        since: float,
        evidence: list[str],
        sites: Sequence[Site | None] = (),
        severity: Severity = "warning",
        pid: int | None = None,
        cause: str | None = None,
        **fields: Any,
    ) -> None:
        """`cause` is narrower than `kind`, where a remedy treats only some findings of a kind."""
        known = list(dict.fromkeys(site for site in sites if site))
        self.sites.update(known)
        site = next(iter(known), None)
        source = self._source_of(site) if site else None
        if site is None:
            evidence.append(UNKNOWN_LINE)
        if known[1:]:
            evidence.append(f"Also at {', '.join(map(self._where, known[1:]))}.")
        if source and source.edited:
            evidence.append("The file has changed since the job started; lines may have moved.")
        finding = Finding(
            kind=kind,
            severity=severity,
            pid=pid or self.evidence.recording.header.pid,
            rank=self.evidence.recording.rank,
            since_s=since,
            until_s=self.evidence.span.end,
            file=site.file if site else None,
            line=site.line if site else None,
            source=self._text_at(site) if site else None,
            cell=source.cell if source else None,
            evidence=evidence,
            remedy=remedy_treating(cause or kind),
            **fields,
        )
        self.findings.append(finding)

    def _source_of(self, site: Site) -> Source | None:
        for source in self.evidence.recording.records(Source):
            if source.file == site.file and 0 <= site.line - source.first_line < len(source.lines):
                return source
        return None

    def _text_at(self, site: Site) -> str | None:
        source = self._source_of(site)
        return source.lines[site.line - source.first_line].strip() if source else None

    def _where(self, site: Site) -> str:
        source = self._source_of(site)
        return f"{source.cell}, line {site.line}" if source and source.cell else where(site)

    def words_at(self, site: Site) -> set[str]:
        return set(re.findall(r"\w+", self._text_at(site) or ""))

    def about(self, group: Sequence[Grower]) -> dict[str, Any]:
        """The fields that name a group of holders and the lines that fill them."""
        sites = [site for grower in group for site in self.evidence.blamed(grower.last)]
        return {"holder": group[0].last.path, "sites": sites}


def describe_rise(group: Sequence[Grower], figure: str, what: str) -> list[str]:
    lead = group[0]
    first, last = (getattr(holder, figure) or 0 for holder in (lead.first, lead.last))
    show = format_bytes if figure.endswith("bytes") else "{:,}".format
    about = "about " if lead.last.estimated and figure != "items" else ""
    lines = [
        f"{what} in {lead.last.path} went from {about}{show(first)} to {about}{show(last)} "
        f"in {format_seconds(lead.end - lead.start)}."
    ]
    others = [grower.last.path for grower in group[1:]]
    more = f" and {len(others) - 3} more" if len(others) > 3 else ""
    return lines + ([f"The same goes for {', '.join(others[:3])}{more}."] if others else [])
