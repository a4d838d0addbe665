"""`mlwatch ps`: the running TensorFlow and PyTorch processes."""

from __future__ import annotations

import argparse

from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode
from mlwatch.units import format_bytes, format_seconds


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser("ps", help="list running TensorFlow and PyTorch processes")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from mlwatch.sampling.processes import list_jobs

    jobs = list_jobs()
    if args.json:
        print_json(jobs)
        return ExitCode.DONE
    if not jobs:
        progress("No TensorFlow or PyTorch process of yours is running.")
        return ExitCode.DONE
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(title, justify="right") for title in ("RSS", "GPU", "AGE"))
    table = Table("PID", "SCRIPT", "FRAMEWORK", *numbers, "USER", box=None, pad_edge=False)
    for job in jobs:
        gpu = "-" if job.gpu is None else format_bytes(job.gpu)
        names = plain(job.title), ", ".join(job.frameworks)
        table.add_row(
            str(job.pid), *names, format_bytes(job.rss), gpu, format_seconds(job.age_s), job.user
        )
    Console(markup=False, emoji=False, highlight=False).print(table)
    return ExitCode.DONE
