"""PyTorch products with an expanded operand.

Their backward pass makes one gradient of the operand for each row of the batch, and then sums
them. Multiplying by the operand itself folds the batch into one product, whose gradient is the
sum already. That needs less memory than any chunk size would, and less time.
"""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from ..frames import imported, user_site

if TYPE_CHECKING:
    from .chunk import Chunk

_PLAIN_VIEW = re.compile(
    r"(Expand|T|Transpose|Permute|View|ReshapeAlias|Unsqueeze|Squeeze|Slice|Select|Alias)Backward\d"
)
_EQUATION = re.compile(r"[a-zA-Z]+(,[a-zA-Z]+)+->[a-zA-Z]*")


def _without_expansion(tensor: Any, dims: list[int]) -> Any:
    """The same values with those dimensions of size 1, taken anew from the tensor's base.

    A slice of the expanded tensor would not do: its backward pass makes the full gradient too.
    """
    base = tensor._base
    if base is None or not base.requires_grad or tensor._backward_hooks or tensor.retains_grad:
        return None
    node = tensor.grad_fn
    while node is not base.grad_fn and getattr(node, "variable", None) is not base:
        # Anything else on the way, such as a gradient reversal, would be skipped.
        if node is None or not _PLAIN_VIEW.fullmatch(node.name()):
            return None
        node = node.next_functions[0][0]
    if not base.is_contiguous() or base.dtype != tensor.dtype:
        return None
    sizes = [1 if dim in dims else size for dim, size in enumerate(tensor.shape)]
    return base.as_strided(sizes, tensor.stride(), tensor.storage_offset())


class Products:
    def __init__(self, remedy: Chunk, torch: Any) -> None:
        self._remedy, self._torch = remedy, torch
        self._einsum = torch.einsum

    def install(self) -> None:
        torch, patches = self._torch, self._remedy.patches
        for name in ("bmm", "matmul"):
            patches.add(torch, name, self._layer_for(self._product, name))
            # TorchScript knows its built-in functions by identity.
            imported("torch.jit._builtins")._register_builtin(getattr(torch, name), f"aten::{name}")
        for name in ("bmm", "matmul", "__matmul__"):
            patches.add(torch.Tensor, name, self._layer_for(self._product, name))
        patches.add(torch, "einsum", self._layer_for(self._contraction, "einsum"))
        imported("torch.jit._builtins")._register_builtin(torch.einsum, "aten::einsum")

    def _layer_for(self, rewrite: Any, name: str) -> Any:
        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = None if kwargs else self._remedy.guarded(rewrite, name, args)
            return proceed(*args, **kwargs) if result is None else result

        return layer

    def _are_plain(self, operands: Any) -> bool:
        torch = self._torch
        return torch.is_grad_enabled() and all(
            type(each) in (torch.Tensor, torch.nn.Parameter)
            and each.layout is torch.strided
            and not each.is_nested
            for each in operands
        )

    def _is_over_budget(self, operand: Any, elements: int, name: str) -> bool:
        size = elements * operand.element_size()
        if not operand.requires_grad or size <= self._remedy.budget(operand.is_cuda):
            return False
        site = user_site()
        return self._remedy.is_wanted(name, site[2] if site else "")

    def _product(self, name: str, operands: Any) -> Any:
        if len(operands) != 2 or not self._are_plain(operands):
            return None
        left, right = operands
        if left.dim() < 3 or left.dim() != right.dim() or left.shape[-1] != right.shape[-2]:
            return None
        sizes = list(zip(left.shape[:-2], right.shape[:-2]))
        if name == "bmm" and (left.dim() != 3 or sizes[0][0] != sizes[0][1]):
            return None
        if any(a != b and 1 not in (a, b) for a, b in sizes) or not self._agree(left, right):
            return None
        batch = math.prod(max(pair) for pair in sizes)
        for index, (operand, other) in enumerate((operands, operands[::-1])):
            shared = [
                dim
                for dim in range(len(sizes))
                if other.shape[dim] > 1 and (operand.shape[dim] == 1 or operand.stride(dim) == 0)
            ]
            if shared and self._is_over_budget(
                operand, batch * math.prod(operand.shape[-2:]), name
            ):
                expanded = [dim for dim in shared if operand.shape[dim] > 1]
                small = _without_expansion(operand, expanded) if expanded else operand
                if small is not None:
                    pair = (other, small) if index else (small, other)
                    return self._folded("...ij,...jk->...ik", pair)
        return None

    def _agree(self, left: Any, right: Any) -> bool:
        """A call that would raise must raise from the job's own path."""
        torch = self._torch
        try:
            casts = torch.is_autocast_enabled(left.device.type)
        except TypeError:  # before PyTorch 2.4
            casts = torch.is_autocast_enabled() if left.is_cuda else torch.is_autocast_cpu_enabled()
        return bool(left.device == right.device and (casts or left.dtype == right.dtype))

    def _contraction(self, name: str, args: Any) -> Any:
        if len(args) < 3 or type(args[0]) is not str or not self._are_plain(args[1:]):
            return None
        equation, operands = args[0].replace(" ", ""), list(args[1:])
        terms = equation.partition("->")[0].split(",")
        if not _EQUATION.fullmatch(equation) or [*map(len, terms)] != [o.dim() for o in operands]:
            return None
        for index, (term, operand) in enumerate(zip(terms, operands)):
            elsewhere = {
                (label, size)
                for other in range(len(terms))
                if other != index
                for label, size in zip(terms[other], operands[other].shape)
            }
            dims = [
                dim
                for dim, size in enumerate(operand.shape)
                if size > 1 and operand.stride(dim) == 0 and (term[dim], size) in elsewhere
            ]
            if (
                dims
                and len(set(term)) == len(term)
                and self._is_over_budget(operand, operand.numel(), name)
            ):
                operands[index] = _without_expansion(operand, dims)
                return None if operands[index] is None else self._folded(equation, operands)
        return None

    def _folded(self, equation: str, operands: Any) -> Any:
        self._remedy.say("chunk multiplies by an expanded operand without its expansion.")
        result = self._einsum(equation, *operands)
        # A fresh tensor, as the job's own call gives, which it may view or change in place.
        return result.clone(memory_format=self._torch.contiguous_format)
