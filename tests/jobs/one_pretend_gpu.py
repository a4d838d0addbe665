"""Makes PyTorch on a CPU report one GPU. Other jobs import this."""

import types

import torch


def pretend_gpu(counters):
    torch.cuda.is_initialized = lambda: True
    torch.cuda.device_count = lambda: 1
    torch.cuda.current_device = lambda: 0
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_per_process_memory_fraction = lambda _: 1.0
    torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(
        name="GPU", total_memory=2**34
    )
    torch._C._cuda_memoryStats = counters
