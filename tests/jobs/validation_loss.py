"""A running validation loss, whose graphs are whole: no backward pass has used them."""

import time

import torch
from torch import nn


class Trainer:
    def __init__(self) -> None:
        self.model = nn.Sequential(nn.Linear(96, 192), nn.GELU(), nn.Linear(192, 10))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.validation_loss = torch.zeros(())

    def loss_on(self, rows: int) -> torch.Tensor:
        features = torch.randn(rows, 96)
        return nn.functional.cross_entropy(self.model(features), features[:, :10].argmax(1))

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.loss_on(512).backward()
        self.optimizer.step()
        self.validation_loss += self.loss_on(48)


torch.set_num_threads(1)
torch.manual_seed(0)
trainer = Trainer()
trainer.step()
print("ready", flush=True)
for _ in range(20_000):
    trainer.step()
    time.sleep(0.025)
