"""`mlwatch memory`: which variables hold the most memory."""

from __future__ import annotations

import argparse

from mlwatch.cli.inspections import ask
from mlwatch.cli.output import plain, print_json
from mlwatch.errors import ExitCode

MOST_ROWS = 20


def run(args: argparse.Namespace) -> int:
    from mlwatch.recording.records import Census
    from mlwatch.units import format_bytes

    _, census = ask(args, Census)
    largest = sorted((h for h in census.holders if h.parent is None), key=lambda h: -h.bytes)
    if args.json:
        fields = "path", "scope", "type", "bytes", "gpu_bytes", "items"
        variables = [{name: getattr(each, name) for name in fields} for each in largest]
        print_json({"complete": census.complete, "variables": variables})
        return ExitCode.DONE
    print(f"{'In all':>10}  {'On a GPU':>10}  Variable")
    for each in largest[:MOST_ROWS]:
        sizes = f"{format_bytes(each.bytes):>10}  {format_bytes(each.gpu_bytes):>10}"
        place = f", in {each.scope}" if each.scope.endswith("()") else ""
        print(plain(f"{sizes}  {each.path} ({each.type}{place})"))
    if not census.complete:
        print("Some variables have too many objects to count, so their sizes are too low.")
    return ExitCode.DONE
