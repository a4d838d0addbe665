"""`mlwatch apply`: put a remedy in force in a running job, or undo it."""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING

from mlwatch.cli import targets
from mlwatch.cli.options import positive_seconds
from mlwatch.cli.output import Commands, plain, print_json, progress
from mlwatch.errors import ExitCode, InputError
from mlwatch.remedies import REMEDIES, Options
from mlwatch.units import format_bytes, format_seconds, parse_size

if TYPE_CHECKING:
    from mlwatch.recording.records import Measurement, RemedyEvent


def register(_: argparse.ArgumentParser, commands: Commands) -> None:
    parser = commands.add_parser(
        "apply",
        help="repair a running job",
        description="Put a remedy in force. It stays so after this command ends, until --undo.",
    )
    targets.add_target(parser)
    parser.add_argument("remedy", choices=REMEDIES, metavar="REMEDY", help=", ".join(REMEDIES))
    parser.add_argument("--undo", action="store_true", help="restore the job's own behaviour")
    parser.add_argument("--target", metavar="NAME", help="the function, module class or variable")
    parser.add_argument("--budget", metavar="SIZE", help="chunk: working memory, such as 256MiB")
    parser.add_argument("--once", action="store_true", help="clear-session, trim: do not repeat")
    parser.add_argument("--force", action="store_true", help="release-tapes: act without proof")
    parser.add_argument(
        "--measure", type=positive_seconds, metavar="S", help="measure S seconds before and after"
    )
    parser.add_argument(
        "--this-machine", action="store_true", help="act although other machines have ranks too"
    )
    parser.add_argument("--preview", action="store_true", help="say what would change, and stop")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=run)


def _options_of(args: argparse.Namespace) -> Options:
    remedy = REMEDIES[args.remedy]
    for flag in ("target", "budget", "once", "force"):
        if getattr(args, flag) and flag not in remedy.options and not args.undo:
            takers = ", ".join(name for name, each in REMEDIES.items() if flag in each.options)
            raise InputError(f"{remedy.name} takes no --{flag}.", hint=f"It is for: {takers}.")
    budget = None if args.budget is None else parse_size(args.budget)
    return Options(target=args.target, budget=budget, once=args.once, force=args.force)


def run(args: argparse.Namespace) -> int:
    options, remedy = _options_of(args), REMEDIES[args.remedy]
    with contextlib.closing(targets.attach_to(args, investigate=False)) as session:
        if error := session.wait_for_probe():
            raise error
        if args.undo:
            return _show(session.undo(remedy.name), args.json)
        edit = remedy.edit.replace("\n", "\n    ")
        said = f"{remedy.change}\nRisk: {remedy.risk}\nTo make it permanent:\n    {edit}"
        if not args.preview:
            progress(said)
            event = session.apply(
                remedy.name,
                options,
                args.measure,
                progress=progress,
                this_machine=args.this_machine,
            )
            return _show(event, args.json)
        preview = session.preview(remedy.name, options, this_machine=args.this_machine)
    if args.json:
        print_json(preview)
    else:
        site = preview.site
        lines = [
            said,
            preview.target and f"Target: {preview.target}",
            site and f"At {site.file}:{site.line}: {preview.source or ''}",
            preview.refusal and f"It would be refused: {preview.refusal}",
        ]
        print(plain("\n".join(line for line in lines if line)))
    return ExitCode.REMEDY_FAILED if preview.refusal else ExitCode.DONE


def _figures(measured: Measurement) -> str:
    growth = measured.growth_per_step
    parts = (
        measured.rss is not None and f"RSS {format_bytes(measured.rss)}",
        measured.rss_peak is not None and f"peak {format_bytes(measured.rss_peak)}",
        measured.gpu is not None and f"GPU {format_bytes(measured.gpu)}",
        measured.gpu_reserved is not None and f"{format_bytes(measured.gpu_reserved)} reserved",
        growth is not None and f"{format_bytes(growth, signed=True)} a step",
        measured.step_s is not None and f"steps of {format_seconds(measured.step_s)}",
    )
    return ", ".join(part for part in parts if part)


def _show(event: RemedyEvent, as_json: bool) -> int:
    if as_json:
        fields = ("remedy", "state", "detail", "before", "after", "effect")
        print_json({name: getattr(event, name) for name in fields})
    else:
        print(plain(f"{event.remedy}: {event.state}. {event.detail}"))
        for title, measured in (("Before", event.before), ("After", event.after)):
            if measured and event.state == "applied":
                print(f"{title}: {_figures(measured)}")
        if event.effect:
            print(plain(event.effect))
    return ExitCode.DONE if event.state in ("applied", "undone") else ExitCode.REMEDY_FAILED
