"""`mlwatch segments`: the segments of PyTorch's CUDA cache, and the gaps in them."""

from __future__ import annotations

import argparse
from pathlib import Path

from mlwatch.cli import targets
from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode, InputError


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "segments",
        help="show the segments of PyTorch's CUDA cache, and their free gaps",
        description="Take one snapshot of a running PyTorch job's CUDA allocator, and show what "
        "is free by pool and stream. Of several ranks, it asks the first.",
    )
    targets.add_target(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.pickle",
        help="also write it for PyTorch's viewer",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run, only_prints=lambda args: args.output is None)


def run(args: argparse.Namespace) -> int:
    from mlwatch.export.text import render_segments
    from mlwatch.export.to_pickle import write_snapshot
    from mlwatch.recording import files
    from mlwatch.recording.records import GpuSegments
    from mlwatch.views.segments import report_of

    if args.output:
        files.check_output(args.output, overwrite=args.overwrite)
    with targets.asking(args) as session:
        process = session.recording.main
        session.take_segments(process.header.pid)
        snapshot = process.latest(GpuSegments)
    if snapshot is None:
        raise InputError("The job's answer could not be read.", hint="Try again.")
    if args.output:
        with files.new_file(args.output, overwrite=args.overwrite) as file:
            write_snapshot(snapshot, file)
        progress(f"Wrote {args.output}. Open it at pytorch.org/memory_viz.")
    report = report_of(snapshot)
    print_json(report) if args.json else print(plain(render_segments(report)))
    return ExitCode.DONE
