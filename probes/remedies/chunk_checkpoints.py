"""Recompute the activations of PyTorch modules in the backward pass, rather than keep them.

The first forward pass of each model is measured, and the blocks are chosen from that.
"""

from __future__ import annotations

import _thread
import contextlib
import math
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import memory
from ..frames import imported
from .purity import Impure, Inspection

if TYPE_CHECKING:
    from .chunk import Chunk

# Recomputing a block must free this many times what its output takes.
LEAST_GAIN = 2.5
REMEASURE_CALLS = 200
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class _Call:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.children: list[_Call] = []
        self.kept = self.output = 0
        self.changes_input = False


class _Thread:
    def __init__(self) -> None:
        self.depth = 0
        self.measuring: list[_Call] = []
        self.in_block = False


@contextlib.contextmanager
def _as_it_was(states: list[tuple[Any, dict[str, Any]]]) -> Iterator[None]:
    """Recompute with each module as the forward pass found it, and drop what that changes.

    So batch normalisation counts a batch once, whatever mode the job has switched to since.
    """
    present = [dict(vars(module)) for module, _ in states]
    try:
        for module, state in states:
            vars(module).update(state, _buffers=_copies(state["_buffers"]))
        yield
    finally:
        for (module, _), state in zip(states, present):
            vars(module).clear()
            vars(module).update(state)


def _copies(buffers: dict[str, Any]) -> dict[str, Any]:
    return {name: None if each is None else each.clone() for name, each in buffers.items()}


class Checkpoints:
    def __init__(self, remedy: Chunk, torch: Any) -> None:
        self._remedy, self._torch = remedy, torch
        self._threads: dict[int, _Thread] = {}
        # All by id, since a module may define equality.
        self._models: dict[int, list[Any]] = {}  # its weak reference, and calls since measuring
        self._blocks: dict[int, weakref.ref[Any]] = {}
        self._sequences: dict[int, tuple[weakref.ref[Any], list[int]]] = {}

    def install(self) -> None:
        self._remedy.patches.add(self._torch.nn.Module, "_call_impl", self._call, innermost=True)

    def _tensors(self, values: Any) -> list[Any]:
        leaves = imported("torch.utils._pytree").tree_flatten(values)[0]
        return [each for each in leaves if isinstance(each, self._torch.Tensor)]

    def _level(self) -> int:
        cuda = memory.cuda()
        if cuda:
            return int(cuda.memory_allocated())
        return (memory.heap() or (memory.resident() or 0,))[0]

    def _call(self, proceed: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._torch.is_grad_enabled():
            return proceed(module, *args, **kwargs)
        thread = self._threads.setdefault(_thread.get_ident(), _Thread())
        if thread.in_block:
            return proceed(module, *args, **kwargs)
        thread.depth += 1
        try:
            if thread.measuring or (thread.depth == 1 and self._is_due(module)):
                return self._measure(thread, proceed, module, args, kwargs)
            block, sequence = self._blocks.get(id(module)), self._sequences.get(id(module))
            if block and block() is module:
                return self._checkpoint(
                    [module], lambda *a, **k: proceed(module, *a, **k), args, kwargs
                )
            if sequence and sequence[0]() is module and len(args) == 1 and self._is_bare(module):
                return self._in_segments(list(sequence[0]() or ()), sequence[1], args[0])
            return proceed(module, *args, **kwargs)
        finally:
            thread.depth -= 1

    def _is_due(self, module: Any) -> bool:
        """A model with no blocks yet is measured again now and then, as its inputs may grow."""
        entry = self._models.get(id(module))
        if entry is None or entry[0]() is not module:
            self._models = {
                key: each for key, each in self._models.items() if each[0]() is not None
            }
            entry = self._models[id(module)] = [weakref.ref(module), 0]
        entry[1] += 1
        return entry[1] > 0 and (entry[1] < 3 or entry[1] % REMEASURE_CALLS == 0)  # type: ignore[no-any-return]

    def _measure(self, thread: _Thread, proceed: Any, module: Any, args: Any, kwargs: Any) -> Any:
        call, inputs = _Call(module), self._remedy.guarded(self._tensors, (args, kwargs)) or []
        versions, before = [_version(each) for each in inputs], self._level()
        if thread.measuring:
            thread.measuring[-1].children.append(call)
        thread.measuring.append(call)
        try:
            result = proceed(module, *args, **kwargs)
        finally:
            thread.measuring.pop()
        call.kept = self._level() - before
        call.changes_input = versions != [_version(each) for each in inputs]
        self._remedy.guarded(self._note_output, call, result, not thread.measuring)
        return result

    def _note_output(self, call: _Call, result: Any, is_model: bool) -> None:
        call.output = sum(each.numel() * each.element_size() for each in self._tensors(result))
        budget = self._remedy.budget(bool(memory.cuda()))
        if not is_model or (call.kept < 2 * budget and self._remedy.target is None):
            return
        reasons: list[str] = []
        count = self._choose(call, max(budget, call.kept / 4), reasons)
        name = type(call.module).__name__
        if count:
            self._models[id(call.module)][1] = -math.inf
            self._remedy.say(f"chunk recomputes {count} blocks of {name} in the backward pass.")
        elif reasons:
            self._remedy.say(f"chunk leaves {name} as it is: {reasons[0]}.")

    def _choose(self, call: _Call, largest: float, reasons: list[str]) -> int:
        """The outermost blocks that are small enough, and worth it. Returns their number."""
        module, target = call.module, self._remedy.target
        worthwhile = call.kept > max(LEAST_GAIN * call.output, largest / 64)
        if type(module).__name__ == target or (not target and worthwhile and call.kept <= largest):
            reason = "it changes its input in place" if call.changes_input else self._unsafe(module)
            if reason is None:
                self._blocks[id(module)] = weakref.ref(module)
                return 1
            reasons.append(f"{type(module).__name__} cannot be run twice, since {reason}")
        count = sum(self._choose(child, largest, reasons) for child in call.children)
        is_sequence = type(module).forward is self._torch.nn.Sequential.forward
        if not count and not target and is_sequence and len(call.children) == len(module) >= 4:
            return self._choose_segments(call, reasons)
        return count

    def _choose_segments(self, call: _Call, reasons: list[str]) -> int:
        """A flat run of layers, none of which is worth recomputing alone."""
        reason = self._unsafe(call.module)
        if reason:
            reasons.append(reason)
            return 0
        size = call.kept / math.sqrt(len(call.children))
        starts, kept = [], math.inf
        for index, child in enumerate(call.children):
            # A segment must find its input unchanged, even by way of a view or an identity.
            ahead = call.children[index : index + 2]
            passes_on = child.kept < child.output / 2 and ahead[-1].changes_input
            if kept >= size and not child.changes_input and not passes_on:
                starts.append(index)
                kept = 0
            kept += child.kept
        self._sequences[id(call.module)] = weakref.ref(call.module), starts
        return len(starts)

    def _is_bare(self, module: Any) -> bool:
        everywhere = imported("torch.nn.modules.module")
        return not any(
            getattr(module, name) or getattr(everywhere, f"_global{name}") for name in _HOOKS
        )

    def _unsafe(self, module: Any) -> str | None:
        parts = list(module.modules())
        if not all(map(self._is_bare, parts)):
            return "it has hooks"
        try:
            Inspection(("torch",), restores_attributes=True).of_objects(parts)
        except Impure as impure:
            return str(impure)
        return None

    def _in_segments(self, layers: list[Any], starts: list[int], value: Any) -> Any:
        def run(segment: list[Any], flowing: Any) -> Any:
            for layer in segment:
                flowing = layer(flowing)
            return flowing

        value = run(layers[: starts[0]] if starts else layers, value)
        for start, stop in zip(starts, [*starts[1:], len(layers)]):
            segment = layers[start:stop]
            value = self._checkpoint(segment, lambda x, own=segment: run(own, x), (value,), {})
        return value

    def _states(self, modules: list[Any], values: Any) -> list[tuple[Any, dict[str, Any]]] | None:
        parts = [each for module in modules for each in module.modules()]
        leaves = imported("torch.utils._pytree").tree_flatten(values)[0]
        # An object of any other kind, such as a key-value cache, may be changed by the call.
        plain = (self._torch.Tensor, int, float, str, type(None), self._torch.dtype)
        if not all(isinstance(each, plain) for each in leaves) or not all(
            map(self._is_bare, parts)
        ):
            return None
        # Function transforms and the job's own checkpoints do not nest with this one.
        if self._torch._C._are_functorch_transforms_active() or self._has_saving_hooks():
            return None
        return [(each, {**vars(each), "_buffers": _copies(each._buffers)}) for each in parts]

    def _has_saving_hooks(self) -> bool:
        top = getattr(self._torch._C._autograd, "_top_saved_tensors_default_hooks", None)
        if top:
            return top(True) is not None
        # Older versions tell only by refusing to switch them off.
        try:
            with self._torch.autograd.graph.disable_saved_tensors_hooks(""):
                return False
        except RuntimeError:
            return True

    def _checkpoint(self, modules: list[Any], function: Any, args: Any, kwargs: Any) -> Any:
        states = self._remedy.guarded(self._states, modules, (args, kwargs))
        if states is None:
            return function(*args, **kwargs)
        runs, names = 0, list(kwargs)

        def run(*values: Any) -> Any:
            nonlocal runs
            runs += 1
            thread = self._threads.setdefault(_thread.get_ident(), _Thread())
            was_in_block, thread.in_block = thread.in_block, True
            try:
                with _as_it_was(states) if runs > 1 else contextlib.nullcontext():
                    return function(*values[:positional], **dict(zip(names, values[positional:])))
            finally:
                thread.in_block = was_in_block
                if not memory.cuda():
                    # Or the next block would not fit into the holes that this one leaves.
                    memory.trim_heap()

        positional = len(args)
        try:
            checkpoint = self._torch.utils.checkpoint.checkpoint
            return checkpoint(run, *args, *kwargs.values(), use_reentrant=False)
        except Exception as error:
            # Once the block has begun to run, the error is its own, and it must not run again.
            if runs:
                raise
            self._remedy.fail(error)
            return function(*args, **kwargs)


def _version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
