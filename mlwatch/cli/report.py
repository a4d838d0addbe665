"""`mlwatch report`: what a recording shows, and the gate for CI."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import AttachError, ExitCode, InputError

if TYPE_CHECKING:
    from mlwatch.report import Report


def register(parser: argparse.ArgumentParser, commands: Commands) -> None:
    command = commands.add_parser(
        "report",
        help="print the findings of a recording",
        description="Print what a recording shows: findings, steps, memory and how the job ended.",
    )
    command.add_argument("file", type=Path, metavar="FILE", help="a .mlwatch recording")
    command.add_argument("--json", action="store_true", help="print JSON, in bytes and seconds")
    command.add_argument(
        "--fail-on",
        choices=("warning", "critical"),
        help="exit with code 1 if a finding is at least this severe; otherwise with 3 if mlwatch "
        "could not inspect the job, and with 2 if the file is damaged",
    )
    command.set_defaults(run=run, only_prints=lambda args: not args.fail_on)


def run(args: argparse.Namespace) -> int:
    from mlwatch.recording import open_recording
    from mlwatch.report import build_report

    report = build_report(open_recording(args.file, verify=True))
    if args.json:
        print_json(report)
    else:
        print(_as_text(report), flush=True)
    for text in report.damage if args.json else ():
        progress(f"mlwatch: {text}")
    return _gate(report, args.fail_on) if args.fail_on else ExitCode.DONE


def _as_text(report: Report) -> str:
    from mlwatch.export.text import render_text

    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 120)
    return plain(render_text(report, width))


def _gate(report: Report, least: str) -> ExitCode:
    from mlwatch.diagnosis.findings import SEVERITIES

    failing = [severity for severity in SEVERITIES if least in ("warning", severity)]
    if kinds := [f.kind for f in report.findings if f.is_alarm and f.severity in failing]:
        progress(f"mlwatch: --fail-on {least} was tripped by {', '.join(dict.fromkeys(kinds))}.")
        return ExitCode.GATE_TRIPPED
    if report.probe.state != "attached":
        raise AttachError(
            "--fail-on cannot pass this recording, because mlwatch could not inspect the job. "
            f"{report.probe.reason}",
            hint=report.probe.hint or "Record with `mlwatch record -o FILE -- python SCRIPT`.",
        )
    if report.damage:
        raise InputError(
            "--fail-on cannot pass this recording, because part of it is lost.",
            hint="Copy the file again, or record again.",
        )
    if not report.checked:
        progress("mlwatch: The recording is too short for any check. Let the job run for longer.")
    elif short := [str(p.pid) for p in report.programs if p.steps.count and not p.judged]:
        progress(f"mlwatch: Not every program ran long enough to judge: PID {', '.join(short)}.")
    return ExitCode.DONE
