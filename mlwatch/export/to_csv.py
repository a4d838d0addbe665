"""Export CSV: a row for each point of each series, then one for each period and event."""

from __future__ import annotations

import csv
import io
import re
from typing import BinaryIO

from mlwatch.export.selection import Selection, print_pairs
from mlwatch.recording.catalogue import unit_of
from mlwatch.views.events import Event
from mlwatch.views.wording import describe_finding

# Spreadsheets run a cell that starts like a formula, and in many locales they split at semicolons.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def _cell(text: str) -> bytes:
    text = _FORMULA.sub(r"\1'", text.replace("\0", "\N{REPLACEMENT CHARACTER}"))
    if re.search(r'[",;\t\r\n]', text):  # any character that some locale splits at
        quoted = io.StringIO()
        csv.writer(quoted, quoting=csv.QUOTE_ALL, lineterminator="").writerow([text])
        text = quoted.getvalue()
    return text.encode(errors="replace")


def _event_row(event: Event) -> bytes:
    return b"%s,%r,,,%s\n" % (event.kind.encode(), round(float(event.t), 6), _cell(event.text))


def write(selection: Selection, file: BinaryIO) -> None:
    file.write(b"series,t_s,value,unit,text\n")
    for name in selection.counts:
        before, after = _cell(name) + b",", f",{unit_of(name) or ''},\n".encode()
        for times, values in selection.chunks(name):
            file.writelines([before, print_pairs(times, values, after + before), after])
    for each in selection.periods(selection.recording.main):
        figures = round(each.start_s, 6), round(each.end_s - each.start_s, 6), each.doing.encode()
        file.write(b"period,%r,%r,seconds,%s\n" % figures)
    for finding in selection.findings:
        file.write(_event_row(Event(finding.since_s, "finding", describe_finding(finding))))
    for event in selection.events():
        file.write(_event_row(event))
