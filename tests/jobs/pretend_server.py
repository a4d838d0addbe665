"""PyTorch on the CPU, as it behaves on a GPU server. `python pretend_server.py CASE`."""

import sys
import threading
import time
import types

import torch

GIB = 2**30
STATS = {
    "allocated_bytes": {"all": {"current": GIB, "peak": GIB}},
    "reserved_bytes": {"all": {"current": GIB, "peak": GIB}},
    "num_alloc_retries": 0,
}
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def start_cuda():
    def fraction(device):
        # It may select the device, and so open a context in any other thread.
        assert threading.current_thread() is threading.main_thread()
        return 0.25

    device = types.SimpleNamespace(name="Pretended", total_memory=16 * GIB)
    torch.cuda.is_initialized = lambda: True
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.device_count, torch.cuda.current_device = lambda: 1, lambda: 0
    torch.cuda.get_device_properties = lambda index: device
    torch.cuda.get_per_process_memory_fraction = fraction
    torch._C._cuda_memoryStats = lambda index: STATS


def train(batches):
    print("ready", flush=True)
    for _ in batches:
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    raise AssertionError("the batches ran out")


class Batch:
    """Its copy waits for the kernels that the last step has queued."""

    def to(self, *_, **__):
        threading.Event().wait(0.02)
        return self


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        return Batch().to("float32") if sys.argv[1] == "slow_dataset" else Batch()


def slow_copy():
    from accelerate.data_loader import DataLoaderShard

    loader = DataLoaderShard(Slow(), device="cpu", collate_fn=lambda batch: batch[0])
    start_cuda()
    train(loader)


slow_dataset = slow_copy


def rocm():
    torch.version.hip = "6.4"
    start_cuda()
    train(iter(lambda: time.sleep(0.02), 0))


def symbolic_input():
    """As a module is called while torch.compile traces it for a second size."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    class Waiting(torch.nn.Module):
        def forward(self, batch):
            threading.Event().wait(0.05)

    shapes = ShapeEnv()
    fake = FakeTensorMode(shape_env=shapes).from_tensor(torch.ones(5, 3), static_shapes=False)
    batch, module = torch._to_functional_tensor(fake), Waiting()
    assert (type(batch), type(batch.shape[0])) == (torch.Tensor, torch.SymInt)
    print("ready", flush=True)
    while not shapes.guards:
        module(batch)


globals()[sys.argv[1]]()
