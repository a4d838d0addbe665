"""`mlwatch peak`: what memory holds at the peak of one step."""

from __future__ import annotations

import argparse

from mlwatch.cli.inspections import ask
from mlwatch.cli.output import plain, print_json
from mlwatch.errors import ExitCode


def run(args: argparse.Namespace) -> int:
    from mlwatch.diagnosis.peak import report_of
    from mlwatch.export.text import render_peak
    from mlwatch.recording.records import Peak
    from mlwatch.views.peak import COST

    peak = report_of(*ask(args, Peak, COST))
    print_json(peak) if args.json else print(plain(render_peak(peak)))
    return ExitCode.DONE
