"""PyTorch programs that pile up graphs, and may differentiate them long afterwards."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "release-tapes", ["torch", "torch._dynamo"], 8
# What the holder is, how a term goes into it, and how all the terms come out.
HOLDERS = [
    ("held = []", "held.append(term)", "held"),
    ("held = []; stats['other'] = held", "held.append(term)", "stats['other']"),
    ("held = {}", "held[step] = {'term': term}", "[each['term'] for each in held.values()]"),
    ("held = []", "held.append(Sample(term, step))", "[each.data for each in held]"),
    ("held = collections.deque(maxlen=12)", "held.append((step, term))", "[t for _, t in held]"),
    ("held = 0.0", "held = held * 0.9 + term", "[held]"),
    ("held = torch.zeros(())", "held += term", "[held]"),
    ("held = torch.zeros(())", "held += term; stats['other'] = held", "[stats['other']]"),
    ("held = torch.zeros(0)", "held = torch.cat([held, term[None]])", "held"),
    ("held = []", "held.append(torch.stack([term, term])[0]); stats['last'] = held[-1]", "held"),
]
LINES = [
    "h = h.tanh()",
    "h = F.dropout(h, 0.2).sin()",
    "h = norm(h)",
    "h = F.relu(h + 0.1, inplace=True)",
    "h = h[:, :16].sin().repeat(1, 2)",
    "stats['features'] = h = h.sigmoid()",
    "h = (h * reused).sin()",
    "h = (h * torch.from_numpy(array)).sin()",
    "h = Squared.apply(h).tanh()",
    "h = h.sin(); h.register_hook(lambda gradient: gradient * scale)",
    "h = checkpoint(lambda t: t.sin().tanh(), h, use_reentrant=False)",
    "h = h @ actor.weight.t()",
    "h = frozen(h).cos()",
    "h = state = (h + state).tanh()",
    "g = h.sin(); earlier.append(h); h = g",
]
USES = [
    "pass",
    "term.backward()",
    "term.backward(retain_graph=True)",
    "step % 2 and term.backward()",
    "keep(grad(term, [actor.weight], retain_graph=True))",
]
CHANGES = [
    "pass",
    "scale = 1 + step % 3",
    "array += 0.01",
    "reused.data.mul_(0.99)",
    "actor.weight.data.mul_(0.99)",
    "actor.weight.data = actor.weight.data * 1.01",
    "'features' in stats and stats['features'].data.mul_(2)",
    "len(earlier) > 3 and earlier.pop(0).data.neg_()",
    "if len(earlier) > 3: earlier.pop(0).data = torch.ones(64, 32)",
    "if since_answer() == 6: reused.mul_(2)",
]
LATE = [
    "pass",
    "total().backward()",
    "total().backward(retain_graph=True); total().backward()",
    "(total() + actor.weight.square().sum()).backward()",
    "grad(total(), [actor.weight], create_graph=True)[0].square().sum().backward()",
    "keep(grad(total(), [actor.bias], allow_unused=True))",
]
SOURCE = """\
import collections
import dataclasses

import numpy as np
import torch
import torch.nn.functional as F
from harness import keep, since_answer, steps
from torch import nn
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint


@dataclasses.dataclass
class Sample:
    data: torch.Tensor
    step: int


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value * value

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * context.saved_tensors[0]


torch.manual_seed({seed})
actor, critic, norm = nn.Linear(32, 32), nn.Linear(4, 1), nn.BatchNorm1d(32)
frozen = nn.Linear(32, 32).requires_grad_(False)
optimizer = torch.optim.SGD(critic.parameters(), 0.01)
reused, array, state = torch.randn(64, 32), np.ones((64, 32), "float32"), 0.0
stats, earlier, scale = {{}}, [], 1.0
{holder}


def total():
    return sum({terms})


def attempt(action):
    try:
        action()
    except RuntimeError as error:
        keep(str(error)[:40])


def late():
    {late}


def use(term):
    {use}


for step in steps():
    h = actor(torch.randn(64, 32))
    {lines}
    term = h.square().mean()
    attempt(lambda: use(term))
    {store}
    {change}
    critic(torch.ones(4)).backward()
    optimizer.step()
    if since_answer() == {midway}:
        attempt(late)
print([(each.requires_grad, repr(each)) for each in {terms}][::5])
attempt(late)
"""


def generate(rng):
    holder, store, terms = rng.choice(HOLDERS)
    source = SOURCE.format(
        seed=rng.randrange(1000),
        holder=holder,
        store=store,
        terms=terms,
        lines="\n    ".join(rng.sample(LINES, rng.randint(1, 3))),
        use=rng.choice(USES[:1] * 2 + USES),
        change="\n    ".join(rng.sample(CHANGES, 2)),
        late=rng.choice(LATE),
        midway=rng.choice([7, -1]),
    )
    # A budget of a few tensors runs out while the program goes on.
    options = Options(target="held", budget=rng.choice([None] * 5 + [2**17]))
    return Program(source, options, more_steps=12, steps_after_undo=rng.choice([0, 3]))
