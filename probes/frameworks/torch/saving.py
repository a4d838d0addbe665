"""Write `state_dict`s that `torch.load(path, weights_only=True)` reads."""

from __future__ import annotations

import pickle
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any

from ...core.component import Refusal
from ...core.frames import imported
from ...saving.contents import RANDOM_STATE, Saver, note_unnamed
from ...saving.finding import Found, Holdings
from ...saving.folder import Staging
from ...saving.room import Sizes
from . import peft_adapters
from .cuda import is_capturing, started_cuda
from .internals import rank_and_world_size

torch = imported("torch")
_HELPERS = ("torch.LRScheduler", "torch.ReduceLROnPlateau", "torch.GradScaler")
_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine", "ZeroRedundancyOptimizer"}
_SHARDED |= {"DTensor", "ShardedTensor", "FlatParameter", "DeepSpeedZeroOptimizer"}
# Each keeps the real model in this attribute, and would put its name before every key.
_WRAPPERS = {
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "OptimizedModule": "_orig_mod",
}
OTHER_OBJECTS = "other objects"
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def _class_names(thing: Any) -> set[str]:
    return {kind.__name__ for kind in type(thing).__mro__}


def _unwrapped(model: Any) -> Any:
    while inner := next((_WRAPPERS[n] for n in _class_names(model) if n in _WRAPPERS), None):
        model = getattr(model, inner)
    return model


def _weights_of(model: Any) -> set[int]:
    """Return the ids of a model's parameters and buffers, less a compiler's data-less stand-ins."""
    weights = (*model.parameters(), *model.buffers())
    return {
        id(each) for each in weights if not each.is_meta and "FakeTensor" not in _class_names(each)
    }


def _outermost_models(found: list[Found]) -> list[Found]:
    """Return each model once, less those that are part of another or only share others' weights."""
    models: dict[int, Found] = {}
    for each in found:
        if "_modules" in vars(each.thing):  # otherwise it is still being built
            model = _unwrapped(each.thing)
            models.setdefault(id(model), each._replace(thing=model))
    tops: list[Found] = []
    saved: set[int] = set()
    for has_variable in (True, False):
        group = [each for each in models.values() if each.has_variable == has_variable]
        inner = {id(part) for each in group for part in list(each.thing.modules())[1:]}
        for each in (each for each in group if id(each.thing) not in inner):
            weights = _weights_of(each.thing)
            if weights if has_variable else weights - saved:
                tops.append(each)
                saved |= weights
    return tops


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(each)


def _bytes_in(value: Any) -> int:
    """Return the bytes that saving `value` takes. A view is written with all of its storage."""
    dense = (each for each in _tensors_in(value) if each.layout is torch.strided)
    storages = (each.untyped_storage() for each in dense)
    return sum({each._cdata: each.nbytes() for each in storages}.values())


class _Discard:
    def write(self, data: Any) -> None:
        pass


class TorchSaver(Saver):
    every = ("torch.Module", "torch.Optimizer", *_HELPERS)
    classes = (*every, "torch.Generator", "torch.Tensor")

    def __init__(self, holdings: Holdings) -> None:
        self._holdings, self.notes, self.missing = holdings, [], []
        modules = holdings.of("torch.Module")
        self._models = _outermost_models(modules)
        # A library's wrapper shares its optimizer's groups.
        optimizers = reversed(holdings.of("torch.Optimizer"))
        self._optimizers = [*{id(o.thing.param_groups): o for o in optimizers}.values()][::-1]
        self._refuse_shards([each.thing for each in modules if "_modules" in vars(each.thing)])
        holders = *self._models, *self._optimizers
        self.notes += note_unnamed([each.name for each in holders if not each.has_variable])
        self._states = [(each.name, each.thing.state_dict()) for each in holders]
        self._states += [(each.name, each.thing.state_dict()) for each in holdings.of(*_HELPERS)]
        if loose := self._loose_parameters():
            self._states.append(("parameters", loose))
        self._whole_bytes = sum(_bytes_in(state) for _, state in self._states)
        self._adapters: list[tuple[str, Any, dict[str, Any]]] = []
        for model, (_, state) in zip(self._models, self._states):
            self._take_adapters(model, state)
        self._objects: dict[str, Any] = {}  # what only pickle can load

    @staticmethod
    def is_safe_moment() -> bool:
        return not is_capturing()

    @staticmethod
    def finish_queued_work() -> None:
        cuda = started_cuda()
        if cuda and (stream := cuda.current_stream()) != cuda.default_stream():
            stream.synchronize()  # the writer's copies wait only for the default stream

    def _take_adapters(self, model: Found, state: dict[str, Any]) -> None:
        for prefix, part in peft_adapters.adapted_parts(model.thing):
            name = f"{model.name}.{prefix}".rstrip(".")
            self._adapters.append((name, part, peft_adapters.adapter_states(part)))
            if frozen := peft_adapters.frozen_keys(part, set(map(id, self._trained()))):
                self.notes.append(
                    f"The frozen weights of {name} are left out: load "
                    f"{peft_adapters.base_of(part)} and the adapter, and then {model.name}'s file "
                    "with strict=False."
                )
            for key in frozen:
                state.pop(prefix + key, None)
        if any("quant_state" in str(key) for key in state):
            self.notes.append(f"{model.name} has 4-bit weights, so load it with strict=False.")

    def _refuse_shards(self, modules: list[Any]) -> None:
        """Raise Refusal if this rank may hold only a part of the job's state, or different weights.

        Call this before any `state_dict`, which for some sharded classes waits for the other ranks.
        """
        parts = [*(part for each in modules for part in each.modules()), *self._trained()]
        parts += [parameter for each in self._models for parameter in each.thing.parameters()]
        parts += [each.thing for each in self._optimizers]
        names = {name for each in parts for name in _class_names(each)}
        if sharded := min(names & _SHARDED, default=None):
            raise Refusal(
                f"The job uses {sharded}, so each rank has only a part of its state. Only the "
                "job's own checkpoint can put the parts together."
            )
        wrappers = (each for each in parts if "DistributedDataParallel" in _class_names(each))
        shared = {id(parameter) for each in wrappers for parameter in each.parameters()}
        if (rank_and_world_size() or (0, 1))[1] > 1:
            if not shared or not shared.issuperset(map(id, self._trained())):
                raise Refusal(
                    "The job has several ranks, and trains weights that are not under "
                    "DistributedDataParallel, so each rank may have different weights."
                )
            self.notes.append(
                "The weights are the same on every rank. The buffers and the random state come "
                "from one rank only."
            )

    def _trained(self) -> list[Any]:
        groups = (group for each in self._optimizers for group in each.thing.param_groups)
        return [parameter for group in groups for parameter in group["params"]]

    def has_weights(self) -> bool:
        return bool(self._models or self._optimizers)

    def sizes(self) -> Sizes:
        written = [state for _, state in self._states] + [state for *_, state in self._adapters]
        return Sizes(sum(map(_bytes_in, written)), self._whole_bytes)

    def updates(self) -> int | None:
        states = (state for each in self._optimizers[:1] for state in each.thing.state.values())
        counts = [int(s["step"]) for s in states if isinstance(s, dict) and "step" in s]
        lightning = (m.thing for m in self._models if "LightningModule" in _class_names(m.thing))
        return max(counts or [model.global_step for model in lightning], default=None)

    def _loadable(self, value: Any, path: str) -> Any:
        """Return a copy of `value` that loads with `weights_only=True`.

        NumPy's values become tensors or numbers, and what only pickle can load becomes None.
        """
        kind = type(value)
        if kind in _PLAIN or kind in (torch.dtype, torch.device, torch.Size):
            return value
        if isinstance(value, torch.Tensor):
            return value.detach()
        if isinstance(value, dict):
            copy: Any = (kind if kind in (OrderedDict, Counter) else dict)()
            for key, each in value.items():
                copy[self._loadable(key, path)] = self._loadable(each, f"{path}[{key!r}]")
            if hasattr(value, "_metadata"):  # the versions of the modules
                copy._metadata = value._metadata
            return copy
        if isinstance(value, (list, tuple)):
            items = [self._loadable(each, f"{path}[{n}]") for n, each in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        if kind.__module__ == "numpy":
            return torch.tensor(value, device="cpu") if value.ndim else value.item()
        try:
            pickle.dump(value, _Discard())
            self._objects[path] = value
        except Exception:  # each class has its own way to refuse
            self.missing.append(f"{path} (a {kind.__name__})")
        return None

    def _loose_parameters(self) -> dict[str, Any]:
        """Return, by name, the parameters that an optimizer trains but that are in no model."""
        within = {id(parameter) for each in self._models for parameter in each.thing.parameters()}
        names = {id(each.thing): each.name for each in self._holdings.of("torch.Tensor")}
        loose: dict[str, Any] = {}
        for number, parameter in enumerate(self._trained()):
            name = names.get(id(parameter), "parameter")
            if id(parameter) not in within:
                loose[f"{name} {number}" if name in loose else name] = parameter.detach()
        return loose

    def write(self, staging: Staging, random_state: dict[str, Any]) -> None:
        random_state["torch"] = torch.get_rng_state()
        if cuda := started_cuda():  # asking the other GPUs would start them
            devices = {p.device for m in self._models for p in m.thing.parameters() if p.is_cuda}
            random_state["cuda"] = {str(each): cuda.get_rng_state(each) for each in devices}
        for generator in self._holdings.of("torch.Generator"):
            random_state["generators"][generator.name] = generator.thing.get_state()
        states = [*self._states, (RANDOM_STATE, random_state)]
        states = [(name, self._loadable(state, name)) for name, state in states]
        if self._objects:
            states.append((OTHER_OBJECTS, self._objects))
            self.notes.append(
                f"These are in the file of {OTHER_OBJECTS}, which needs weights_only=False: "
                f"{', '.join(self._objects)}."
            )
        paths = [staging.path_for([name], ".pt") for name, _ in states]
        for path, (_, state) in zip(paths, states):
            with staging.open(path) as file:
                torch.save(state, file)
        for name, part, adapters in self._adapters:
            folder = staging.path_for([f"{name} adapter"], "/")
            peft_adapters.write_adapters(part, adapters, folder)
