"""Seeded steps in mixed precision, each with a digest. `python gpu_steps.py DEVICE`.

Between steps it answers each line of input: `peak`, `pause`, `history` or `oom`.
"""

import hashlib
import itertools
import json
import select
import sys
import time

import torch
from torch import nn

DEVICE, BATCH, WIDE = sys.argv[1], 2048, 4096
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(32, WIDE), nn.Tanh(), nn.Linear(WIDE, 32)).to(DEVICE)
optimizer = torch.optim.Adam(model.parameters())
scaler = torch.amp.GradScaler(DEVICE)


def answer(value):
    print("=", json.dumps(value), flush=True)


def gaps():
    """The offset and size of each free block, by its segment's address."""
    return {
        segment["address"]: [
            [block["address"] - segment["address"], block["size"]]
            for block in segment["blocks"]
            if block["state"] == "inactive"
        ]
        for segment in torch.cuda.memory_snapshot()
    }


def obey(order):
    if order == "peak":
        answer(torch.cuda.max_memory_allocated())
    elif order == "pause":
        answer(gaps())
        sys.stdin.readline()
    elif order == "history":
        torch.cuda.memory._record_memory_history(stacks="python")
        answer(True)
    elif order == "oom":
        torch.empty(2**46, dtype=torch.uint8, device=DEVICE)  # too much


for step in itertools.count():
    optimizer.zero_grad()
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = model(torch.randn(BATCH, 32, device=DEVICE)).float().square().mean()
    scaler.scale(loss).backward()  # the peak
    scaler.step(optimizer)
    scaler.update()
    digest = hashlib.sha1(bytes(model[2].bias.detach().cpu().view(torch.uint8).tolist()))
    print("ready" if step == 1 else "", f"step {step} {digest.hexdigest()}", sep="\n", flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        obey(sys.stdin.readline().strip())
    time.sleep(0.02)
