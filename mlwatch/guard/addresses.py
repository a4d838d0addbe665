"""The saved addresses for alerts, in a file that the user may also edit."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import platformdirs

from mlwatch.errors import InputError
from mlwatch.guard.receivers import HINT, find_receivers, receivers_at
from mlwatch.recording import files

# A comment begins a word, since `slack://…/#channel` is an address.
_WORD = re.compile(
    r"""(?x) \#[^\r\n]*
    | [,;]
    | ["'`<\N{LEFT DOUBLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}] (?P<quoted>\S+?)
      ["'`>\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}] (?=[\s,;\#]|$) [,;]?
    | (?P<bare>\S+?) [,;]? (?=\s|$)"""
)


class Saved(NamedTuple):
    urls: list[str]  # those that can work
    problem: InputError | None  # with the first that cannot


def _path() -> Path:
    return platformdirs.user_config_path("mlwatch", appauthor=False) / "alerts.txt"


def _text() -> str:
    try:
        return _path().read_text("utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError) as error:
        hint = "Save it as UTF-8 that you can read, or delete it."
        raise InputError(
            f"Cannot read the addresses for alerts in {_path()}.", hint=hint
        ) from error


def _address(word: re.Match[str]) -> str | None:
    return word["quoted"] or word["bare"]


def read() -> Saved:
    urls, bad_lines = [], []
    for number, line in enumerate(_text().split("\n"), 1):
        for url in filter(None, map(_address, _WORD.finditer(line))):
            if find_receivers(url):
                urls.append(url)
            else:
                bad_lines.append(number)
    problem = None
    if bad_lines:
        problem = InputError(
            f"Line {bad_lines[0]} of {_path()} has text that is not an address for alerts.",
            hint=f"{HINT} Begin a comment with #.",
        )
    return Saved(list(dict.fromkeys(urls)), problem)


def saved() -> list[str]:
    urls, problem = read()
    if problem:
        raise problem
    return urls


def save(urls: list[str], instead_of: Collection[str] | None = None) -> Path:
    """Save `urls` in place of the addresses in `instead_of`, or of all, and return the path.

    The rest of the file stays as it is.
    """
    for number, url in enumerate(urls, 1):
        receivers_at(url, number)
    # In the file, a space would end the address.
    urls = [re.sub(r"\s", "%20", re.sub(r",\s+", ",", url.strip())) for url in urls]
    present = read().urls
    removed = set(present if instead_of is None else instead_of) - set(urls)
    lines = []
    for line in _text().splitlines():
        rest = _WORD.sub(lambda word: "" if _address(word) in removed else word[0], line)
        if rest == line or (rest := rest.strip()):
            lines.append(rest)
    lines += [url for url in dict.fromkeys(urls) if url not in present]
    try:
        _path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise files.cannot_write(_path(), error) from error
    with files.new_file(_path(), overwrite=True) as file:
        os.chmod(file.name, 0o600)
        file.write("".join(f"{line}\n" for line in lines).encode())
    return _path()
