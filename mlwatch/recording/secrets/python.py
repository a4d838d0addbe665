"""Find the parts of Python source that may be masked without changing how it parses.

`tokenize` does not fit: an excerpt begins and ends anywhere, and the job's Python may be newer.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from mlwatch.recording.secrets.finding import Span

_LITERAL = re.compile(
    r"""(?sx) \#(?P<comment>[^\n]*)
    | (?P<format>(?<!\w)(?i:r?[ft]r?))?
      (?: (?P<three>"{3}|'{3}) (?P<long>(?:\\.|(?!(?P=three)).)*+) (?P=three)?
        | (?P<one>["']) (?P<short>(?:\\.|(?!(?P=one))[^\n])*+) (?P=one)? )"""
)
_FIELD = re.compile(r"\{\{|\}\}|(\{(?:[^{}]|\{[^{}]*+\})*+\}?|\})")


def within_text(source: str, spans: Iterable[Span]) -> Iterator[Span]:
    """Keep the spans that begin in a string or a comment, each cut off where that ends."""
    if not (spans := list(spans)):
        return
    parts = list(_text_parts(source))
    for start, end in spans:
        index = bisect_right(parts, (start, len(source))) - 1
        if index >= 0 and start < parts[index][1]:
            yield start, min(end, parts[index][1])


def _text_parts(source: str) -> Iterator[Span]:
    for literal in _LITERAL.finditer(source):
        start, end = max(map(literal.span, ("comment", "long", "short")))
        for field in _FIELD.finditer(source, start, end) if literal["format"] else ():
            yield start, field.start()
            start = field.end()
        yield start, end
