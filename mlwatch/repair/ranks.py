"""The ranks on this machine, as the parts of a transaction."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from msgspec.structs import replace

from mlwatch.recording import Recording
from mlwatch.recording.naming import process_name
from mlwatch.recording.records import Holder, RemedyEvent
from mlwatch.remedies import Options, Preview
from mlwatch.repair.measuring import Applying
from mlwatch.repair.process import ProcessRepairs
from mlwatch.repair.together import on_each
from mlwatch.repair.transaction import RANKS, Transaction


def transaction_over(
    ranks: Sequence[ProcessRepairs], remedy: str, options: Options, this_machine: bool = False
) -> Transaction:
    """Return a transaction that applies `remedy` to these ranks.

    `this_machine` allows it to leave out the job's ranks on other machines.
    """
    standby = _Standby(ranks)
    parts = [_RankPart(rank, standby) for rank in ranks]
    return Transaction(parts, RANKS, ranks[0].journal, remedy, options, this_machine)


class _Standby:
    """Chooses the variables that a rank with no growth should watch: those that grow in others."""

    def __init__(self, ranks: Sequence[ProcessRepairs]) -> None:
        self.variables: dict[ProcessRepairs, list[Holder]] = {}
        self._ranks, self._is_chosen, self._choosing = ranks, len(ranks) < 2, threading.Lock()

    def choose(self, remedy: str, options: Options) -> None:
        with self._choosing:
            if not self._is_chosen:
                self._is_chosen = True
                found = on_each(self._ranks, lambda rank: rank.own_holders(remedy, options))
                every = [*{each.key: each for own in found.values() for each in own}.values()]
                self.variables = {rank: every for rank, own in found.items() if every and not own}


class _RankPart:
    def __init__(self, rank: ProcessRepairs, standby: _Standby) -> None:
        self._rank, self._standby = rank, standby

    @property
    def name(self) -> str:
        return process_name(self._rank.recording)

    @property
    def has_the_fault(self) -> bool:
        return self._rank not in self._standby.variables

    def running_ranks(self) -> list[Recording]:
        self._rank.await_runtime()
        return [self._rank.recording]

    def preview(self, remedy: str, options: Options) -> Preview:
        self._standby.choose(remedy, options)
        return self._rank.preview(remedy, options, self._standby.variables.get(self._rank))

    def apply(self, remedy: str, options: Options, applying: Applying) -> RemedyEvent:
        rank, standby = self._rank, self._standby.variables.get(self._rank)
        before = rank.measure_before(remedy, options, applying)
        applying.progress("Waiting for a safe point in the job, such as the end of a step")
        applying.wait_for_others()
        event = replace(rank.put_in_force(remedy, options, applying.cancel, standby), before=before)
        if applying.measure_s and event.state == "applied":
            return rank.measure_after(event, options, applying)
        return event

    def undo(self, remedy: str) -> RemedyEvent:
        return self._rank.undo(remedy)

    def record(self, event: RemedyEvent) -> None:
        self._rank.journal.add(event)
