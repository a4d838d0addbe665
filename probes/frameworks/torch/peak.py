"""Follow a PyTorch step: operators through a dispatch mode, and the backward pass through hooks.

Under a mode, some gradients are computed by other formulas, which round differently.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from ...core.context import Context
from ...core.frames import imported, user_site
from ...core.unpatched import get_ident
from ...traces.ledger import Block
from ...traces.peak import StepFollower
from . import dynamo
from .cuda import cuda_stats
from .internals import backward_entry, is_within_backward, nodes_behind
from .modes import WatchingMode, modes_in_force, replay_watchers

torch = imported("torch")
OTHER_THREADS = "Models also ran in other threads, as under DataParallel. Those calls are left out."


def _tensors(value: Any, depth: int = 0) -> Iterator[Any]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield vars(value).get("_local_tensor", value) if kind.__name__ == "DTensor" else value
    elif depth < 3 and issubclass(kind, (list, tuple, dict)):
        for each in dict.values(value) if issubclass(kind, dict) else value:
            yield from _tensors(each, depth + 1)


class _Operators(WatchingMode):
    def __init__(self, follower: TorchFollower) -> None:
        super().__init__()
        self._follower = follower

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if self._follower.active:
            self._follower.quietly(self._follower.on_operator, (args, kwargs), result)
        return result


class TorchFollower(StepFollower):
    classes = "torch.Module", "torch.Optimizer", "torch.Tensor"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._mode: _Operators | None = None
        self._names: dict[int, str] = {}  # of each module, and of each parameter's module
        self._views_of_data: set[int] = set()  # by the block's id
        self._capacities: dict[str, int] = {}
        self._rest: dict[str, Block] = {}  # by GPU

    def quietly(self, action: Any, *args: Any) -> Any:
        """A subclass or a mode of the job's would otherwise see our reads."""
        with torch._C.DisableTorchFunction():
            return self.guarded(action, *args)

    def _block(self, tensor: Any) -> Block | None:
        is_dense = tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_nested)
        if not (is_dense and torch._C._has_storage(tensor)):
            self.unseen += [] if tensor.is_meta else ["Sparse and nested tensors are left out."]
            return None
        storage = tensor.untyped_storage()
        block = self.ledger.live.get(storage._cdata)
        if block is None:
            block = Block(storage.nbytes(), str(tensor.device), tuple(tensor.shape))
            return self.ledger.add(storage._cdata, storage, block)
        block.size = max(block.size, storage.nbytes())  # `out=` resizes it
        return block

    def _assign(self, value: Any, role: str, module: str, what: str = "") -> None:
        for block in filter(None, map(self._block, _tensors(value))):
            block.assign(role, module, what)

    def count_holdings(self) -> None:
        self.quietly(self._count_holdings)
        for device in {block.device for block in self.ledger.blocks if "cuda" in block.device}:
            self._count_rest_of_gpu(device)

    def _count_rest_of_gpu(self, device: str) -> None:
        """What no variable leads to, such as cuBLAS's workspace and DDP's buckets."""
        if stats := cuda_stats(int(device.rpartition(":")[2])):
            known = sum(block.size for block in self.ledger.blocks if block.device == device)
            self._rest[device] = rest = Block(0, device)
            rest.size = max(stats["allocated_bytes"]["all"]["current"] - known, 0)
            rest.what = "held by native code"
            self.ledger.blocks.append(rest)
            reserved = stats["reserved_bytes"]["all"]["current"]
            self._capacities[device] = torch.cuda.mem_get_info(device)[0] + reserved

    def _count_holdings(self) -> None:
        models = [(spot.tally.path, model) for spot, model in self.located.objects("torch.Module")]
        inner = {id(part) for _, model in models for part in list(model.modules())[1:]}
        tops = [(name, model) for name, model in models if id(model) not in inner]
        has_several = sum(any(True for _ in model.parameters()) for _, model in tops) > 1
        for name, model in tops:
            self._adopt(model, name, name if has_several else "")
        for _, optimizer in self.located.objects("torch.Optimizer"):
            for group in vars(optimizer).get("param_groups", ()):
                for parameter in group["params"]:
                    self._adopt_parameter(parameter, "")
            for parameter, state in list(vars(optimizer).get("state", {}).items()):
                self._assign(state, "optimizer", self._names.get(id(parameter), ""))
        for spot, tensor in self.located.objects("torch.Tensor"):
            if block := self._block(next(_tensors(tensor))):
                self.enter_held(spot, block)

    def _adopt(self, model: Any, name: str, prefix: str) -> None:
        for path, module in model.named_modules(prefix=prefix):
            own = self._names.setdefault(id(module), path or name)
            for parameter in module.parameters(recurse=False):
                self._adopt_parameter(parameter, own)
            self._assign(list(module.buffers(recurse=False)), "other", own, "buffers")

    def _adopt_parameter(self, parameter: Any, module: str) -> None:
        module = self._names.setdefault(id(parameter), module)
        self._assign(parameter, "parameters", module)
        self._assign(parameter.grad if parameter.is_leaf else None, "gradients", module)
        self.ledger.fixed_shapes |= {tuple(parameter.shape), tuple(parameter.shape)[::-1]}

    def refusal(self) -> str | None:
        if torch._C._len_torch_dispatch_stack():
            return "The job's steps run under a dispatch mode of its own."
        if is_within_backward():  # autograd would take our mode off again, after this node
            return "The job updates its weights within its backward pass."
        return None

    def begin(self) -> None:
        self._thread, self._process = get_ident(), os.getpid()
        self.patches.add(*backward_entry(), self._backward)
        if dynamo.has_compiled():
            self.is_partial = True
            self.unseen.append(
                "The job uses torch.compile. Only what is saved for the backward pass and what "
                "that pass returns can be seen, with no module, and no temporary of compiled code "
                "or of the optimizer. The real peak is higher."
            )
            return
        self.patches.add(torch.nn.Module, "__call__", self._within_module)
        self.patches.add(os, "fork", self._without_mode)
        self._mode = _Operators(self)
        self._mode.__enter__()
        replay_watchers.append(self._on_replay)

    def end(self) -> None:
        replay_watchers.clear()
        self._leave_mode()
        self._mode = None

    def _leave_mode(self) -> bool:
        """Returns whether it was on. The job may have put modes of its own above it."""
        mode = self._mode
        if not any(each is mode for each in modes_in_force()):
            return False
        above = []
        while (top := torch._C._pop_torch_dispatch_stack(None)) is not mode:
            above.append(top)
        for each in reversed(above):
            torch._C._push_on_torch_dispatch_stack(each)
        return True

    def _without_mode(self, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Under a mode of the job's, ours could not return to its place.
        was_on = torch._C._len_torch_dispatch_stack() == 1 and self._leave_mode()
        try:
            return proceed(*args, **kwargs)
        finally:
            if was_on and self._mode and self.active and os.getpid() == self._process:
                self._mode.__enter__()

    def _is_followed(self) -> bool:
        """Whether this is the stepping thread, or autograd's own at work for it."""
        if get_ident() == self._thread or (self.in_backward and is_within_backward()):
            return self.active
        if self.active and OTHER_THREADS not in self.unseen:
            self.unseen.append(OTHER_THREADS)
        return False

    def _within_module(self, proceed: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_followed():
            return proceed(module, *args, **kwargs)
        self.quietly(self._on_module, module, (args, kwargs))
        # A checkpoint runs its part of the forward pass again.
        again = self._mode if self.in_backward and not self.modules else None
        running = self.modules  # another GPU's thread may put a new list in its place
        running.append(self._names.get(id(module), ""))
        try:
            if again is None:
                return proceed(module, *args, **kwargs)
            with again:
                return proceed(module, *args, **kwargs)
        finally:
            running.pop()

    def _on_module(self, module: Any, inputs: Any) -> None:
        if id(module) not in self._names:
            name = type(module).__name__
            name = f"{self.modules[-1]}.{name}" if self.modules else name
            self._adopt(module, name, name)
        for tensor in () if self.modules else _tensors(inputs):
            block = self._block(tensor)
            if block and tensor.dim() and block.role != "parameters":
                self.ledger.batch = self.ledger.batch or tensor.shape[0]
                self.ledger.data_shapes.add(tuple(tensor.shape))
                # The batch may be a view of the whole dataset.
                block.is_data |= block.size <= 2 * tensor.numel() * tensor.element_size()
                self._views_of_data.add(id(block))

    def on_operator(self, inputs: Any, result: Any) -> None:
        given = list(_tensors(inputs))
        for old in self._new_blocks(given):  # from before the step, and so far without a name
            if rest := self._rest.get(old.device):
                rest.size = max(rest.size - old.size, 0)
        blocks = list(filter(None, map(self._block, given)))
        is_data = any(block.is_data or id(block) in self._views_of_data for block in blocks)
        made = list(_tensors(result))
        if is_data:
            self.ledger.data_shapes.update(
                tuple(tensor.shape) for tensor in made if not tensor.is_nested
            )
        is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given)
        self.enter_made(self._new_blocks(made), is_data, is_recorded)

    def _on_replay(self, inputs: Any, result: Any) -> None:
        if self.active and self.in_backward:
            self.unseen.append("chunk's own working space is left out, so the peak may be higher.")
            running = self.modules
            running.append("(recomputed)")
            self.quietly(self.on_operator, inputs, result)
            running.pop()

    def _new_blocks(self, tensors: list[Any]) -> list[Block]:
        count = len(self.ledger.blocks)
        for tensor in tensors:
            self._block(tensor)
        return self.ledger.blocks[count:]

    def _backward(self, proceed: Any, outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_followed():
            return proceed(outputs, *args, **kwargs)
        handles: list[Any] = []
        due: list[Any] = []  # parameters whose gradient is about to be stored
        outer = self.in_backward, self.backward_site, self.modules
        self.quietly(self._hook_nodes, outputs, handles, due)
        self.in_backward, self.backward_site, self.modules = True, user_site() or outer[1], []
        try:
            return self._without_mode(proceed, outputs, *args, **kwargs)
        finally:
            for handle in handles:
                handle.remove()
            self.quietly(self._on_node, (), due, [])
            self.in_backward, self.backward_site, self.modules = outer

    def _hook_nodes(self, outputs: Any, handles: list[Any], due: list[Any]) -> None:
        def hook_for(leaves: list[Any]) -> Any:
            return lambda *gradients: self.quietly(self._on_node, gradients, due, leaves)

        for node in nodes_behind([tensor.grad_fn for tensor in _tensors(outputs)]):
            earlier = (each for each, _ in node.next_functions)
            leaves = [each.variable for each in earlier if hasattr(each, "variable")]
            handles.append(node.register_prehook(lambda _: self.guarded(self.open_moment)))
            handles.append(node.register_hook(hook_for(leaves)))
            if self._mode is None:
                from .remedies.saved_tensors import slots_of

                saved = [getattr(slot, "data", None) for _, slot in slots_of(node)]
                self.enter_made(self._new_blocks(list(_tensors(saved))), False, True)

    def _on_node(self, gradients: Any, due: list[Any], leaves: list[Any]) -> None:
        if self.active:
            stored = [leaf.grad for leaf in due]
            self.enter_made(self._new_blocks(list(_tensors((gradients, stored)))), False, False)
            for leaf in due:
                if id(leaf) in self._names:
                    self._assign(leaf.grad, "gradients", self._names[id(leaf)])
        due[:] = leaves

    def capacity(self, device: str) -> int | None:
        return self._capacities.get(device)
