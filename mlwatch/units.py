"""Sizes, durations and other figures, as people read and type them."""

from __future__ import annotations

import math
import re
from typing import Literal

from mlwatch.errors import InputError

Unit = Literal["bytes", "seconds", "count", "per second", "percent", "watts", "celsius", "boolean"]
UNKNOWN = "–"
KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_AMOUNT = re.compile(rf"\+?({_NUMBER})\s*([a-z]*)\s*")
_AMOUNTS = re.compile(rf"(?:{_NUMBER}\s*[a-z]++\s*)+")
_CLOCK = re.compile(rf"(?:(\d+):)?(\d+):({_NUMBER})s?")
# A bare K, M, G or T is binary, as in Docker and Slurm.
_BYTES = {"b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {
    name: seconds
    for seconds, spellings in (
        (0.001, ("ms",)),
        (1, ("", "s", "sec", "secs", "second", "seconds")),
        (60, ("m", "min", "mins", "minute", "minutes")),
        (3600, ("h", "hr", "hrs", "hour", "hours")),
        (86_400, ("d", "day", "days")),
    )
    for name in spellings
}


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.1f}"


def format_bytes(size: float, *, signed: bool = False) -> str:
    sign = "+" if signed and size > 0 else ""
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            return f"{sign}{_three_digits(size / unit)} {name}"
    return f"{sign}{size:.0f} B"


def format_seconds(seconds: float) -> str:
    for least, unit, name in (
        (172_800, 86_400, "days"),
        (5400, 3600, "h"),
        (90, 60, "min"),
        (1, 1, "s"),
        (1e-3, 1e-3, "ms"),
    ):
        if abs(seconds) >= least:
            return f"{_three_digits(seconds / unit)} {name}"
    return f"{seconds * 1e6:.0f} µs" if seconds else "0 s"


def format_clock(seconds: float, resolution: float = 1.0) -> str:
    """Format a time like `1:02:03`, with enough decimals to show `resolution`."""
    decimals = min(6, max(0, math.ceil(-math.log10(resolution) - 1e-9)))
    whole, fraction = divmod(round(max(seconds, 0) * 10**decimals), 10**decimals)
    minutes, second = divmod(whole, 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    text = f"{hour}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return (f"{days}d " if days else "") + text + (f".{fraction:0{decimals}}" if decimals else "")


def format_figure(value: float | None, unit: Unit, *, signed: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if unit == "bytes":
        return format_bytes(value if abs(value) >= 0.5 else 0, signed=signed)
    sign = "+" if signed and value > 0 else ""
    if unit == "seconds":
        return sign + format_seconds(value)
    if unit == "percent":
        return f"{sign}{value:,.0f}%"
    whole = abs(value) >= 99.95 or (unit == "count" and value == round(value))
    return sign + (f"{value:,.0f}" if whole else f"{value:.3g}")


def parse_size(text: str) -> int:
    """Read `256MiB`, `1.5 GB` or `512M`. A bare number is refused: few who type one mean bytes."""
    match = _AMOUNT.fullmatch(text.strip().lower())
    if match and not match[2] and float(match[1]) > 0:
        raise InputError(f"{text!r} has no unit.", hint=f"Add one, for example {match[1]}MiB.")
    size = float(match[1]) * _BYTES.get(match[2], 0) if match else 0
    if not 1 <= size < 2**63:
        raise InputError(
            f"{text!r} is not a size.",
            hint="Write a positive number and a unit, such as 256MiB or 2GB.",
        )
    return int(size)


def parse_duration(text: str) -> float:
    """Read `90`, `15m`, `1.5 h`, `1h30m` or `1:30:00`, as seconds. Zero is allowed."""
    spelling = text.strip().lower()
    if clock := _CLOCK.fullmatch(spelling):
        amounts = list(zip(clock.groups("0"), "hms", strict=True))
    elif _AMOUNT.fullmatch(spelling) or _AMOUNTS.fullmatch(spelling):
        amounts = _AMOUNT.findall(spelling)
    else:
        amounts = []
    seconds = sum(float(number) * _SECONDS.get(unit, math.nan) for number, unit in amounts)
    if not amounts or not math.isfinite(seconds):
        raise InputError(
            f"{text!r} is not a time.",
            hint="Write a positive number of seconds, or a time such as 90s, 15m, 1.5h or 1:30:00.",
        )
    return seconds
