"""A Hugging Face `Trainer` job, on a model of distilgpt2's shape with random weights."""

import tempfile

import torch
import transformers


class Announce(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 2:
            print("ready", flush=True)


torch.set_num_threads(1)
tokens = list(range(8))
with tempfile.TemporaryDirectory() as folder:
    settings = transformers.TrainingArguments(
        folder,
        max_steps=10**6,
        per_device_train_batch_size=2,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    transformers.Trainer(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)),
        settings,
        train_dataset=[{"input_ids": tokens, "labels": tokens}] * 1000,
        callbacks=[Announce()],
    ).train()
