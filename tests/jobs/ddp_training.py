"""One rank of a data-parallel job on gloo. With a fault, it is rank 1's alone.

With `spawn`, it starts two ranks itself. Rank 0 prints `ready` once all are training.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SHARED_MIB = 128


def train(options):
    torch.set_num_threads(1)
    rank = dist.get_rank()
    fault = options.get("fault") if rank == 1 else None
    net = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    # Every worker reads all of this, and none has a copy of its own.
    data = TensorDataset(torch.ones(SHARED_MIB * 1024, 256))
    loader = DataLoader(data, 64, num_workers=int(options.get("workers", 0)))
    history = []
    batches = (batch for _ in itertools.count() for (batch,) in loader)
    for step, batch in enumerate(batches):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        if fault == "nan" and step >= 400:
            loss = loss * float("nan")
        loss.backward()  # backward
        optimizer.step()
        if fault == "leak":
            history.append(net(batch).square().mean())  # leak
        if fault == "straggle":
            time.sleep(0.04)  # straggle
        if fault == "crash" and step == 150:
            raise ValueError("a bad batch")
        if fault == "skip" and step == 400:
            dist.barrier()  # skip
        if "barrier" in options:
            dist.barrier()
        time.sleep(0.02)
        if step == 3 and rank == 0:
            print("ready", flush=True)
        if step == int(options.get("steps", -1)):
            dist.barrier()
            break


def spawned(rank, options):
    store = Path(options["spawn"]).as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    train(options)


if __name__ == "__main__":
    given = dict(word.partition("=")[::2] for word in sys.argv[1:])
    if "spawn" in given:
        torch.multiprocessing.spawn(spawned, (given,), nprocs=2)
    else:
        dist.init_process_group("gloo")
        train(given)
        dist.destroy_process_group()
        print("finished", os.environ["RANK"], flush=True)
