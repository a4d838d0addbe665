"""PyTorch's side of the general remedies. The rest is imported only if this PyTorch can run it."""

from __future__ import annotations

from typing import Any

from ....core.frames import imported
from ....remedies.base import Refusal
from ....remedies.chunk import Chunk
from ....remedies.release_tapes import Releaser, ReleaseTapes
from .. import dynamo


def _require_recent_torch(otherwise: str) -> None:
    torch = imported("torch")
    if not hasattr(torch.UntypedStorage, "resizable"):
        raise Refusal(
            f"PyTorch {torch.__version__} does not tell which tensors share memory with NumPy, so "
            f"this cannot be done safely. {otherwise}"
        )


class TorchChunker:
    def __init__(self, remedy: Chunk) -> None:
        if dynamo.has_compiled():
            raise Refusal("The job uses torch.compile, which would recompile around any change.")
        _require_recent_torch("Use torch.utils.checkpoint, or a later PyTorch.")
        self._remedy = remedy

    def install(self) -> list[str]:
        from .chunk_models import Models

        Models(self._remedy).install()
        return ["products with an expanded operand", "large activations"]


class GraphReleaser(Releaser):
    needs_other_threads_waiting = True

    def __init__(self, remedy: ReleaseTapes) -> None:
        self._remedy, self.kind, self._graphs = remedy, imported("torch").Tensor, None
        # A job that keeps tapes may have imported PyTorch for its data alone.
        if remedy.has_unchecked_holders and not remedy.options.force:
            _require_recent_torch("--force drops the graphs for good instead.")
            from .release_graphs import Graphs

            self._graphs = Graphs(remedy.options.budget)

    def release(self, thing: Any, container: Any, is_unused: bool) -> None:
        if self._graphs:
            self._graphs.take(thing, self._remedy.deadline)
        elif self._remedy.options.force and thing.grad_fn is not None:
            self._detach(thing, container)

    def _detach(self, tensor: Any, container: Any) -> None:
        if not tensor._is_view():
            tensor.detach_()
        elif type(container) in (list, dict):
            # A view cannot be detached in place, so its slot gets a detached twin.
            keys = range(len(container)) if type(container) is list else container
            key = next(key for key in reversed(keys) if container[key] is tensor)
            container[key] = tensor.detach()
        else:
            return
        self._remedy.has_discarded = True

    def work(self, seconds: float) -> None:
        if self._graphs:
            self._graphs.work(seconds)

    def is_searching(self) -> bool:
        return bool(self._graphs and self._graphs.long_search)

    def progress(self) -> str | None:
        graphs, target = self._graphs, self._remedy.target
        if graphs and graphs.moved_bytes:
            return (
                f"Moving what the graphs in {target} have saved to {graphs.files.folder}, "
                f"up to {graphs.files.budget / 2**20:,.0f} MiB. The graphs stay whole."
            )
        if graphs and graphs.dropped:
            return f"Dropping the graphs in {target} that backward has used up."
        return None
