"""The peak that mlwatch finds, against PyTorch's allocator's own events and its MemTracker."""

from __future__ import annotations

import contextlib
import sys
import time

from harness import ask, job, judge

from mlwatch.diagnosis.peak import PeakReport, latest_peak
from mlwatch.remedies import Options
from mlwatch.session.local import LocalSession
from mlwatch.session.options import WatchOptions
from mlwatch.units import MIB

BATCHES = {"cnn": 64, "distilbert": 4, "distilgpt2": 2}
# The job measures itself before it says that it is ready, so that mlwatch plays no part.
JOB = """
import itertools, os, select, sys, torch
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.profiler import profile
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
name, size = sys.argv[1], int(sys.argv[2])

def build():
    if name == "cnn":
        def stage(a, b):
            return nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)
        stages = *stage(3, 32), *stage(32, 64), *stage(64, 128)
        return nn.Sequential(*stages, nn.Flatten(), nn.Linear(8192, 10))
    import transformers as t
    if name == "distilbert":
        return t.DistilBertForSequenceClassification(t.DistilBertConfig())
    return t.GPT2LMHeadModel(t.GPT2Config(n_layer=6))

def step():
    if name == "cnn":
        images, labels = torch.randn(size, 3, 64, 64), torch.randint(10, (size,))
        loss = nn.functional.cross_entropy(model(images), labels)
    else:
        tokens = torch.randint(30_000, (size, 256))
        loss = model(tokens, labels=tokens[:, 0] % 2 if name == "distilbert" else tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

def flattened(events):
    return [each for event in events for each in (event, *flattened(event.children))]

def rise():
    # The most that one step adds to what it begins with.
    with profile(profile_memory=True) as profiler:
        step()
    events = flattened(profiler.profiler.kineto_results.experimental_event_tree())
    events = sorted((e for e in events if e.name == "[memory]"), key=lambda e: e.start_time_ns)
    return max(itertools.accumulate(e.extra_fields.alloc_size for e in events))

model = build().train()
optimizer = torch.optim.AdamW(model.parameters())
step()
states = [tensor for state in optimizer.state.values() for tensor in state.values()]
lasting = sum(each.nbytes for each in (*model.parameters(), *model.buffers(), *states))
allocator = lasting + rise()
tracker = MemTracker()
tracker.track_external(model, optimizer)
with tracker:
    step()
tracked = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
del tracker
print("ready", flush=True)
input()
print(allocator, tracked, flush=True)
while not select.select([sys.stdin], [], [], 0)[0]:
    step()
print(allocator - lasting - rise(), flush=True)
"""


def measure(name: str, batch: int) -> tuple[PeakReport, float, float, float]:
    """mlwatch's peak, the allocator's, MemTracker's, and what `chunk` then saves."""
    with job(JOB, name, batch) as process:
        allocator, tracked = ask(process)
        with contextlib.closing(
            LocalSession.attach(process.pid, options=WatchOptions(investigate=False))
        ) as session:
            assert session.wait_for_probe() is None
            session.inspect("peak", process.pid)
            peak = latest_peak(session.recording)
            session.apply("chunk", Options())
            steps = len(session.recording.series("step_s"))
            while len(session.recording.series("step_s")) < steps + 3:
                time.sleep(0.1)
        (saved,) = ask(process)
    assert peak
    return peak, allocator, tracked, saved


def main() -> int:
    verdicts = []
    for name in sys.argv[1:] or BATCHES:
        runs = [measure(name, times * BATCHES[name]) for times in (1, 2)]
        for peak, allocator, tracked, saved in runs:
            saves = peak.chunk_saves
            assert saves
            print(
                f"{name}, batch {peak.batch}: the allocator {allocator / MIB:.0f} MiB, mlwatch "
                f"{peak.peak / allocator - 1:+.1%}, MemTracker {tracked / allocator - 1:+.1%}; "
                f"chunk saves {saved / MIB:.0f} MiB, of {saves.low / MIB:.0f} to "
                f"{saves.high / MIB:.0f} foreseen"
            )
            error = abs(sum(peak.parts.values()) / allocator - 1)
            verdicts.append(judge("the parts' sum", error, 0.05))
        foreseen = runs[0][0].peak_at_twice_the_batch
        assert foreseen
        error = foreseen.likely / runs[1][1] - 1
        verdicts.append(judge(f"the peak at twice the batch ({error:+.1%})", abs(error), 0.1))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
