"""Export Parquet: the CSV table with types, and the report in the file's metadata."""

from __future__ import annotations

from itertools import islice
from typing import Any, BinaryIO

import msgspec

from mlwatch.export.extras import need
from mlwatch.export.selection import Selection
from mlwatch.recording.catalogue import unit_of
from mlwatch.views.wording import describe_finding

EVENTS_AT_ONCE = 4096


def write(selection: Selection, file: BinaryIO) -> None:
    arrow, parquet = need("pyarrow", "parquet"), need("pyarrow.parquet", "parquet")
    text, number = arrow.string(), arrow.float64()
    schema = arrow.schema(
        {"series": text, "t_s": number, "value": number, "unit": text, "text": text},
        metadata={"mlwatch.report": msgspec.json.encode(selection.report)},
    )

    def repeated(value: str | None, count: int) -> Any:
        return arrow.repeat(arrow.scalar(value, text), count)

    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:

        def write_rows(rows: list[tuple[str, float, float | None, str | None, str]]) -> None:
            if rows:
                writer.write_table(
                    arrow.table([*map(list, zip(*rows, strict=True))], schema=schema)
                )

        for name in selection.counts:
            for times, values in selection.chunks(name):
                series, unit, none = (repeated(v, len(times)) for v in (name, unit_of(name), None))
                writer.write_table(arrow.table([series, times, values, unit, none], schema=schema))
        periods = selection.periods(selection.recording.main)
        write_rows(
            [("period", p.start_s, p.end_s - p.start_s, "seconds", p.doing) for p in periods]
        )
        findings = selection.findings
        write_rows([("finding", f.since_s, None, None, describe_finding(f)) for f in findings])
        events = selection.events()
        while some := list(islice(events, EVENTS_AT_ONCE)):
            write_rows([(event.kind, event.t, None, None, event.text) for event in some])
