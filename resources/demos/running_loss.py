"""A PyTorch classifier whose running loss keeps every autograd graph."""

import time

import torch
from torch import nn


class Trainer:
    def __init__(self) -> None:
        blocks = [nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU()) for _ in range(12)]
        self.model = nn.Sequential(*blocks, nn.Linear(64, 10))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.running_loss = torch.zeros(())

    def step(self) -> None:
        features = torch.randn(64, 64)
        loss = nn.functional.cross_entropy(self.model(features), features[:, :10].argmax(1))
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.running_loss += loss


torch.set_num_threads(1)
torch.manual_seed(0)
trainer = Trainer()
trainer.step()
print("ready", flush=True)
for _ in range(20_000):
    trainer.step()
    time.sleep(0.02)
