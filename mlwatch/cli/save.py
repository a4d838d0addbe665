"""`mlwatch save`: have a running job write its models and optimizers."""

from __future__ import annotations

import argparse

from mlwatch.cli import targets
from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode, InputError


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "save",
        help="save a running or hung job's weights",
        description="Have the job write its models, optimizers, step and random state between "
        "two steps, in its framework's own format.",
    )
    targets.add_target(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="on the job's machine"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    import msgspec

    from mlwatch.recording.records import Saved
    from mlwatch.views.saves import describe_save

    folder = targets.folder_at(args, args.output)
    with targets.asking(args) as session:
        if not args.json:
            progress("Waiting for the end of a step.")
        process = session.recording.main
        session.save(process.header.pid, folder, args.overwrite)
        saved = process.latest(Saved)
    if saved is None:
        raise InputError("The job's answer could not be read.", hint=f"Look in {folder}.")
    if args.json:
        fields = msgspec.structs.asdict(saved)
        print_json({name: fields[name] for name in fields if name not in ("t", "member", "why")})
    else:
        files = (f"  {each.holder}: {each.path}" for each in saved.files)
        print(plain("\n".join([describe_save(saved), *files])))
    return ExitCode.DONE
