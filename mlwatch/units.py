"""Sizes and durations as people read and type them."""

from __future__ import annotations

import re

from mlwatch.errors import InputError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE)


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


def parse_size(text: str) -> int:
    """Read `256MiB`, `1.5 GB` or `512M`. A bare K, M, G or T is binary, as in Docker and Slurm."""
    match = _SIZE.fullmatch(text.strip())
    if match:
        number, prefix, binary, byte = match.groups()
        base = 1000 if byte and not binary else 1024
        size = int(float(number) * base ** (" kmgt".index((prefix or " ").lower())))
        if size > 0:
            return size
    raise InputError(
        f"{text!r} is not a size.",
        hint="Write a positive number and a unit, such as 256MiB or 2GB.",
    )
