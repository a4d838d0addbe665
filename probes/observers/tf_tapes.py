from __future__ import annotations

import weakref
from typing import Any

from ..frames import Site, user_frame, user_site
from ..tensorflow_parts import BACKPROP, is_eager, part
from .base import Observer

OLD_STEPS = 20
MAX_TRACKED = 10_000


class _Life:
    def __init__(self, site: Site | None, step: int) -> None:
        self.site, self.born, self.used = site, step, step


class Tapes(Observer):
    """Counts live tapes, finds those that record step after step, and notes eager gradients."""

    title = "gradient tapes"
    needs = "tensorflow"
    interval_s = 0.5

    def install(self, module: Any) -> None:
        # Keyed by what a tape records into, which `reset` and a last `gradient` let go of.
        self._lives: dict[int, tuple[weakref.ref[Any], int, _Life]] = {}
        self._seen_any = False
        tape = part(BACKPROP).GradientTape
        self.after(tape, "_push_tape", self._used)
        self.after(tape, "gradient", self._differentiated)
        self.after(tape, "reset", self._reset)

    def _used(self, tape: Any) -> None:
        record = tape._tape
        if record is None or not is_eager():
            return
        self._seen_any = True
        known = self._lives.get(id(tape))
        if known and known[0]() is tape and known[1] == id(record):
            known[2].used = self.steps.count
        elif len(self._lives) < MAX_TRACKED:
            life = _Life(user_site(), self.steps.count)
            self._lives[id(tape)] = (weakref.ref(tape), id(record), life)

    def _reset(self, tape: Any) -> None:
        self._lives.pop(id(tape), None)

    def _differentiated(self, tape: Any, *_: Any) -> None:
        if tape._tape is None:
            self._lives.pop(id(tape), None)
        elif tape._recording:
            self._used(tape)
        frame = user_frame() if is_eager() else None
        if frame:
            code = frame.f_code
            line = frame.f_lineno if code.co_name == "<module>" else code.co_firstlineno
            self.outbox.activity("eager", (code.co_filename, line, code.co_name))

    def poll(self, now: float) -> None:
        step = self.steps.count
        for key, (reference, _, life) in self._lives.copy().items():
            tape = reference()
            if tape is None or tape._tape is None:
                self._lives.pop(key, None)
            elif step - life.born >= OLD_STEPS and (tape._recording or step - life.used <= 2):
                self.outbox.activity("old-tape", life.site, steps=step - life.born)
        self.interval_s = 0.5 + len(self._lives) / 2000
        if self._seen_any:
            self.outbox.point("tapes", len(self._lives))
