"""PyTorch on the CPU, whose CUDA allocator counts as if it had a GPU. Its input sets the UUID."""

import sys
import time
import types

import torch

GIB = 2**30
device = types.SimpleNamespace(name="Pretended", total_memory=15 * GIB)
STATS = {
    "allocated_bytes": {"all": {"current": GIB, "peak": GIB}},
    "reserved_bytes": {"all": {"current": 3 * GIB // 2, "peak": 3 * GIB // 2}},
    "num_alloc_retries": 3,
}
torch.cuda.is_initialized = lambda: True
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_properties = lambda index: device
torch._C._cuda_memoryStats = lambda index: STATS
if sys.argv[1:]:
    device.uuid = sys.argv[1]
    time.sleep(float(sys.argv[2]))
else:
    print("ready", flush=True)
    for line in sys.stdin:
        vars(device).pop("uuid", None)
        vars(device).update({"uuid": line.strip()} if line.strip() else {})
        print("= true", flush=True)
