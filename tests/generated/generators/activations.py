"""PyTorch models whose blocks, weights and settings change between forward and backward."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK, ACTED = "chunk", ["torch", "torch._dynamo"], 10, "recomputes"
# Each turns `h` into another `h`.
LINES = [
    "h = torch.tanh(h / settings.temperature)",
    "h = F.gelu(h) * settings.scales['inner']",
    "h = F.relu(h + 0.1, inplace=True)",
    "h = self.drop(h)",
    "h = h + 0.1 * torch.randn_like(h)",
    "h = h * torch.rand(h.shape, generator=noise)",
    "h = self.norm(h)",
    "h = F.layer_norm(h, h.shape[1:]).sin()",
    "h = h * random.uniform(0.5, 1)",
    "h = h * float(np.float32(0.9) ** settings.epoch)",
    "self.calls += 1; h = h.cos() / (1 + 1 / self.calls)",
    "log.append(h.mean().item())",
    "features['last'] = h = h.sigmoid()",
    "self.up.weight.data.mul_(0.99)",
    "self.gain.data.add_(0.01); h = (h + self.gain).sin()",
    "self.seen.add_(1); h = (h + 1 / self.seen).tanh()",
    "h = h.view(-1, 4, 16).softmax(-1).transpose(1, 2).flatten(1)",
    "h = h.clone(); h[:, :8] = h[:, 8:16].detach() * 2; h = h.tanh()",
    "h = h.float() * 1; h.detach().numpy()[:, 0] = settings.epoch; h = h.sin().to(rows)",
    "g = h.sin(); h.data = h.data.round(); h = g + h",
    "g = h.tanh(); g.data.clamp_(-0.5, 0.5); h = g * 2",
    "h = h * 1; write_unseen(h); h = h.cos()",
    "h = Clipped.apply(h)",
    "h = h.sin(); h.requires_grad and h.register_hook(lambda gradient: gradient * 0.5)",
    "h = checkpoint(lambda t: t.sin().tanh(), h, use_reentrant=False)",
    "h = h + torch.func.vmap(torch.sin)(h)",
    "h = h + torch.func.grad(lambda t: t.sin().sum())(h.detach())",
    "h = torch.cat(h.chunk(2, 1)[::-1], 1).max(h.sin())",
    "h = h.tanh() if h.mean() > 0 else h.sin()",
    "h = (h + torch.from_numpy(offsets)).sin()",
    "h = (h + table[torch.arange(len(h)) % 7]).sin()",
    "h = F.scaled_dot_product_attention(*[h.view(4, 2, -1, 16)] * 3).reshape(h.shape)",
]
SETUPS = [
    "pass",
    "model[1].up.weight = model[0].up.weight",
    "model[0].requires_grad_(False)",
    "model.append(model[1])",
    "model[1].register_forward_hook(lambda module, given, result: log.append(len(given)))",
    "model[2].register_forward_pre_hook(lambda module, given: (given[0] * settings.temperature,))",
    "model[1].up.register_forward_hook(lambda module, given, result: features.update(up=result))",
    "nn.utils.parametrizations.spectral_norm(model[1].down)",
    "model.double(); torch.set_default_dtype(torch.float64)",
]
FORWARDS = [
    "loss = model(rows).square().mean()",
    "loss = model(rows).square().mean() + model(rows * 2).mean()",
    "loss = functional_call(model, {n: p * 0.9 for n, p in model.named_parameters()}, rows).std()",
    "model.requires_grad_(False); loss = model(rows * outer).std(); model.requires_grad_(True)",
    "loss = model(rows).std(); settings.temperature += 1; loss = loss + model(rows).std()",
    "with torch.autocast('cpu', torch.bfloat16): loss = model(rows).float().square().mean()",
    "with torch.autograd.graph.save_on_cpu(): loss = model(rows).std()",
    "rows.requires_grad_(); loss = grad(model(rows).sum(), rows, create_graph=True)[0].std()",
]
BETWEEN = [
    "pass",
    "settings.temperature = 1 + step % 3; settings.scales['inner'] *= 0.9",
    "model.train(step % 2 == 0)",
    "offsets += 0.5; table.mul_(0.9)",
    "for block in model: block.up.bias.data.add_(0.1)",
    "for block in model: block.up.weight.data = block.up.weight.data * 0.5",
    "with torch.no_grad(): model[1].down.bias.zero_(); model(rows)",
    "torch.manual_seed(step)",
    "for each in features.values(): each.data.mul_(2)",
    "rows.data.neg_()",
    "model[0].up.weight, model[2].up.weight = model[2].up.weight, model[0].up.weight",
    "if since_answer() == 5: model[1].down.weight.detach().mul_(2)",
]
BACKWARDS = [
    "loss.backward()",
    "loss.backward(retain_graph=True); (loss * 2).backward()",
    "keep(grad(loss, [model[-1].down.weight], retain_graph=True, allow_unused=True))"
    "; loss.backward()",
    "late.append(loss); len(late) > 2 and late.pop(0).backward()",
]
SOURCE = """\
import argparse
import ctypes
import random

import numpy as np
import torch
import torch.nn.functional as F
from harness import keep, since_answer, steps
from torch import nn
from torch.autograd import grad
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

torch.set_default_dtype(torch.float32)
torch.manual_seed({seed})
random.seed({seed})
settings = argparse.Namespace(temperature=1.0, epoch=0, scales={{"inner": 1.0}})
log, late, features, offsets = [], [], {{}}, np.zeros(64, "float32")
noise, table = torch.Generator().manual_seed(1), torch.randn(7, 64)
outer = torch.ones(16, requires_grad=True)


def write_unseen(tensor):
    ctypes.memset(tensor.data_ptr(), 0, 64)


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value.sign() * 0.5

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0].abs() < 1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 64), nn.Linear(64, 16)
        self.drop, self.norm, self.calls = nn.Dropout(0.2), nn.BatchNorm1d(64), 0
        self.gain = nn.Parameter(torch.zeros(64))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, rows):
        h = self.up(rows).sin()
        {lines}
        return rows + self.down(h.tanh())


model = nn.Sequential(*(Block() for _ in range({depth})))
{setup}
for step in steps():
    settings.epoch = step // 3
    rows = torch.randn({batch}, 16)
    {forward}
    {between}
    try:
        {backward}
    except RuntimeError as error:
        keep(str(error)[:40])
    keep(loss)
    for each in model.parameters():
        if each.grad is not None:
            keep(each.grad.sum())
            each.data.sub_(0.01 * each.grad.clamp(-1, 1))
    model.zero_grad(set_to_none=step % 2 == 0)
    torch.optim.SGD([outer], 0.01).step()
"""


def generate(rng):
    forward = rng.choice(FORWARDS[:1] * 3 + FORWARDS)
    backward = rng.choice(BACKWARDS)
    # PyTorch itself refuses that transform under saving hooks.
    lines = [line for line in LINES if "func.grad" not in line or "save_on_cpu" not in forward]
    source = SOURCE.format(
        seed=rng.randrange(1000),
        lines="\n        ".join(rng.sample(lines, rng.randint(1, 4))),
        depth=rng.randint(3, 4),
        setup=rng.choice(SETUPS),
        batch=rng.choice(["128", "256", "128 + 32 * (step % 3)"]),
        forward=forward,
        between="\n    ".join(rng.sample(BETWEEN, 2)),
        backward=backward,
    )
    options = Options(budget=rng.choice([2**14, 2**16]), target=rng.choice([None] * 5 + ["Block"]))
    return Program(source, options, more_steps=6, steps_after_undo=rng.choice([0, 2]))
