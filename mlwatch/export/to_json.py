"""The report, with every point and every record of the range added to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from msgspec.json import encode

from mlwatch.export.selection import Selection, json_pairs, unit_of
from mlwatch.recording.codec import valid_text


def _write_items(items: Iterable[bytes], file: BinaryIO) -> None:
    for index, item in enumerate(items):
        file.write(b",\n" if index else b"\n")
        file.write(item)


def write(selection: Selection, file: BinaryIO) -> None:
    file.write(encode(valid_text(selection.report)).removesuffix(b"}"))
    file.write(b',\n"range":' + encode({"start_s": selection.start, "end_s": selection.end}))
    file.write(b',\n"series":{')
    for index, name in enumerate(selection.counts):
        file.write(b",\n" if index else b"\n")
        file.write(b'%s:{"unit":%s,"points":[' % (encode(name), encode(unit_of(name) or None)))
        _write_items((json_pairs(*points) for points in selection.chunks(name)), file)
        file.write(b"]}")
    file.write(b'},\n"records":[')
    _write_items(map(encode, selection.records()), file)
    file.write(b"]}\n")
