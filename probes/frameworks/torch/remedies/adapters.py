"""Connect the general remedies to PyTorch. Their code is imported only if it can run here."""

from __future__ import annotations

from typing import Any

from ....core.context import Task
from ....core.frames import imported
from ....remedies.base import Refusal
from ....remedies.chunk import Chunk
from ....remedies.release_tapes import Releaser, ReleaseTapes
from .. import dynamo


def _require_recent_torch(otherwise: str) -> None:
    torch = imported("torch")
    if not hasattr(torch.UntypedStorage, "resizable"):
        raise Refusal(
            f"PyTorch {torch.__version__} does not report which tensors share memory with NumPy, "
            f"so this cannot be done safely. {otherwise}"
        )


class TorchChunker:
    def __init__(self, remedy: Chunk) -> None:
        if dynamo.has_compiled():
            raise Refusal("The job uses torch.compile, which would recompile around any change.")
        _require_recent_torch("Use torch.utils.checkpoint, or a later PyTorch.")
        self._remedy = remedy

    def prepare(self) -> Task:
        from .. import operator_hooks

        yield from operator_hooks.prepare()
        if problem := operator_hooks.problem():
            raise Refusal(problem)

    def install(self) -> list[str]:
        from .chunk_models import Models

        Models(self._remedy).install()
        return ["products with an expanded operand", "large activations"]


class _Detacher(Releaser):
    """Drops graphs for good if the remedy is forced, and otherwise leaves them alone."""

    def release(self, thing: Any, container: Any, is_unused: bool) -> None:
        if not self.remedy.options.force or thing.grad_fn is None:
            return
        if not thing._is_view():
            thing.detach_()
        elif type(container) in (list, dict):
            # A view cannot be detached in place, so its slot gets a detached twin.
            keys = range(len(container)) if type(container) is list else container
            key = next(key for key in reversed(keys) if container[key] is thing)
            container[key] = thing.detach()
        else:
            return
        self.remedy.has_discarded = True


def releaser(remedy: ReleaseTapes) -> Releaser:
    # A job that keeps tapes may have imported PyTorch for its data alone.
    if remedy.options.force or not remedy.has_unchecked_holders:
        return _Detacher(remedy, imported("torch").Tensor, is_thread_safe=False)
    _require_recent_torch("--force drops the graphs permanently instead.")
    from .release_graphs import Graphs

    return Graphs(remedy)
