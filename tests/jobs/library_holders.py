"""Memory that a library keeps for the job. `python library_holders.py NAME healthy|leaking`."""

import io
import itertools
import sys

import torch

LEAKING = sys.argv[2] == "leaking"
torch.set_num_threads(1)


def metric():
    import lightning
    import torchmetrics

    class Tagger(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(256, 1024)
            self.curve = torchmetrics.AUROC(task="binary")

        def on_train_start(self):
            print("ready", flush=True)

        def training_step(self, batch, _):
            scores = self.net(batch)
            self.curve.update(scores[:4].detach().sigmoid(), scores[:4] > 0)  # metric
            return scores.square().mean()

        def on_train_epoch_end(self):
            if not LEAKING:
                self.curve.reset()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=-1, **quiet)
    trainer.fit(Tagger(), torch.utils.data.DataLoader(torch.randn(8192, 256), 128))


def figures():
    import matplotlib.pyplot as plt

    def plot(weights):
        plt.figure(figsize=(9, 6))  # figures
        plt.hist(weights.detach().flatten(), bins=20)
        plt.savefig(io.BytesIO())
        if not LEAKING:
            plt.close()

    plt.switch_backend("agg")
    net = torch.nn.Linear(256, 256)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for step in itertools.count():
        optimizer.zero_grad()
        net(torch.randn(256, 256)).square().mean().backward()
        optimizer.step()
        if step % 400 == 0:
            plot(net.weight)
        if step == 1:
            print("ready", flush=True)


globals()[sys.argv[1]]()
