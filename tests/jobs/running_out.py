"""Steps until it is told how to run out of memory."""

import select
import sys
import time

# As c10/cuda/CUDACachingAllocator.cpp words it.
CUDA_MESSAGE = (
    "CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 79.11 GiB of "
    "which 612.00 MiB is free. Including non-PyTorch memory, this process has 78.50 GiB memory in "
    "use. Of the allocated memory 76.02 GiB is allocated by PyTorch, and 1.98 GiB is reserved by "
    "PyTorch but unallocated. If reserved but unallocated memory is large try setting "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
)


def run_out(how):
    if how == "tensorflow":
        import tensorflow as tf

        tf.random.uniform([2**20, 2**20, 256])
    elif how == "tf.function":
        import tensorflow as tf

        tf.function(tf.random.uniform)(tf.constant([2**20, 2**20, 256]))
    elif how == "cuda":
        import torch

        raise torch.OutOfMemoryError(CUDA_MESSAGE)
    while how == "kernel":
        hoard.append(b"x" * 2**20)
        time.sleep(0.005)


hoard = [b"x" * 2**20 + bytes([n]) for n in range(30)]
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    pass
run_out(sys.stdin.readline().strip())
