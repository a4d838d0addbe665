"""Seeded runs of a day, with the records that a probe would write of them."""

import math

import numpy as np

from mlwatch.recording import Recording, names
from mlwatch.recording.records import (
    Blame,
    Census,
    Clock,
    Epoch,
    Garbage,
    Header,
    Holder,
    ProbeStatus,
    Progress,
    Runtime,
    Site,
    Stretch,
    Trace,
)
from mlwatch.units import GIB, MIB

DAY = 86_400
MACHINE = 256 * GIB
MOST_STEPS = 100_000  # of faster steps, only every so many is written
STORE, CLEAR = Site(file="train.py", line=12), Site(file="train.py", line=30)
LEAKS = ("steady", "each epoch", "in evaluation", "late", "in bursts")


class Day:
    """Each epoch trains, evaluates and saves. The watching begins anywhere in the first."""

    def __init__(self, seed, leak=None, *, held=True):
        self.rng = rng = np.random.default_rng(seed)
        self.step_s = self.between(0.001, 60)
        self.epoch_s = self.between(max(10, 8 * self.step_s), 3 * 3600)
        self.train_s = self.epoch_s * rng.uniform(0.65, 0.95)
        self.saving_s = (self.epoch_s - self.train_s) * 0.15
        self.head_start = rng.uniform(0, self.train_s)
        self.knows_length = rng.random() < 0.7
        self.holders, self.unheld, self.onset = {}, [], 0.0
        self.filling_rate = self.full_at = 0.0
        self._add_healthy_habits()
        if leak:
            self._add_leak(leak, held)
        self._records = sorted(self._make_records(), key=lambda pair: pair[0], reverse=True)
        self._series = self._make_series()
        header = Header(t=0, started_at=1e9, mlwatch_version="0", pid=1, cmdline=[])
        self.recording, self._now = Recording(header), 0.0

    def between(self, low, high):
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def epoch(self, t):
        return (t + self.head_start) // self.epoch_s

    def within(self, t):
        return (t + self.head_start) % self.epoch_s

    def evaluated(self, t):
        """The share of this epoch's evaluation that is done."""
        length = self.epoch_s - self.train_s - self.saving_s
        return np.clip((self.within(t) - self.train_s) / length, 0, 1)

    def _add_healthy_habits(self):
        rng = self.rng

        def size():
            return min(self.between(20 * MIB, 8 * GIB), 30 * MIB * self.epoch_s)

        def maybe():
            return rng.random() < 0.5

        metric, outputs, cache, bump, saved, activations = (size() for _ in range(6))
        if maybe():
            self.holders["metric"] = (lambda t: metric * self.within(t) / self.epoch_s, CLEAR, None)
        if maybe():
            self.holders["outputs"] = (lambda t: outputs * (self.evaluated(t) % 1), CLEAR, None)
        if maybe():
            full, rate = self.between(10, DAY), self.between(0.01, 5) * MIB
            bound, self.filling_rate = min(full * rate, 20 * GIB), rate
            self.full_at = bound / rate
            self.holders["replay"] = (lambda t: np.minimum(t * rate, bound), None, bound)
        if maybe() and self.knows_length:
            self.unheld.append(
                lambda t: cache * np.minimum((t + self.head_start) / self.train_s, 1)
            )
        if maybe():
            self.unheld.append(lambda t: bump * (self.evaluated(t) % 1))
        if maybe():
            self.unheld.append(lambda t: saved * (self.evaluated(t) == 1))
        if maybe():
            warm, pace = self.between(20 * MIB, GIB), self.between(1, 8)
            self.unheld.append(lambda t: warm * (1 - np.exp(-t / pace)))
        # Two like jumps in successive epochs are just what a leak looks like.
        first = rng.uniform(0, DAY / 2)
        second = first + 3 * self.epoch_s + rng.uniform(0, DAY / 2)
        self.jumps_at = (first, second)[: rng.integers(3)]
        for at in self.jumps_at:
            jump = size()
            self.unheld.append(lambda t, at=at, jump=jump: jump * (t > at))
        if self.step_s > 1:
            # A sample here stands for many real ones, some of which fall between two steps.
            height = activations / 4
            self.unheld.append(
                lambda t: (
                    height
                    * abs(t / self.step_s % 1 * 2 - 1)
                    * (rng.random(len(t)) < 0.7)
                    * (self.within(t) > 0.1)
                )
            )
        floors = rng.normal(0, 2 * MIB, int(DAY / self.epoch_s) + 2)
        self.unheld.append(lambda t: floors[self.epoch(t).astype(int)])
        self.noise = self.between(0.2, 10) * MIB

    def _add_leak(self, shape, held):
        each = min(
            max(self.between(60, 2000) * MIB, self.epoch_s * MIB / 30),
            self.epoch_s * 2.5 * MIB + 60 * MIB,
        )
        if shape == "late":
            self.onset = self.rng.uniform(0.3, 0.6) * DAY
        # A documented limit: a leak with no holder must outgrow a buffer that fills beside it.
        is_hidden = not held and self.full_at > self.onset + self.epoch_s
        each = max(each, 20 * self.noise, 3 * self.filling_rate * self.epoch_s if is_hidden else 0)

        def grown(t):
            if shape in ("steady", "late"):
                return np.maximum(t - self.onset, 0) / self.epoch_s
            if shape == "in bursts":
                return self.epoch(t) + np.minimum(self.within(t) / self.train_s * 3, 1)
            return self.epoch(t) + self.evaluated(t) * (shape == "in evaluation")

        if held:
            self.holders["kept"] = (lambda t: each * (1 + grown(t)), None, None)
        else:
            self.unheld.append(lambda t: each * grown(t))

    def _make_series(self):
        t = np.append(
            np.arange(0.1, 600, 0.1), np.arange(600, DAY, max(min(self.epoch_s / 20, 5), 1) * 0.987)
        )
        # Real samples come ten times a second, and so never miss the floor between two epochs.
        t = np.union1d(t, np.arange(self.epoch_s - self.head_start + 0.05, DAY, self.epoch_s))
        parts = [*self.unheld, *(size for size, _, _ in self.holders.values())]
        memory = 2 * GIB + sum(part(t) for part in parts) + self.rng.normal(0, self.noise, len(t))
        ends = np.append(
            np.arange(0, 600, max(self.step_s, 0.05)),
            np.arange(600, DAY, max(self.step_s, DAY / MOST_STEPS)),
        )[1:]
        ends = ends[self.within(ends) < self.train_s]
        durations = self.step_s * (1 + abs(self.rng.normal(0, 0.1, len(ends))))
        return {
            names.RSS_ANON: (t, memory),
            names.HOST_AVAILABLE: (t[::10], np.maximum(MACHINE - memory[::10], 8 * GIB)),
            names.STEP: (ends, durations),
        }

    def _make_records(self):
        """Each with the time at which it arrives."""
        first = [
            ProbeStatus(t=0, state="attached"),
            Runtime(t=0, frameworks={"torch": "2"}),
            Clock(t=0, name="optimizer step"),
            Garbage(t=6, cycles=[]),
            Garbage(t=12, cycles=[]),
            Trace(t=10 + 3 * self.step_s, what="lines"),
            *(
                Blame(t=8, scope="main()", path=path, sites=[self._line(path)], emptied_at=emptied)
                for path, (_, emptied, _) in self.holders.items()
            ),
        ]
        yield from ((record.t, record) for record in first)
        yield from ((t, self._census(t)) for t in self._census_times())
        for number in range(int(DAY / self.epoch_s) + 1):
            yield from self._of_epoch(number, number * self.epoch_s - self.head_start)

    def _line(self, path):
        return Site(file="train.py", line=STORE.line + 10 * list(self.holders).index(path))

    def _of_epoch(self, number, start):
        if start > 0:
            yield start, Epoch(t=start, number=number)
        evaluation, saving = start + self.train_s, start + self.epoch_s - self.saving_s
        for doing, t, end in (
            ("evaluation", evaluation, saving),
            ("checkpoint", saving, start + self.epoch_s),
        ):
            if end - t > 0.5:
                yield t + 0.3, Stretch(t=t, doing=doing)
                yield end, Stretch(t=t, doing=doing, length_s=end - t)
        passes = ((start, evaluation), (evaluation, saving)) if self.knows_length else ()
        for began, end in passes:
            for t in np.arange(
                max(began, 0) + max(1, 2 * self.step_s), end, max(10, (end - began) / 5)
            ):
                done = int((t - began) / (end - began) * 1000)
                yield t, Progress(t=float(t), done=done, total=1000, batch_s=(end - began) / 1000)

    def _census_times(self):
        t = 1.0
        while t < DAY:
            yield t
            t += (2.5 if t < 30 else 10 if t < 600 else 60) * self.rng.uniform(0.85, 1.15)

    def _census(self, t):
        holders = []
        for path, (size_at, _, bound) in self.holders.items():
            if size := int(size_at(np.float64(t))):
                figures = {"items": size // 2**16, "bytes": size, "tensor_bytes": size}
                most = bound and int(bound) // 2**16
                holders.append(
                    Holder(path=path, scope="main()", type="list", capacity=most, **figures)
                )
        return Census(t=t, holders=holders, libraries=t > 9)

    def until(self, moment):
        """The recording as it was then. Time only goes forward."""
        for name, (t, values) in self._series.items():
            part = slice(*t.searchsorted([self._now, moment], "right"))
            self.recording.add_points(name, t[part], values[part])
        while self._records and self._records[-1][0] <= moment:
            self.recording.add(self._records.pop()[1])
        self._now = moment
        return self.recording

    def moments(self, count):
        """Spread over the day by ratio, and late in each part of the first epochs."""
        spread = np.geomspace(10, DAY, count) * self.rng.uniform(0.9, 1, count)
        parts = self.train_s, self.epoch_s - self.saving_s, self.epoch_s
        ends = [n * self.epoch_s + part - self.head_start - 0.2 for n in range(4) for part in parts]
        return sorted(t for t in (*spread, *ends) if 1 < t < DAY)
