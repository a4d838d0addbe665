"""Trains at the pace of a job that waits for its GPU, and so leaves the cores free."""

import select
import sys

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters())
while not select.select([sys.stdin], [], [], 0.02)[0]:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
