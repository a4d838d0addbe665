"""PyTorch products with an expanded operand, whose own gradient the program may also want."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK, ACTED = (
    "chunk",
    ["torch", "torch._dynamo"],
    8,
    "without building the expanded tensor",
)
# `wide` is (batch, 16, 16), and `rows` is (batch, 16, 2).
EXPANSIONS = [
    "weight.expand(len(rows), 16, 16)",
    "weight.t().expand(len(rows), -1, -1)",
    "(weight * scale).unsqueeze(0).expand(len(rows), 16, 16).transpose(1, 2)",
    "heads[:, None].expand(4, len(rows) // 4, 16, 16).reshape(-1, 16, 16)",
    "heads.expand(len(rows) // 4, 4, 16, 16).flatten(0, 1)",
    "weight[:1].expand(len(rows), 16, 16)",
    "Reverse.apply(weight.expand(len(rows), 16, 16))",
    "weight.float().expand(len(rows), 16, 16).double()",
    "frozen.expand(len(rows), 16, 16)",
]
PRODUCTS = [
    "bmm(wide, rows)",
    "torch.matmul(wide, rows)",
    "rows.transpose(1, 2) @ wide",
    "wide.bmm(rows) + wide.bmm(rows.sin())",
    "torch.einsum('bij,bjk->bik', wide, rows)",
    "torch.einsum('bji,bjk->kbi', wide, rows)",
    "product(wide, rows).mul_(2)",
    "heads @ rows.view(-1, 4, 16, 2)",
    "torch.matmul(rows.view(-1, 4, 16, 2).mT, heads[None])",
    "checkpoint(bmm, wide, rows, use_reentrant=False)",
]
WATCHES = [
    "wide.retain_grad()",
    "wide.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))",
    "wide.register_hook(lambda gradient: keep(gradient.detach().numpy()[3], gradient.norm()))",
    "wide.register_hook(lambda gradient: keep(gradient[0].mul_(3)))",
]
BACKWARDS = [
    "loss.backward()",
    "loss.backward(retain_graph=True); loss.backward()",
    "keep(grad(loss, [wide if wide.requires_grad else mix], retain_graph=True, allow_unused=True))"
    "; loss.backward()",
    "found = grad(loss, [weight, heads, mix], create_graph=True, allow_unused=True)"
    "; sum(each.square().sum() for each in found if each is not None).backward()",
]
SOURCE = """\
import torch
from harness import keep, steps
from torch import bmm, nn
from torch.autograd import grad
from torch.utils.checkpoint import checkpoint

torch.manual_seed({seed})
weight, heads, mix = (
    nn.Parameter(torch.randn(*shape).double() / 4) for shape in [(16, 16), (4, 16, 16), (2, 2)]
)
frozen, scale, product = weight.detach().clone(), 1.0, torch.matmul
optimizer = torch.optim.SGD([weight, heads, mix], 0.01)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.view_as(value)

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Scorer(nn.Module):
    def forward(self, rows):
        wide = {expansion}
        result = {product}
        if wide.requires_grad:
            {watch}
        return wide, result.tanh().square().mean()


scorer = Scorer()
for step in steps():
    scale *= 0.99
    wide, loss = {call}(torch.randn(64, 16, 2).double() @ mix)
    optimizer.zero_grad()
    {backward}
    keep(loss, wide.grad if wide.retains_grad else None, product is torch.matmul, bmm is torch.bmm)
    optimizer.step()
del wide
"""


def generate(rng):
    source = SOURCE.format(
        seed=rng.randrange(1000),
        expansion=rng.choice(EXPANSIONS),
        product=rng.choice(PRODUCTS),
        watch=rng.choice(["pass"] * 4 + WATCHES),
        call=rng.choice(["scorer", "scorer.forward"]),
        backward=rng.choice(BACKWARDS[:1] * 2 + BACKWARDS),
    )
    # One of the expansions goes through single precision.
    rounding = 1e-5 if ".float()" in source else 1e-10
    return Program(source, Options(budget=2**15), rounding, more_steps=5)
