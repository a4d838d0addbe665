"""Inference with many nested modules. Each line of input makes ten calls, and gets an answer."""

import json
import sys
import threading

import torch
from torch import nn

ORIGINAL = nn.Module.__call__, nn.Module._call_impl
probe_calls = []


def count(frame, event, _):
    if event == "call" and frame.f_code.co_filename.startswith("<mlwatch>"):
        probe_calls.append(frame.f_code.co_name)


class Counting(nn.Sequential):
    def forward(self, batch):
        probe_calls.clear()
        sys.setprofile(count)
        try:
            return super().forward(batch)
        finally:
            sys.setprofile(None)


def serve():
    for _ in range(10):
        assert model(torch.ones(1)) == 1


model = Counting(*(nn.Sequential(nn.ReLU()) for _ in range(20)))
print("ready", flush=True)
for line in sys.stdin:
    if line == "thread\n":
        other = threading.Thread(target=serve)
        other.start()
        other.join()
    serve()
    is_restored = (nn.Module.__call__, nn.Module._call_impl) == ORIGINAL
    calls = -1 if is_restored else len(probe_calls)
    print("=", json.dumps(is_restored if line == "restored\n" else calls), flush=True)
