"""PyTorch episodes in which a careless remedy would change training.

`python torch_episodes.py [DEVICE [engine-thread] [pluggable]]`
"""

import itertools
import os
import random
import sys

import engine_thread
import torch
from episodes import serve
from torch import bmm, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

torch.set_num_threads(1)
DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
if "engine-thread" in sys.argv:
    engine_thread.install()


def pretend_pluggable_allocator():
    """As under RMM, the counters raise. Whatever asks a GPU for its memory in another way exits."""

    def counters(index):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")

    torch.optim.SGD([torch.ones(1)], 0.1).step()  # its imports need the truth
    torch.manual_seed = torch.default_generator.manual_seed
    torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 1
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_stream, torch.cuda.current_device = torch.cpu.current_stream, lambda: 0
    torch.cuda.get_per_process_memory_fraction = counters
    torch._C._cuda_memoryStats = counters
    for name in ("memory_allocated", "memory_reserved", "memory_stats", "mem_get_info"):
        setattr(torch.cuda, name, lambda *_: os._exit(70))


if "pluggable" in sys.argv:
    pretend_pluggable_allocator()


def digest(model, *extra):
    tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), *extra]
    return [float(tensor.detach().double().norm()) for tensor in tensors]


def training(build, *, autocast=False, accumulate=1, evaluate_between=False):
    def episode():
        torch.manual_seed(0)
        random.seed(0)
        model = build().to(DEVICE)  # a default device is a function mode, which chunk heeds
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        for _ in range(4):
            optimizer.zero_grad()
            for _ in range(accumulate):
                with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
                    rows = torch.randn(1024, 32, device=DEVICE)
                    loss = model.train()(rows).float().square().mean()
                model.train(not evaluate_between)
                loss.backward()
            optimizer.step()
        counts = [
            getattr(each, "calls", 0) + len(getattr(each, "log", ())) for each in model.modules()
        ]
        return [*digest(model, loss, torch.rand(1, device=DEVICE)), sum(counts), random.random()]

    return lambda: episode


def scaled(build, *, backward_dtype=None):
    """Half precision with a GradScaler, whose first steps overflow and are skipped."""

    def episode():
        torch.manual_seed(0)
        model = build().to(DEVICE)
        scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**28, backoff_factor=0.01)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.float16):
                loss = model(torch.randn(512, 32, device=DEVICE)).float().square().mean()
            with torch.autocast(DEVICE, backward_dtype, enabled=backward_dtype is not None):
                scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return [*digest(model, loss), scaler.get_scale()]

    return lambda: episode


def large_sum():
    """Each row's gradient fits into half precision. Autograd sums them in single precision."""

    def episode():
        form = nn.Parameter(torch.ones(32, 32, device=DEVICE))
        with torch.autocast(DEVICE, torch.float16):
            mixed = form.expand(1024, 32, 32).bmm(torch.ones(1024, 32, 1, device=DEVICE))
        (mixed.float().sum() * 1024).backward()
        return [float(form.grad.clamp(max=1e9).mean())]

    return episode


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        wide = [nn.Linear(32, 256), nn.BatchNorm1d(256), nn.GELU(), nn.Dropout(0.3)]
        self.layers = nn.Sequential(
            *wide, nn.utils.parametrizations.spectral_norm(nn.Linear(256, 32))
        )
        self.calls = 0

    def forward(self, hidden):
        self.calls += 1
        return hidden + self.layers(hidden) / self.calls


class Jittery(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.log = nn.Linear(32, 256), nn.Linear(256, 32), []

    def forward(self, hidden):
        self.log.append(1)
        return self.down(torch.sin(self.up(hidden) * random.random()))


def blocks():
    return nn.Sequential(*(Block() for _ in range(6)))


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant=False):
        super().__init__()
        self.first, self.inner, self.reentrant = nn.Linear(32, 32), inner, reentrant

    def forward(self, rows):
        return checkpoint(self.inner, self.first(rows), use_reentrant=self.reentrant)


class OnSideStream(nn.Linear):
    """It relies on the graph to keep its input alive, and so needs no `record_stream` for it."""

    def forward(self, rows):
        self.given = StorageWeakRef(rows.untyped_storage())
        streams = getattr(torch, DEVICE)
        main, side = streams.current_stream(), streams.Stream()
        side.wait_stream(main)
        with streams.stream(side):
            result = super().forward(rows)
        main.wait_stream(side)
        return result


def side_stream():
    def episode():
        torch.manual_seed(0)
        side = OnSideStream(256, 32)
        model = nn.Sequential(smooth_blocks(), smooth()[:-1], side, smooth_blocks()).to(DEVICE)
        for _ in range(4):
            loss = model(torch.randn(1024, 32, device=DEVICE)).square().mean()
            was_freed = side.given.expired()
            loss.backward()
        return [*digest(model, loss), int(was_freed)]

    return episode


def smooth(width=256):
    return nn.Sequential(nn.Linear(32, width), nn.GELU(), nn.Tanh(), nn.Linear(width, 32))


def smooth_blocks():
    return nn.Sequential(*(smooth() for _ in range(4)))


def partly_checkpointed():
    parts = Checkpointed(smooth()), smooth_blocks(), Checkpointed(smooth(), reentrant=True)
    return nn.Sequential(*parts)


def flat():
    sizes = itertools.pairwise([32, *[256] * 8])
    return nn.Sequential(*(m for a, b in sizes for m in (nn.Linear(a, b), nn.ReLU(inplace=True))))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.view_as(value)

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Bilinear(nn.Module):
    def __init__(self, multiply):
        super().__init__()
        self.form, self.multiply = nn.Parameter(torch.randn(32, 32) / 6), multiply

    def forward(self, rows):
        return self.multiply(self.form, rows) + rows.unsqueeze(2) @ self.form[:1].expand(
            1024, 1, 32
        )


def product(multiply, **options):
    return training(lambda: Bilinear(multiply), **options)


def broadcast(form, rows):
    return (form.view(4, 16, 16) @ rows.repeat(1, 2).view(1024, 4, 16, 1))[:, :2].flatten(1, 2)


def checkpointed_broadcast(form, rows):
    return checkpoint(broadcast, form, rows, use_reentrant=False) + broadcast(form, rows)


def outer_broadcast(form, rows):
    """Its type shows in the result."""
    outer = form.view(4, 256, 1) @ rows[:, :8].reshape(1024, 4, 1, 2)
    return outer[:, 0, :32, :1] * outer.element_size()


serve(
    {
        "dropout_and_batch_norm": training(blocks),
        "mixed_precision": training(blocks, autocast=True),
        "grad_scaler": scaled(smooth_blocks),
        "backward_under_autocast": scaled(smooth_blocks, backward_dtype=torch.bfloat16),
        "partly_checkpointed": training(partly_checkpointed),
        "side_stream": side_stream,
        "gradient_accumulation": training(blocks, accumulate=3),
        "mode_switched_before_backward": training(blocks, evaluate_between=True),
        "flat_layers_in_place": training(flat),
        "python_side_effects": training(lambda: nn.Sequential(*(Jittery() for _ in range(8)))),
        "bmm": product(lambda w, x: torch.bmm(w.t().expand(1024, 32, 32), x.unsqueeze(2))),
        "bmm_mixed_precision": product(
            lambda w, x: (w * 2).expand(1024, 32, 32).bmm(x.unsqueeze(2)), autocast=True
        ),
        "bound_earlier": product(lambda w, x: bmm(w.expand(1024, 32, 32), x.unsqueeze(2))),
        "broadcast": product(broadcast),
        "broadcast_mixed_precision": product(broadcast, autocast=True),
        "outer_mixed_precision": product(
            lambda w, x: outer_broadcast(w, x) + broadcast(w, x), autocast=True
        ),
        "checkpointed_broadcast": product(checkpointed_broadcast),
        "large_sum": large_sum,
        "einsum": product(
            lambda w, x: torch.einsum("bij,bj->bi", w.expand(1024, 32, 32), x)[..., None]
        ),
        "reversed_gradient": product(
            lambda w, x: torch.bmm(Reverse.apply(w).expand(1024, 32, 32), x.unsqueeze(2))
        ),
    }
)
