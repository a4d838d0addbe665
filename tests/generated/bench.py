"""The monitor's side: one child and one session, which try a generator's programs in turn."""

import collections
import contextlib
import dataclasses
import json
import os
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlwatch.recording.records import Notice, RemedyEvent
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from tests.generated.program import load_generator
from tests.helpers import Job, wait_until

# mlwatch takes a source file that is newer than the process for one that has been edited.
LONG_AGO = 1e9
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1"
)


@dataclasses.dataclass
class Trial:
    seed: int
    source: str
    state: str  # applied, armed only, fell back (after it was applied), refused or failed
    detail: str
    problems: list[str]

    def __str__(self):
        heading = f"Seed {self.seed}, {self.state}: {self.detail}"
        return "\n".join([heading, *self.problems, self.source])


@dataclasses.dataclass
class Tally:
    name: str
    states: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    failures: list[Trial] = dataclasses.field(default_factory=list)
    started: float = dataclasses.field(default_factory=time.monotonic)

    def add(self, trial):
        self.states[trial.state] += 1
        if trial.problems:
            self.failures.append(trial)

    @property
    def passed(self):
        return self.states["applied"] > 0 and not self.failures

    def __str__(self):
        counts = ", ".join(f"{count} {state}" for state, count in sorted(self.states.items()))
        seeds = [trial.seed for trial in self.failures]
        return (
            f"{self.name}: {self.states.total()} programs in "
            f"{time.monotonic() - self.started:.0f} s ({counts}); "
            + (f"seeds that differ: {seeds}" if seeds else "no difference")
        )


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    os.utime(path, (LONG_AGO, LONG_AGO))
    return path


class Bench:
    def __init__(self, generator, folder, job):
        self._generator, self._folder, self._job, self._session = generator, folder, job, None

    def _attach(self):
        self.close()
        self._session = LocalSession.attach(
            self._job.pid,
            self._folder / "session.mlwatch",
            overwrite=True,
            options=WatchOptions(investigate=False),
        )
        assert self._session.wait_for_probe() is None

    def close(self):
        if self._session:
            self._session.close()

    def _said(self, *words):
        return next((line for line in self._job.lines if line.startswith(words)), None)

    def _wait_for(self, *words):
        wait_until(lambda: self._said(*words) or self._job.process.poll() is not None, words[0])
        assert self._said(*words), f"the child ended: {self._job.errors[-3000:]}"
        return self._said(*words)

    def _apply(self, options):
        cancel = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(self._session.apply, self._generator.REMEDY, options, None, cancel)
            wait_until(lambda: answer.done() or self._said("ended"), "the remedy's answer")
            cancel.set()
            return answer.result()

    def run(self, seed):
        if self._session is None or getattr(self._generator, "READS_SOURCE", False):
            self._attach()
        program = self._generator.generate(random.Random(seed))
        path = write(self._folder / f"program_{seed}.py", program.source)
        fields = ("rounding", "steps_before", "more_steps", "steps_after_undo")
        self._job.lines.clear()
        self._job.tell(json.dumps({"path": str(path)} | {n: getattr(program, n) for n in fields}))
        self._wait_for("stepping", "ended")
        earlier_events = len(self._session.recording.records(RemedyEvent))
        earlier_notices = len(self._session.recording.records(Notice))
        answer = self._apply(program.options)
        self._job.tell("answered")
        self._wait_for("paused", "ended")
        self._session.undo(self._generator.REMEDY)
        self._job.tell("undone")
        self._wait_for("ended")
        self._job.tell("replay")
        found = json.loads(self._wait_for("compared").partition(" ")[2])

        problems = found["differences"]
        if problems and found["error"]:
            problems.append(found["error"])
        if found["plain_error"]:
            problems.append(f"The program fails by itself: {found['plain_error']}")
        state, detail = answer.state, answer.detail
        events = self._session.recording.records(RemedyEvent)[earlier_events:]
        ending = next((event for event in events if event.state == "failed"), None)
        if state == "applied" and ending:
            state, detail = "fell back", ending.detail
        notices = self._session.recording.records(Notice)[earlier_notices:]
        sign = getattr(self._generator, "ACTED", None)
        if state == "applied" and sign and not any(sign in each.text for each in notices):
            state = "armed only"
        return Trial(seed, program.source, state, detail, problems)


@contextlib.contextmanager
def open_bench(name):
    generator = load_generator(name)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        library = folder / "site-packages"
        write(library / "harness.py", Path(__file__).with_name("harness.py").read_text())
        main = write(folder / "main.py", "import harness\n\nharness.serve()\n")
        paths = os.pathsep.join(filter(None, [str(library), os.environ.get("PYTHONPATH")]))
        job = Job(main, *generator.IMPORTS, env=os.environ | ONE_THREAD | {"PYTHONPATH": paths})
        stack.callback(job.kill)
        job.wait_for("ready")
        yield stack.enter_context(contextlib.closing(Bench(generator, folder, job)))
