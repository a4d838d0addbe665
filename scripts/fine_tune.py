"""Fine-tunes the last block of distilgpt2 on Python's manual, for the pictures in docs/images."""

import argparse
import os
import tempfile
from pydoc_data.topics import topics

import torch
import transformers

MODEL = "distilbert/distilgpt2"
TOKENS, TRAINING_ROWS, EVALUATION_ROWS = 12, 80, 24


class Announcer(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 3:
            os.write(1, b"training\n")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--learning-rate", type=float, default=4e-4)
    parser.add_argument("--batch-size", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer(" ".join(" ".join(topics.values()).split()[:5000]), verbose=False).input_ids
    pieces = (ids[start : start + TOKENS] for start in range(0, len(ids) - TOKENS, TOKENS))
    rows = [{"input_ids": piece, "labels": piece} for piece in pieces]
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    model.requires_grad_(False).transformer.h[-1].requires_grad_(True)
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=20,
            learning_rate=options.learning_rate,
            warmup_steps=20,
            per_device_train_batch_size=options.batch_size,
            per_device_eval_batch_size=options.batch_size,
            logging_steps=5,
            eval_strategy="epoch",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        trainer = transformers.Trainer(
            model,
            settings,
            train_dataset=rows[:TRAINING_ROWS],
            eval_dataset=rows[-EVALUATION_ROWS:],
            callbacks=[Announcer()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()


if __name__ == "__main__":
    main()
