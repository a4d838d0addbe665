"""Naming a job, on this machine or on another."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from mlwatch.cli.options import anchored, argument_type
from mlwatch.cli.output import progress
from mlwatch.errors import InputError
from mlwatch.session.remote.hosts import parse_target

if TYPE_CHECKING:
    from mlwatch.session.automation import Automation
    from mlwatch.session.base import Session
    from mlwatch.system.processes import JobInfo


_TARGET = argument_type(parse_target)


def _add_remote_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--remote-command",
        metavar="CMD",
        help="how HOST starts mlwatch, such as '~/venv/bin/mlwatch'; it is remembered",
    )


def add_target(parser: argparse.ArgumentParser, name: str = "pid") -> None:
    parser.add_argument(
        name, type=_TARGET, metavar="[HOST:]PID", help="the running job; HOST is as for ssh"
    )
    _add_remote_command(parser)


def add_host(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", nargs="?", metavar="HOST", help="another machine, as for ssh")
    _add_remote_command(parser)


def check_host_is_named(args: argparse.Namespace, host: str | None) -> None:
    if host is None and args.remote_command is not None:
        raise InputError(
            "--remote-command is for another machine, and none is named.",
            hint="Name the host, as in gpu1:4242.",
        )


def folder_at(args: argparse.Namespace, folder: str) -> str:
    """A folder that the job is to write to, whose working folder is not this command's."""
    host, _ = args.pid
    if host is None and folder:
        return os.path.abspath(os.path.expanduser(folder))
    if not folder.startswith("/"):
        raise InputError(
            f"{folder!r} does not say where the folder is on the job's machine.",
            hint="Give its whole path, from /.",
        )
    return folder


def attach_to(
    args: argparse.Namespace,
    output: Path | None = None,
    overwrite: bool = False,
    automation: Automation | None = None,
    *,
    investigate: bool = True,
    require_probe: bool = False,
    user_code: Sequence[str] = (),
) -> Session:
    from mlwatch.session.automation import Automation
    from mlwatch.session.local import LocalSession, processes_to_probe

    host, pid = args.pid
    automation = automation or Automation()
    check_host_is_named(args, host)
    if host is not None:
        from mlwatch.session.remote.session import RemoteSession
        from mlwatch.session.remote.ssh import Route

        return RemoteSession.attach(
            Route.to(host, args.remote_command),
            pid,
            output,
            overwrite,
            automation,
            investigate=investigate,
            require_probe=require_probe,
            user_code=tuple(user_code),
            terminal=progress if _has_terminal() else None,
        )
    from mlwatch.attach import connect

    with ExitStack() as links:
        # Checked first, so that a failure leaves no file behind and replaces none.
        for process in processes_to_probe(pid) if require_probe else ():
            links.enter_context(closing(connect(process)))
        return LocalSession.attach(
            pid,
            output,
            overwrite,
            automation,
            investigate=investigate,
            user_code=anchored(user_code),
        )


def jobs_of(args: argparse.Namespace) -> list[JobInfo]:
    check_host_is_named(args, args.host)
    if args.host is None:
        from mlwatch.system.processes import list_jobs

        return list_jobs()
    from mlwatch.session.remote.listing import Lister
    from mlwatch.session.remote.ssh import Route

    route = Route.to(args.host, args.remote_command)
    with closing(Lister(route, progress if _has_terminal() else None)) as lister:
        return lister.jobs()


def _has_terminal() -> bool:
    return any(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
