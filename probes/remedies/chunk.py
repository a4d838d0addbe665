from __future__ import annotations

from collections.abc import Iterator

from .. import dynamo
from ..frames import imported
from .base import Refusal, Remedy
from .chunk_checkpoints import Checkpoints
from .chunk_jacobians import Jacobians
from .chunk_products import Products

HOST_BUDGET, GPU_BUDGET = 64 * 2**20, 512 * 2**20


class Chunk(Remedy):
    """Armed at once. Each of its three parts acts only on calls that are over the budget."""

    name = "chunk"

    def budget(self, on_gpu: bool) -> int:
        return int(self.options.get("budget") or (GPU_BUDGET if on_gpu else HOST_BUDGET))

    def prepare(self) -> Iterator[float]:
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
        yield from ()

    def install(self) -> None:
        covered = []
        if self._tensorflow:
            Jacobians(self, self._tensorflow).install()
            covered.append("eager Jacobians")
        if self._torch:
            Products(self, self._torch).install()
            Checkpoints(self, self._torch).install()
            covered += ["products with an expanded operand", "large activations"]
        budget = f"{self.budget(False) / 2**20:.0f} MiB"
        if "budget" not in self.options:
            budget += f" ({GPU_BUDGET // 2**20} MiB on a GPU)"
        self.detail = f"Armed for {' and '.join(covered)}, with a budget of {budget}."

    def say(self, text: str) -> None:
        """What it has found to do, once it has."""
        if text not in self.outbox.standing:
            self.outbox.notice(text)

    def is_wanted(self, *names: str) -> bool:
        return self.target is None or self.target in names
