"""Training loops that libraries run. `python library_training.py LIBRARY healthy|leaking`."""

import itertools
import os
import sys
import tempfile

import numpy as np

LEAKING = sys.argv[2] == "leaking"
batches = itertools.count()


def announce():
    if next(batches) == 1:
        print("ready", flush=True)


def hugging_face():
    import torch
    import transformers

    class Embeddings(transformers.TrainerCallback):
        def __init__(self):
            self.snapshots = []

        def on_step_end(self, args, state, control, model=None, **_):
            announce()
            if LEAKING:
                self.snapshots.append(model.lm_head.weight[:4000].detach().clone())  # hugging_face

    torch.set_num_threads(1)
    name = "distilbert/distilgpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)("A monitor watches a job.").input_ids
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder, max_steps=10**6, per_device_train_batch_size=2, save_strategy="no", report_to=[]
        )
        transformers.Trainer(
            transformers.AutoModelForCausalLM.from_pretrained(name),
            settings,
            train_dataset=[{"input_ids": tokens, "labels": tokens}] * 1000,
            callbacks=[Embeddings()],
        ).train()


def lightning():
    import lightning
    import torch

    class Regressor(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 256))

        def training_step(self, batch, _):
            loss = (self.net(batch) - batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    class Inputs(lightning.Callback):
        def __init__(self):
            self.seen = []

        def on_train_batch_end(self, trainer, module, outputs, batch, index):
            announce()
            if LEAKING:
                self.seen.append(batch)  # lightning

    torch.set_num_threads(1)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=-1, callbacks=[Inputs()], **quiet)
    trainer.fit(Regressor(), torch.utils.data.DataLoader(torch.randn(8192, 256), 32))


def keras_on(backend):
    os.environ["KERAS_BACKEND"] = backend
    import keras

    class Kernels(keras.callbacks.Callback):
        def __init__(self):
            self.by_batch = {}

        def on_train_batch_end(self, batch, logs=None):
            announce()
            if LEAKING:
                self.by_batch[len(self.by_batch)] = self.model.get_weights()[0]  # keras

    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    rows = np.ones((20_000, 64), "float32")
    model.fit(
        rows, rows[:, 0], epochs=10**6, verbose=0, callbacks=[Kernels()], validation_split=0.1
    )


library, _, backend = sys.argv[1].partition("-")
keras_on(backend) if backend else globals()[library]()
