"""Keeps a GPU busy, and waits for it on every tenth step only. Any other sync raises.

It prints its own time for a step, and the allocator's peak and retries.
"""

import time

import torch

MIB = 2**20
total = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction(2048 * MIB / total)
for size in (1200, 1300):  # the second fits only once the first has left the cache
    torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
torch.cuda.empty_cache()

net = torch.nn.Linear(4096, 4096, device="cuda")
optimizer = torch.optim.SGD(net.parameters(), lr=1e-4)
batch = torch.randn(16384, 4096, device="cuda")
print("ready", flush=True)
while True:
    started = time.monotonic()
    torch.cuda.set_sync_debug_mode("error")
    for _ in range(10):
        optimizer.zero_grad()
        net(batch).mean().backward()
        optimizer.step()
    torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    step_s, stats = (time.monotonic() - started) / 10, torch.cuda.memory_stats()
    print("own", step_s, stats["allocated_bytes.all.peak"], stats["num_alloc_retries"], flush=True)
