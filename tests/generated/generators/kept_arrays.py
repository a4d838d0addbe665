"""Programs that pile up tensors and arrays, and read, change, alias and drop the old ones."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "spill", ["torch", "torch._dynamo"], 8
# What the holder is, how a value goes into it, and how all the values come out.
HOLDERS = [
    ("held = []", "held.append(value)", "held"),
    ("held = []", "held.append(value); second.append(value)", "held"),
    ("held = {}", "held[step] = {'value': value}", "[each['value'] for each in held.values()]"),
    ("held = []", "held.append(Sample(value, step))", "[each.data for each in held]"),
    ("held = collections.deque(maxlen=9)", "held.append((step, value))", "[v for _, v in held]"),
    ("held = {}", "held.setdefault(step // 20, []).append(value)", "sum(held.values(), [])"),
]
VALUES = [
    "h.detach()",
    "h.detach().t()",
    "h.detach()[3:50, ::2]",
    "h.detach().double()",
    "h.detach().numpy()",
    "h.detach().numpy().copy()",
    "np.asfortranarray(h.detach().numpy())[1:]",
    "torch.from_numpy(h.detach().numpy() * 2)",
    "h.detach().clone().share_memory_() if step % 5 == 0 else h.detach()",
    "torch.cat([h.detach()] * 9)",
    "np.zeros((64, 300), 'float32')",
]
CHANGES = [
    "keep(old().sum())",
    "old()[...] *= 1.5",
    "old()[2, 3] = step",
    "aliases.append(old()[1:])",
    "aliases.append(np.from_dlpack(old()))",
    "aliases.append(np.asarray(old()))",
    "if aliases: aliases[step % len(aliases)][0] += 1",
    "pointers.append((old(), np.asarray(old()).ctypes.data))",
    "if pointers: ctypes.memset(pointers[step % len(pointers)][1], 0, 4)",
    "keep(pickle.loads(pickle.dumps(old())).sum())",
    "keep(in_child(old()), old().sum())",
    "if step % 7 == 0: grow(old())",
    "if step % 11 == 10: held.clear(); keep(np.zeros(20_000).any(), torch.zeros(20_000).any())",
    "keep(np.zeros(20_000).any())",
]
SOURCE = """\
import collections
import ctypes
import dataclasses
import os
import pickle
import time

import numpy as np
import torch
from harness import keep, steps


@dataclasses.dataclass
class Sample:
    data: object
    step: int


def old():
    values = list({values})
    return values[len(values) // 3] if values else np.ones((4, 4), "float32")


def in_child(value):
    if (child := os.fork()) == 0:
        array = np.asarray(value)
        code = int(abs(array[2, 3]) * 1000) % 100
        array[1] = 7
        os._exit(code)
    return os.waitpid(child, 0)[1]


def grow(value):
    is_tensor = isinstance(value, torch.Tensor)
    if is_tensor and value.is_contiguous() and value.untyped_storage().resizable():
        if not (value.is_shared() or aliases):
            value.resize_(len(value) + 1, value.shape[1])[-1] = 1


torch.manual_seed({seed})
model = torch.nn.Linear(8, {width})
optimizer = torch.optim.SGD(model.parameters(), 0.01)
second, aliases, _pointers = [], [], []
{holder}
for step in steps():
    h = model(torch.randn(64, 8)).tanh()
    optimizer.zero_grad()
    h.square().mean().backward()
    optimizer.step()
    value = {value}
    {store}
    {changes}
    time.sleep(0.01)
"""


def generate(rng):
    holder, store, values = rng.choice(HOLDERS)
    source = SOURCE.format(
        seed=rng.randrange(1000),
        width=rng.choice([100, 257, 600]),
        holder=holder,
        store=store,
        values=values,
        value=rng.choice(VALUES),
        changes="\n    ".join(rng.sample(CHANGES, 3)).replace("pointers", "_pointers"),
    )
    # A budget of a few arrays runs out while the program goes on.
    options = Options(target="held", budget=rng.choice([None] * 4 + [2**19]))
    return Program(source, options, 8, more_steps=25, steps_after_undo=rng.choice([0, 5]))
