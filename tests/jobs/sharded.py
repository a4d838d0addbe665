"""Two ranks of FSDP2 on gloo. The second is a child of the first."""

import multiprocessing
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def train(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512, bias=False) for _ in range(2)))
    mesh = init_device_mesh("cpu", (2,))
    for part in (*model, model):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters())
    print("ready", flush=True)
    while True:
        optimizer.zero_grad()
        model(torch.randn(4, 512)).mean().backward()
        optimizer.step()


if __name__ == "__main__":
    store = tempfile.mktemp()
    multiprocessing.get_context("fork").Process(target=train, args=(1, store), daemon=True).start()
    train(0, store)
