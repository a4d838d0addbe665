"""One rank under torchrun, on NCCL or gloo. `gpu_ranks.py DEVICE FILE`.

Rank 1 keeps its graphs. Once FILE exists it goes to sleep, and leaves rank 0 in a collective.
"""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

rank, is_gpu = int(os.environ["RANK"]), sys.argv[1] == "cuda"
device = torch.device("cuda", rank) if is_gpu else torch.device("cpu")
if is_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if is_gpu else "gloo")
net = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256)).to(device)
model = nn.parallel.DistributedDataParallel(net)
optimizer, history = torch.optim.SGD(model.parameters(), lr=0.001), []
for step in itertools.count():
    batch = torch.ones(64, 256, device=device)
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()
    if rank == 1:
        history.append(net(batch).square().mean())  # leak
        if os.path.exists(sys.argv[2]):
            time.sleep(3600)
    if step == 3 and rank == 0:
        print("ready", flush=True)
    time.sleep(0.02)
