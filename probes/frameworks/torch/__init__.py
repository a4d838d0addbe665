from ...core.framework import Framework
from . import cuda, dynamo, internals

TORCH = Framework(
    folder=__name__,
    package="torch",
    title="PyTorch",
    libraries=("transformers", "accelerate", "lightning", "pytorch_lightning", "deepspeed"),
    generated_code=("torchinductor_",),
    observers=(
        "dynamo.Recompiles",
        "clocks.TorchSteps",
        "clocks.DeepSpeedSteps",
        "cuda.TorchGpu",
        "loaders.Loaders",
        "kept_graphs.KeptGraphs",
    ),
    traces={"backward": "backward_trace.BackwardTrace"},
    remedies={"fit-threads": "remedies.fit_threads.FitThreads"},
    profiler="profiler.TorchProfiler",
    step_follower="peak.TorchFollower",
    saver="saving.TorchSaver",
    last_collective=internals.last_collective,
    adapters={
        "chunk": "remedies.adapters.TorchChunker",
        "release-tapes": "remedies.adapters.releaser",
        "spill": "remedies.spill.TorchBlocks",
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
    stretches={
        "evaluation": {
            "/loops/evaluation_loop.py": ("_evaluation_step", "run"),
            "/loops/prediction_loop.py": ("run",),
            "/transformers/trainer.py": ("evaluate", "predict"),
            "/stable_baselines3/common/evaluation.py": (),
        },
        "checkpoint": {
            "/torch/serialization.py": ("save",),
            "/torch/distributed/checkpoint/state_dict_saver.py": (),
            "/safetensors/torch.py": ("save_file", "save_model"),
            "/transformers/trainer.py": ("_save_checkpoint", "save_model"),
            "/transformers/modeling_utils.py": ("save_pretrained",),
            "/accelerate/accelerator.py": ("save_state",),
            "/trainer/trainer.py": ("save_checkpoint",),
        },
        "compiling": {
            "/torch/_dynamo/convert_frame.py": ("_compile",),
            "/torch/_inductor/compile_fx.py": (),
            "/torch/utils/cpp_extension.py": (),
        },
    },
    training_flag=internals.training_flag,
    epoch_counters={
        ("/loops/fit_loop.py", "run"): ("self", "epoch_progress", "current", "processed")
    },
    size_queries=internals.size_queries,
    sizer="tensor_sizes.TorchSizer",
    model_classes=("torch.Module",),
    optimizer_classes=("torch.Optimizer",),
    sharded_classes=("torch.DTensor",),
    opaque_classes=("torch.OpOverloadPacket", "torch.OpOverload", "torch.Node"),
    member_tables={"torch.Module": ("_modules", "_parameters", "_buffers")},
    rank_and_world_size=internals.rank_and_world_size,
    gpu_gauge=cuda.gauge,
    copies_to_gpu=lambda: cuda.COPIES if cuda.started_cuda() else frozenset(),
    data_readers=("/torch/utils/data/",),
    active_compiler=lambda: "torch.compile" if dynamo.has_compiled() else None,
    hide_probe_code=dynamo.hide_probe_code,
    compiling_check=dynamo.compiling_check,
)
