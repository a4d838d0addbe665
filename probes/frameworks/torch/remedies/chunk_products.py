"""Save memory in the backward pass of PyTorch products that have an expanded operand.

Their backward pass makes one gradient of the operand for each row of the batch, and then sums
them. Here that product is put off until its use is known. The sum takes one smaller product, which
needs less memory than chunks of any size. Any other use, such as a hook's, gets the whole of it.
"""

from __future__ import annotations

import math
import re
import string
import sys
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from typing import Any

from ....core.frames import imported, is_probe_file, outward
from ....core.unpatched import get_ident
from ....remedies.chunk import Chunk
from .. import dynamo
from ..internals import is_transformed, nodes_behind
from ..operator_hooks import OperatorHook
from .saved_tensors import bypassing_modes, is_plain

torch = imported("torch")
aten, _pytree = torch.ops.aten, imported("torch.utils._pytree")
MAX_NODES = 50_000
# A search of the graph that finds nothing is repeated for a few passes in many.
SEARCHES, PASSES_BETWEEN = 8, 200
_REARRANGING = re.compile(
    r"(T|Transpose|Permute|View|UnsafeView|ReshapeAlias|Unsqueeze|Squeeze|Clone|ToCopy)Backward\d"
)
_VIEWS = {aten.view, aten._unsafe_view, aten._reshape_alias, aten.permute, aten.transpose}
_VIEWS |= {aten.squeeze, aten.unsqueeze, aten.t}


class _Product:
    def __init__(self, left: Any, right: Any, dtype: Any) -> None:
        self.left, self.right, self.dtype = left, right, dtype
        self.whole: Any = None


class _Deferred(torch.Tensor):  # type: ignore[misc,name-defined]
    """A batched product that has not been computed. `form` is a view of it, with no data."""

    @staticmethod
    def __new__(cls: Any, product: _Product, form: Any) -> Any:
        options = {"strides": form.stride(), "dtype": product.dtype, "device": product.left.device}
        self = torch.Tensor._make_wrapper_subclass(cls, form.shape, **options)
        self.product, self.form = product, form
        return self

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*_computed(args), **_computed(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, kind, self = kwargs or {}, operator.overloadpacket, args[0]
        if type(self) is _Deferred and self.product.whole is None:
            product = self.product
            if kind in _VIEWS and operator is not aten.view.dtype:
                return _Deferred(product, operator(self.form, *args[1:], **kwargs))
            if kind is aten._to_copy and kwargs.get("device") in (None, product.left.device):
                dtype = kwargs.get("dtype") or product.dtype
                return _Deferred(_Product(product.left, product.right, dtype), self.form)
            if operator is aten.sum.dim_IntList and args[1] and not kwargs:
                summed = _folded(product, self.form, *args[1:])
                if summed is not None:
                    return summed
        return operator(*_computed(args), **_computed(kwargs))


def _computed(values: Any) -> Any:
    def compute(value: Any) -> Any:
        if type(value) is not _Deferred:
            return value
        product = value.product
        with bypassing_modes():
            if product.whole is None:  # kept, since a hook may change it in place
                product.whole = torch.bmm(product.left, product.right).to(product.dtype)
            return product.whole.as_strided(value.form.shape, value.form.stride())

    return _pytree.tree_map(compute, values)


def _folded(product: _Product, form: Any, dims: list[int], keepdim: bool = False) -> Any:
    """Sum a deferred product over batch dimensions without building it. None for other `dims`."""
    left, right, dims = product.left, product.right, [dim % form.dim() for dim in dims]
    block, strides = left.shape[1] * right.shape[2], list(form.stride())
    real = [dim for dim in range(form.dim()) if form.shape[dim] > 1]
    batch = sorted((dim for dim in real if strides[dim] >= block), key=lambda dim: -strides[dim])
    sizes = [form.shape[dim] for dim in batch]
    if math.prod(sizes) != len(left) or any(dim in dims for dim in real if dim not in batch):
        return None
    kept, letters = [dim for dim in batch if dim not in dims], string.ascii_uppercase
    before, after = ("".join(letters[dim] for dim in each) for each in (batch, kept))
    # Under autocast the sum comes after the cast back, so it may be beyond half precision's range.
    dtype = torch.promote_types(left.dtype, product.dtype)
    with bypassing_modes():
        operands = (each.to(dtype).reshape(*sizes, *each.shape[1:]) for each in (left, right))
        result = torch.einsum(f"{before}ij,{before}jk->{after}ik", *operands)
        result = result.to(product.dtype).contiguous()
        for position, dim in enumerate(kept):
            strides[dim] = result.stride(position)
        shape = [1 if dim in dims else size for dim, size in enumerate(form.shape)]
        result = result.as_strided(shape, strides)
        return result if keepdim else result.squeeze(dims)


def _expansion_behind(node: Any) -> tuple[Any, bool]:
    """Return the `expand` node that made an operand, or None, and whether it was then copied."""
    is_copied = False
    while node is not None:
        name = node.name()
        if name == "ExpandBackward0":
            known = getattr(node, "_input_metadata", None)
            if not known or math.prod(known[0].shape) > math.prod(node._saved_self_sym_sizes):
                return node, is_copied
        elif not _REARRANGING.fullmatch(name):
            break
        is_copied = is_copied or name == "CloneBackward0"
        node = node.next_functions[0][0]
    return None, False


def expanded_operands(node: Any, budget: int) -> Iterator[tuple[int, bool]]:
    """Yield the position of each large expanded operand of a product, and whether it was copied."""
    for position, (earlier, _) in enumerate(node.next_functions):
        if node.name() == "BmmBackward0":
            expansion, is_copied = _expansion_behind(earlier)
            known = getattr(expansion, "_input_metadata", None)
            size = math.prod(known[0].shape) * known[0].dtype.itemsize if known else math.inf
            if expansion is not None and size > budget:
                yield position, is_copied


def _depth_of_others() -> int:
    """Count the frames on this thread's stack that are not the probe's."""
    return sum(not is_probe_file(frame.f_code.co_filename) for frame in outward(sys._getframe()))


class _Deferring(OperatorHook):
    """A hook that puts off large `bmm` calls while the backward node of one product runs."""

    def __init__(self, remedy: Chunk, positions: list[int]) -> None:
        self._remedy, self._positions = remedy, positions
        self._thread = self._depth = 0

    def before_node(self, _: Any) -> None:
        self._thread, self._depth = get_ident(), _depth_of_others()
        self.__enter__()

    def after_node(self, gradients: Any, _: Any) -> Any:
        self.__exit__()
        return tuple(g if n in self._positions else _computed(g) for n, g in enumerate(gradients))

    def serves_this_thread(self) -> bool:
        return get_ident() == self._thread

    def replace(self, operator: Any, args: Any) -> Any:
        # With gradients on, this is a second derivative. From deeper, it is a checkpoint's.
        if operator is not aten.bmm.default or torch.is_grad_enabled():
            return None
        is_nodes_own = _depth_of_others() == self._depth
        return self._remedy.guarded(self._defer, *args) if is_nodes_own else None

    def _defer(self, left: Any, right: Any) -> Any:
        if not (is_plain(left) and is_plain(right)) or not left.is_floating_point():
            return None
        shape = len(left), left.shape[1], right.shape[2]
        is_large = math.prod(shape) * left.element_size() > self._remedy.budget(left.is_cuda)
        if not is_large or math.prod(shape) < left.numel() + right.numel():
            return None
        self._remedy.announce(
            "chunk sums an expanded operand's gradient without building the expanded tensor."
        )
        product = _Product(left.clone(), right.clone(), left.dtype)
        return _Deferred(product, torch.empty(shape, device="meta"))


class Products:
    def __init__(self, remedy: Chunk) -> None:
        self._remedy, self._fruitless = remedy, 0
        self.is_target_a_module = False

    def may_fold(self) -> bool:
        """Return whether products may be rewritten to avoid building an expanded operand.

        A backward pass cannot tell which function made a product, so any target is accepted unless
        it is a module.
        """
        return not (is_transformed() or self.is_target_a_module or dynamo.has_compiled())

    def backward(self, proceed: Any, outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        removals: list[Callable[[], None]] = []
        self._remedy.guarded(self._hook_products, outputs, removals)
        try:
            result = proceed(outputs, *args, **kwargs)
        finally:
            for remove in removals:
                remove()
        return _computed(result) if removals else result

    def _hook_products(self, outputs: Any, removals: list[Callable[[], None]]) -> None:
        self._fruitless += 1
        if self._fruitless % PASSES_BETWEEN > SEARCHES or not self.may_fold():
            return
        with bypassing_modes():
            heads = [getattr(each, "grad_fn", None) for each in _pytree.tree_flatten(outputs)[0]]
        budget = self._remedy.budget(False)
        for node in islice(nodes_behind(heads), MAX_NODES):
            found = [position for position, _ in expanded_operands(node, budget)]
            if found:
                hook, self._fruitless = _Deferring(self._remedy, found), 0
                removals.append(node.register_prehook(hook.before_node).remove)
                removals.append(node.register_hook(hook.after_node).remove)
                removals.append(hook.__exit__)  # in case the node raises


def _has_saved_tensor_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("only asking"):
            return False
    except RuntimeError:
        return True


class Broadcasts(OperatorHook):
    """Spares the copy that `matmul` makes of an operand that it broadcasts in several dimensions.

    That expansion is `matmul`'s own, so the job has no name for it.
    """

    def __init__(self, remedy: Chunk) -> None:
        self._remedy, self._thread = remedy, get_ident()

    def serves_this_thread(self) -> bool:
        return get_ident() == self._thread and self._remedy.active

    def replace(self, operator: Any, args: Any) -> Any:
        return self._remedy.guarded(self._fold, *args) if operator is aten.matmul.default else None

    def _fold(self, left: Any, right: Any) -> Any:
        if not (is_plain(left) and is_plain(right)) or min(left.dim(), right.dim()) < 3:
            return None
        # A mode of the job's must see the call that was written.
        if is_transformed() or not torch.is_grad_enabled():
            return None
        pairs = list(zip_longest(left.shape[-3::-1], right.shape[-3::-1], fillvalue=1))
        is_valid = all(a == b or 1 in (a, b) for a, b in pairs) and left.device == right.device
        if not is_valid or left.shape[-1] != right.shape[-2] or left.dtype != right.dtype:
            return None
        batch = math.prod(max(pair) for pair in pairs)
        copies = (
            batch * math.prod(each.shape[-2:]) * each.element_size()
            for each in (left, right)
            if math.prod(each.shape[:-2]) < batch
        )
        if max(copies, default=0) <= self._remedy.budget(left.is_cuda):
            return None
        # With nothing to sum, einsum multiplies elements, which autocast may leave uncast. And a
        # checkpoint repeats the job's own call, which must save what this one does.
        if left.shape[-1] == 1 or _has_saved_tensor_hooks():
            return None
        self._remedy.announce(
            "chunk multiplies by a broadcast operand without building the expanded tensor."
        )
        result = torch.einsum("...ij,...jk->...ik", left, right)
        # A fresh tensor, as the job's own call gives, which it may view or change in place.
        return result.clone(memory_format=torch.contiguous_format)
