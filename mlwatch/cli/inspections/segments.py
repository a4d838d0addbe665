"""`mlwatch segments`: the segments of PyTorch's CUDA cache, and the gaps in them."""

from __future__ import annotations

import argparse
from pathlib import Path

from mlwatch.cli.inspections import ask
from mlwatch.cli.output import plain, print_json, progress
from mlwatch.errors import ExitCode


def add_flags(parser: argparse.ArgumentParser) -> None:
    meaning = "also write the snapshot for PyTorch's memory viewer"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.pickle", help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.set_defaults(only_prints=lambda args: args.output is None)


def run(args: argparse.Namespace) -> int:
    from mlwatch.export.text import render_segments
    from mlwatch.export.to_pickle import write_snapshot
    from mlwatch.recording import files
    from mlwatch.recording.records import GpuSegments
    from mlwatch.views.segments import report_of

    if args.output:
        files.check_output(args.output, overwrite=args.overwrite)
    _, snapshot = ask(args, GpuSegments)
    if args.output:
        with files.new_file(args.output, overwrite=args.overwrite) as file:
            write_snapshot(snapshot, file)
        progress(f"Wrote {args.output}. Open it at pytorch.org/memory_viz.")
    report = report_of(snapshot)
    print_json(report) if args.json else print(plain(render_segments(report)))
    return ExitCode.DONE
