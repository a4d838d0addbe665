from __future__ import annotations

from collections.abc import Iterator

from ..core.frames import imported
from ..frameworks.tensorflow.remedies.chunk_jacobians import Jacobians
from ..frameworks.torch import dynamo
from .base import Refusal, Remedy, is_recent_torch, require_recent_torch

HOST_BUDGET, GPU_BUDGET = 64 * 2**20, 512 * 2**20


class Chunk(Remedy):
    """Armed at once. Each of its three parts acts only on calls that are over the budget."""

    name = "chunk"
    has_seen_target = False  # as the class of a PyTorch module

    def budget(self, on_gpu: bool) -> int:
        return int(self.options.get("budget") or (GPU_BUDGET if on_gpu else HOST_BUDGET))

    def prepare(self) -> Iterator[float]:
        self._said: set[str] = set()
        self.target = self.options.get("target")
        self._tensorflow, self._torch = imported("tensorflow"), imported("torch")
        if self._torch and dynamo.has_compiled():
            self._torch = None
            if not self._tensorflow:
                raise Refusal(
                    "The job uses torch.compile, which would recompile around any change."
                )
        if not (self._tensorflow or self._torch):
            raise Refusal("The job has imported neither TensorFlow nor PyTorch.")
        if self._torch and not self._tensorflow:
            require_recent_torch(self._torch, "Use torch.utils.checkpoint, or a later PyTorch.")
        elif self._torch and not is_recent_torch(self._torch):
            self._torch = None
        yield from ()

    def install(self) -> None:
        covered = []
        if self._tensorflow:
            Jacobians(self, self._tensorflow).install()
            covered.append("eager Jacobians")
        if self._torch:
            from ..frameworks.torch.remedies.chunk_models import Models
            from ..frameworks.torch.remedies.chunk_products import Products

            Models(self).install()
            self.patches.add(*dynamo.backward_entry(), Products(self).backward)
            covered += ["products with an expanded operand", "large activations"]
        budget = f"{self.budget(False) / 2**20:,.4g} MiB"
        if "budget" not in self.options:
            budget += f" ({GPU_BUDGET // 2**20} MiB on a GPU)"
        self.detail = f"Armed for {' and '.join(covered)}, with a budget of {budget}."

    def say(self, text: str) -> None:
        """What it has found to do, once it has."""
        if text not in self._said:
            self._said.add(text)
            self.outbox.record("Notice", standing=text, text=text)

    def is_wanted(self, *names: str) -> bool:
        return self.target is None or self.target in names

    def may_fold_products(self) -> bool:
        """A backward pass cannot tell which function made a product, so any such target will do."""
        torch = self._torch._C
        is_plain = not (
            torch._len_torch_dispatch_stack() or torch._are_functorch_transforms_active()
        )
        return is_plain and not self.has_seen_target and not dynamo.has_compiled()
