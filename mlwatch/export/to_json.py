"""Export JSON: the report, with every point and every record of the range added to it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO

from msgspec.json import encode

from mlwatch.export.selection import Selection, print_pairs
from mlwatch.recording.catalogue import unit_of


def _write_items(items: Iterable[bytes], file: BinaryIO) -> None:
    for index, item in enumerate(items):
        file.write(b",\n" if index else b"\n")
        file.write(item)


def write(selection: Selection, file: BinaryIO) -> None:
    file.write(encode(selection.report).removesuffix(b"}"))
    file.write(b',\n"range":' + encode({"start_s": selection.start, "end_s": selection.end}))
    file.write(b',\n"periods":' + encode(selection.periods(selection.recording.main)))
    file.write(b',\n"series":{')
    for index, name in enumerate(selection.counts):
        file.write(b",\n" if index else b"\n")
        file.write(b'%s:{"unit":%s,"points":[' % (encode(name), encode(unit_of(name))))
        chunks = selection.chunks(name)
        _write_items((b"[%s]" % print_pairs(*points, b"],[") for points in chunks), file)
        file.write(b"]}")
    file.write(b'},\n"records":[')
    _write_items(map(encode, selection.records()), file)
    file.write(b"]}\n")
