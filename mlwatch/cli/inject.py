"""`mlwatch inject`: plant the probe and exit. It is the one command to run under sudo."""

from __future__ import annotations

import argparse

from mlwatch.cli.output import Commands
from mlwatch.errors import ExitCode


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "inject", help="prepare a job for attaching; the only command to run with sudo"
    )
    parser.add_argument("pid", type=int, metavar="PID", help="the job's process ID")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from mlwatch.attach import connect
    from mlwatch.session.finding import processes_to_probe

    processes = processes_to_probe(args.pid)
    user = processes[0].username()
    for process in processes:
        connect(process).close()
    pids = ", ".join(str(process.pid) for process in processes)
    where = f"processes {pids}" if processes[1:] else f"process {pids}"
    print(f"mlwatch's probe is now running in {where}. {user} can now attach without sudo.")
    return ExitCode.DONE
