"""`mlwatch save`: have a running job write its models and optimizers."""

from __future__ import annotations

import argparse

from mlwatch.cli import targets
from mlwatch.cli.inspections import ask
from mlwatch.cli.output import plain, print_json
from mlwatch.errors import ExitCode


def add_flags(parser: argparse.ArgumentParser) -> None:
    meaning = "where to write, on the job's machine"
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help=meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names")
    parser.set_defaults(only_prints=lambda args: False)


def run(args: argparse.Namespace) -> int:
    import msgspec

    from mlwatch.recording.records import Saved
    from mlwatch.views.saves import describe_save

    folder, waiting = targets.folder_at(args, args.output), "Waiting for the end of a step."
    _, saved = ask(args, Saved, waiting, folder=folder, overwrite=args.overwrite)
    if args.json:
        fields = msgspec.structs.asdict(saved)
        print_json({name: fields[name] for name in fields if name not in ("t", "member", "why")})
    else:
        files = (f"  {each.holder}: {each.path}" for each in saved.files)
        print(plain("\n".join([describe_save(saved), *files])))
    return ExitCode.DONE
