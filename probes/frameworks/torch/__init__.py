from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.atomic import Query, ask, choose
from ...core.frames import imported, namespace
from ...core.framework import Framework
from . import cuda, dynamo


class Torch(Framework):
    package, title = "torch", "PyTorch"
    libraries = "transformers", "accelerate", "lightning", "pytorch_lightning"

    observers = "recompiles.TorchCompile", "clocks.TorchSteps", "gpu_memory.TorchGpu"
    traces = {"backward": "backward_trace.BackwardTrace"}
    adapters = {
        "chunk": "remedies.adapters.TorchChunker",
        "release-tapes": "remedies.adapters.GraphReleaser",
        "trim": "cuda.CudaCache",
    }

    phases = {
        "input": {"/torch/utils/data/": (), "/accelerate/data_loader.py": ()},
        "backward": {"/torch/autograd/__init__.py": ("backward", "grad")},
        "optimizer": {"/torch/optim/": ()},
        "forward": {
            "/torch/nn/modules/module.py": ("_call_impl", "_wrapped_call_impl"),
            "/torch/nn/functional.py": (),
        },
    }
    collectives = {
        "/torch/distributed/distributed_c10d.py": (),
        "/torch/distributed/c10d_logger.py": (),
        "/torch/nn/parallel/distributed.py": ("_pre_forward", "_sync_buffers"),
    }
    model_runners = (
        *("/torch/nn/modules/", "/torch/optim/", "/torch/_dynamo/", "/torch/serialization.py"),
        *("lightning", "/transformers/"),
    )

    sizer = "tensor_sizes.TorchSizer"
    model_classes, optimizer_classes = ("torch.Module",), ("torch.Optimizer",)
    opaque_classes = "torch.OpOverloadPacket", "torch.OpOverload", "torch.Node"
    member_tables = {"torch.Module": ("_modules", "_parameters", "_buffers")}

    def rank_and_world_size(self) -> tuple[int, int] | None:
        world = namespace(imported("torch.distributed.distributed_c10d")).get("_world")
        group = getattr(world, "default_pg", None)
        return None if group is None else (group.rank(), group.size())

    def shape_queries(self, value: Query) -> dict[int, Query]:
        tensor = imported("torch").Tensor
        # Up to five sizes are kept in the tensor itself, where reading them follows no pointer.
        shape = ask(list, ask(getattr, value, "shape"))
        if_few = choose(ask(tensor.dim, value), dict.fromkeys(range(6), shape))
        return {id(tensor): choose(ask(getattr, value, "is_nested"), {False: if_few})}

    def gpu_gauge(self, index: int) -> Callable[[], int] | None:
        return (lambda: cuda.allocated_bytes(index)) if cuda.started_cuda() else None

    def active_compiler(self) -> str | None:
        return "torch.compile" if dynamo.has_compiled() else None

    def hide_probe_code(self) -> None:
        dynamo.hide_probe_code()

    def compiling_check(self, function: Any) -> Callable[[], bool] | None:
        if not str(getattr(function, "__module__", "")).startswith("torch"):
            return None
        return getattr(getattr(imported("torch"), "compiler", None), "is_dynamo_compiling", None)
