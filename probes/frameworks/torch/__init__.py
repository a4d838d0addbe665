from ...core.framework import Framework
from . import cuda, dynamo, internals

TORCH = Framework(
    folder=__name__,
    package="torch",
    title="PyTorch",
    libraries=("transformers", "accelerate", "lightning", "pytorch_lightning"),
    generated_code=("torchinductor_",),
    observers=("dynamo.Recompiles", "clocks.TorchSteps", "cuda.TorchGpu"),
    traces={"backward": "backward_trace.BackwardTrace"},
    adapters={
        "chunk": "remedies.adapters.TorchChunker",
        "release-tapes": "remedies.adapters.releaser",
        "trim": "cuda.CudaCache",
    },
    phases={
        "input": {"/torch/utils/data/": (), "/accelerate/data_loader.py": ()},
        "backward": {"/torch/autograd/__init__.py": ("backward", "grad")},
        "optimizer": {"/torch/optim/": ()},
        "forward": {
            "/torch/nn/modules/module.py": ("_call_impl", "_wrapped_call_impl"),
            "/torch/nn/functional.py": (),
        },
    },
    collectives={
        "/torch/distributed/distributed_c10d.py": (),
        "/torch/distributed/c10d_logger.py": (),
        "/torch/nn/parallel/distributed.py": ("_pre_forward", "_sync_buffers"),
    },
    model_runners=(
        *("/torch/nn/modules/", "/torch/optim/", "/torch/_dynamo/", "/torch/serialization.py"),
        *("lightning", "/transformers/"),
    ),
    shape_queries=internals.shape_queries,
    sizer="tensor_sizes.TorchSizer",
    model_classes=("torch.Module",),
    optimizer_classes=("torch.Optimizer",),
    opaque_classes=("torch.OpOverloadPacket", "torch.OpOverload", "torch.Node"),
    member_tables={"torch.Module": ("_modules", "_parameters", "_buffers")},
    rank_and_world_size=internals.rank_and_world_size,
    gpu_gauge=cuda.gauge,
    active_compiler=lambda: "torch.compile" if dynamo.has_compiled() else None,
    hide_probe_code=dynamo.hide_probe_code,
    compiling_check=dynamo.compiling_check,
)
