"""Write `state_dict`s that `torch.load(path, weights_only=True)` reads."""

from __future__ import annotations

from collections import Counter, OrderedDict
from typing import Any

from ...census.locate import Located
from ...census.walk import Spot
from ...core.frames import imported
from ...saving.contents import RANDOM_STATE, Saver
from ...saving.folder import NotSaved, Staging
from .cuda import started_cuda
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
_PLAIN = (bool, int, float, complex, str, bytes, type(None))


def _class_names(thing: Any) -> set[str]:
    return {kind.__name__ for kind in type(thing).__mro__}


def _unwrapped(model: Any) -> Any:
    while inner := next((_WRAPPERS[n] for n in _class_names(model) if n in _WRAPPERS), None):
        model = getattr(model, inner)
    return model


def _name_of(spot: Spot, holder: Any) -> str:
    """By its class, where only a library's private attributes lead to it."""
    return type(holder).__name__ if "._" in spot.tally.path else spot.tally.path


def _has_state(model: Any) -> bool:
    return any(True for part in (model.parameters(), model.buffers()) for _ in part)


class TorchSaver(Saver):
    classes = ("torch.Module", "torch.Optimizer", "torch.Generator", "torch.Tensor", *_HELPERS)

    def __init__(self, located: Located) -> None:
        self._located, self.notes = located, []
        found = [(_name_of(spot, each), each) for spot, each in located.objects("torch.Module")]
        models = {id(_unwrapped(m)): (name, _unwrapped(m)) for name, m in reversed(found)}
        inner = {id(part) for _, model in models.values() for part in list(model.modules())[1:]}
        tops = (pair for key, pair in reversed(models.items()) if key not in inner)
        self._models = [(name, model) for name, model in tops if _has_state(model)]
        # A library's wrapper shares its optimizer's groups.
        optimizers = reversed(located.objects("torch.Optimizer"))
        by_groups = {
            id(each.param_groups): (_name_of(spot, each), each) for spot, each in optimizers
        }
        self._optimizers = list(by_groups.values())[::-1]
        self._refuse_shards([model for _, model in found])

    def _refuse_shards(self, modules: list[Any]) -> None:
        """Before any `state_dict`, which for some of these waits for the other ranks."""
        parts = [*(part for each in modules for part in each.modules()), *self._trained()]
        parts += [parameter for _, model in self._models for parameter in model.parameters()]
        names = {
            name
            for each in (*parts, *dict(self._optimizers).values())
            for name in _class_names(each)
        }
        if sharded := min(names & _SHARDED, default=None):
            raise NotSaved(
                f"The job uses {sharded}, so each rank has only a part of its state. Only the "
                "job's own checkpoint can put the parts together."
            )
        wrappers = (each for each in parts if "DistributedDataParallel" in _class_names(each))
        shared = {id(parameter) for each in wrappers for parameter in each.parameters()}
        if (rank_and_world_size() or (0, 1))[1] > 1:
            if not shared or not shared.issuperset(map(id, self._trained())):
                raise NotSaved(
                    "The job has several ranks, and trains weights that are not under "
                    "DistributedDataParallel, so each rank may have other ones."
                )
            self.notes.append("The weights are every rank's. Buffers and random state are one's.")

    def _trained(self) -> list[Any]:
        groups = (group for _, optimizer in self._optimizers for group in optimizer.param_groups)
        return [parameter for group in groups for parameter in group["params"]]

    def has_weights(self) -> bool:
        return bool(self._models or self._optimizers)

    def updates(self) -> int | None:
        states = (state for _, each in self._optimizers[:1] for state in each.state.values())
        counts = [int(s["step"]) for s in states if isinstance(s, dict) and "step" in s]
        lightning = (m for _, m in self._models if "LightningModule" in _class_names(m))
        return max(counts or [model.global_step for model in lightning], default=None)

    def _loadable(self, value: Any, path: str) -> Any:
        """With NumPy's values made PyTorch's, and with None for what only pickle could load."""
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
            items = [self._loadable(each, path) for each in value]
            return items if isinstance(value, list) else tuple(items)
        if kind.__module__ == "numpy":
            return torch.tensor(value, device="cpu") if value.ndim else value.item()
        self.notes.append(f"{path} is of type {kind.__name__}, and was left out.")
        return None

    def _loose_parameters(self) -> dict[str, Any]:
        """Those that an optimizer trains, and that are in no model."""
        within = {id(parameter) for _, model in self._models for parameter in model.parameters()}
        names = {id(each): spot.tally.path for spot, each in self._located.objects("torch.Tensor")}
        loose: dict[str, Any] = {}
        for number, parameter in enumerate(self._trained()):
            name = names.get(id(parameter), "parameter")
            if id(parameter) not in within:
                loose[f"{name} {number}" if name in loose else name] = parameter.detach()
        return loose

    def write(self, staging: Staging, random_state: dict[str, Any]) -> None:
        helpers = [(_name_of(spot, each), each) for spot, each in self._located.objects(*_HELPERS)]
        holders = *self._models, *self._optimizers, *helpers
        states = [(name, holder.state_dict()) for name, holder in holders]
        if loose := self._loose_parameters():
            states.append(("parameters", loose))
        random_state["torch"] = torch.get_rng_state()
        if cuda := started_cuda():  # asking the other GPUs would start them
            devices = {p.device for _, m in self._models for p in m.parameters() if p.is_cuda}
            random_state["cuda"] = {str(each): cuda.get_rng_state(each) for each in devices}
        for spot, generator in self._located.objects("torch.Generator"):
            random_state["generators"][spot.tally.path] = generator.get_state()
        states.append((RANDOM_STATE, random_state))
        paths = [staging.path_for([name], ".pt") for name, _ in states]
        for path, (name, state) in zip(paths, states):
            # Through Python's file, so that a full disk gives its own error.
            with open(path, "wb") as file:
                torch.save(self._loadable(state, name), file)
