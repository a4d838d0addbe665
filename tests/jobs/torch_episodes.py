"""PyTorch episodes in which a careless remedy would change training."""

import itertools
import random
import sys

import torch
from episodes import serve
from torch import bmm, nn

torch.set_num_threads(1)
DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
torch.set_default_device(DEVICE)


def digest(model, *extra):
    tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), *extra]
    return [float(tensor.detach().double().norm()) for tensor in tensors]


def training(build, *, autocast=False, accumulate=1, evaluate_between=False):
    def episode():
        torch.manual_seed(0)
        random.seed(0)
        model = build()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        for _ in range(4):
            optimizer.zero_grad()
            for _ in range(accumulate):
                with torch.autocast(DEVICE, torch.bfloat16, enabled=autocast):
                    loss = model.train()(torch.randn(1024, 32)).float().square().mean()
                model.train(not evaluate_between)
                loss.backward()
            optimizer.step()
        counts = [
            getattr(each, "calls", 0) + len(getattr(each, "log", ())) for each in model.modules()
        ]
        return [*digest(model, loss, torch.rand(1)), sum(counts), random.random()]

    return lambda: episode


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


serve(
    {
        "dropout_and_batch_norm": training(blocks),
        "mixed_precision": training(blocks, autocast=True),
        "gradient_accumulation": training(blocks, accumulate=3),
        "mode_switched_before_backward": training(blocks, evaluate_between=True),
        "flat_layers_in_place": training(flat),
        "python_side_effects": training(lambda: nn.Sequential(*(Jittery() for _ in range(8)))),
        "bmm": product(lambda w, x: torch.bmm(w.t().expand(1024, 32, 32), x.unsqueeze(2))),
        "bmm_mixed_precision": product(
            lambda w, x: (w * 2).expand(1024, 32, 32).bmm(x.unsqueeze(2)), autocast=True
        ),
        "bound_earlier": product(lambda w, x: bmm(w.expand(1024, 32, 32), x.unsqueeze(2))),
        "broadcast": product(
            lambda w, x: (w.view(4, 16, 16) @ x.repeat(1, 2).view(1024, 4, 16, 1))[:, :2].flatten(
                1, 2
            )
        ),
        "einsum": product(
            lambda w, x: torch.einsum("bij,bj->bi", w.expand(1024, 32, 32), x)[..., None]
        ),
        "reversed_gradient": product(
            lambda w, x: torch.bmm(Reverse.apply(w).expand(1024, 32, 32), x.unsqueeze(2))
        ),
    }
)
