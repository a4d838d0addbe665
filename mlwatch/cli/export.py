"""`mlwatch export`: a recording in a format that other tools read."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlwatch.cli.options import seconds
from mlwatch.cli.output import Commands, plain, progress
from mlwatch.cli.signals import handling
from mlwatch.errors import ExitCode
from mlwatch.export import ALL_FORMATS, export
from mlwatch.units import format_bytes


def register(parser: argparse.ArgumentParser, commands: Commands) -> None:
    command = commands.add_parser(
        "export",
        help="write a recording as a table, JSON or HTML, or for TensorBoard, Perfetto and others",
        description="Write a recording, or a range of it, in another format. A TIME counts from "
        "the start of the recording, as in 90, 15m, 1.5h or 1:30:00.",
    )
    command.add_argument("file", type=Path, metavar="FILE", help="a .mlwatch recording")
    command.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="the file to write"
    )
    command.add_argument(
        "--format",
        choices=ALL_FORMATS,
        help="the format to write (default: chosen by OUT's extension)",
    )
    command.add_argument(
        "--start", type=seconds, metavar="TIME", help="leave out everything before this time"
    )
    command.add_argument(
        "--end", type=seconds, metavar="TIME", help="leave out everything after this time"
    )
    command.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    command.set_defaults(run=run)


@contextmanager
def _progress_bar(label: str) -> Iterator[Callable[[float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(plain(label)), total=1)
        yield lambda fraction: bar.update(task, completed=fraction)


def run(args: argparse.Namespace) -> int:
    from mlwatch.recording import open_recording

    recording = open_recording(args.file, verify=True)
    # So that a cancelled CI step or a closed terminal leaves no draft behind.
    unwinding = handling(lambda number: sys.exit(128 + number), "SIGTERM", "SIGHUP")
    with unwinding, _progress_bar(f"Writing {args.output}") as advance:
        export(recording, args.output, args.format, args.start, args.end, args.overwrite, advance)
    for text in recording.damage:
        progress(f"mlwatch: {text}")
    progress(f"Wrote {args.output} ({format_bytes(args.output.stat().st_size)}).")
    return ExitCode.DONE
