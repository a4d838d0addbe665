"""`mlwatch stacks`: what every thread of every rank and worker is doing now."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mlwatch.cli import targets
from mlwatch.cli.commands import load_numpy
from mlwatch.cli.output import complain, plain, print_json
from mlwatch.errors import AttachError, ExitCode

if TYPE_CHECKING:
    from mlwatch.views.stacks import Moment, ProcessStacks


def run(args: argparse.Namespace) -> int:
    from mlwatch.session.stacks import stacks_of_job
    from mlwatch.views.stacks import Moment

    pid = targets.local_pid(args)
    processes, error = _from_other_machines(args) if pid is None else stacks_of_job(pid)
    if not processes:
        raise error or AttachError("The job ended before it could be read.", hint="Check its log.")
    moment = Moment(0.0, processes)
    print_json(_as_json(moment)) if args.json else print(plain("\n".join(_as_text(moment))))
    if error:  # what the kernel tells has been shown all the same
        complain(error)
    return error.exit_code if error else ExitCode.DONE


def _from_other_machines(
    args: argparse.Namespace,
) -> tuple[list[ProcessStacks], AttachError | None]:
    from mlwatch.views.stacks import moments_of

    load_numpy()
    with targets.asking(args, needs_probe=False) as session:
        error = session.wait_for_probe()
        session.inspect("stacks")
        moments = moments_of(session.recording)
    return [each for moment in moments for each in moment.processes], error


def _as_json(moment: Moment) -> object:
    import msgspec

    fields = "name", "waits", "state"
    return {
        "processes": [
            {
                "pid": each.pid,
                "role": each.role,
                "rank": each.rank,
                "last_collective": each.stacks.last_collective,
                "threads": [
                    {name: getattr(thread, name) or None for name in fields}
                    | {"frames": list(map(msgspec.structs.asdict, thread.frames))}
                    for thread in each.stacks.threads
                ],
            }
            for each in moment.processes
        ]
    }


def _as_text(moment: Moment) -> Iterator[str]:
    from mlwatch.views.stacks import merged

    for title, frames in merged(moment):
        yield title
        yield from (
            f"  {'>' if f.is_user else ' '} {f.function}  {f.file}:{f.line}" for f in frames
        )
        yield ""
    for each in moment.processes:
        if each.stacks.last_collective:
            yield f"The last collective call of {each.name} is {each.stacks.last_collective}."
