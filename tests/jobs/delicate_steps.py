"""Seeded steps, each with a digest, of all that PyTorch's modes or extra frames would disturb."""

import hashlib
import itertools
import sys
import time
import warnings

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

CASE = sys.argv[1] if sys.argv[1:] else "training"
HOOKS_KEY = torch._C._dispatch_key_parse("DeferredInit")
warnings.simplefilter("ignore")
torch.set_num_threads(1)
torch.manual_seed(0)


class Tagged(torch.Tensor):
    pass


class Chain(nn.Module):
    """Each link takes four levels on Python 3.11, so one more would pass the recursion limit."""

    def forward(self, value, links=230):
        return self(value, links - 1) if links else value.sin()


@torch.library.custom_op("delicate::add_one_", mutates_args=["values"])
def add_one_(values: torch.Tensor) -> None:
    values.detach().add_(1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.Tanh())
        self.head, self.chain = nn.Linear(64, 2), Chain()
        self.embed, self.teacher = nn.Linear(4, 8), nn.GRU(8, 4)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.frozen = nn.TransformerEncoder(layer, 1).eval().requires_grad_(False)

    def forward(self, channel):
        hidden = self.net(torch.view_as_real(channel))
        offsets = hidden.detach().cos()
        add_one_(offsets)
        cleaned = channel + 0.1 * torch.view_as_complex(self.head(hidden * offsets))
        terms = [torch.linalg.pinv(cleaned).imag.mean(), torch.fft.hfft(cleaned).std()]
        terms.append(checkpoint(self.aligned, hidden[0], use_reentrant=False))
        terms.append(self.chain(hidden.mean()))
        with torch.autocast("cpu"), torch.inference_mode():
            taught = self.teacher(self.embed(channel.real[0]))[0]
        padding = torch.arange(4) >= torch.tensor([[2], [4]])
        encoded = self.frozen(torch.randn(2, 4, 8), src_key_padding_mask=padding)
        made = Tagged(taught.float()), Tagged([1.0, 2.0]), Tagged(np.ones(2)), Tagged(2, 3).zero_()
        assert all(type(each) is Tagged for each in made)
        fixed = sum(each.sum().item() for each in (*made, encoded.abs(), nn.Parameter(offsets)))
        weights = torch.rand(64)
        terms.append(nn.functional.l1_loss(hidden[0, 0, 0], weights, weight=weights))
        return sum(terms), fixed

    def aligned(self, frames):
        lengths = torch.full([4], 8), torch.full([4], 2)
        targets = torch.tensor([[1, 2]] * 4)
        return nn.functional.ctc_loss(frames.log_softmax(2), targets, *lengths)


def report(step, *values):
    digest = hashlib.sha1(repr(values).encode()).hexdigest()
    print("hooked", torch._C._dispatch_tls_is_dispatch_key_included(HOOKS_KEY))
    print("ready" if step == 1 else "", f"step {step} {digest}", sep="\n", flush=True)
    time.sleep(0.02)


model, compiled = Model(), None
optimizer = torch.optim.SGD(model.parameters(), 1e-3) if CASE != "inference" else None
for step in itertools.count():
    channel = torch.randn(64, 8, 4, dtype=torch.cfloat)
    if CASE == "inference":  # so that a step ends within a block that puts the thread's keys back
        with torch.inference_mode():
            report(step, model.net(torch.view_as_real(channel)).sum().item())
        continue
    loss, fixed = model(channel)
    if CASE == "compiling" and torch._C._dispatch_tls_is_dispatch_key_included(HOOKS_KEY):
        compiled = compiled or torch.compile(lambda each: each.sin() + 2, backend="aot_eager")
    if compiled:
        assert torch.equal(compiled(channel.real), channel.real.sin() + 2)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    report(step, loss.item(), fixed, model.head.weight.tolist())
