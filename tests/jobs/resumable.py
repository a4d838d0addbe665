"""Seeded training that prints a digest of its state after each step, and can resume from a save.

A line of input makes it hang (`lock`, `update`) or fail (`oom`).
"""

import hashlib
import json
import queue
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np

orders = queue.SimpleQueue()


def report(step, arrays):
    digest = hashlib.sha1(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()
    print("ready" if step == 1 else "", f"step {step} {digest}", sep="\n", flush=True)
    time.sleep(0.01)


def hang(*_):
    print("hanging", flush=True)
    threading.Event().wait()  # hang


def restore_random(state, noise):
    version, numbers, gauss = state["python"]
    random.setstate((version, tuple(numbers), gauss))
    np.random.set_state(state["numpy"])
    noise.bit_generator.state = state["generators"]["noise"]


def pytorch(folder):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Dropout(0.3))
    model = nn.Sequential(body, nn.Linear(64, 1))
    critic, scale = nn.Linear(1, 1), torch.ones(1, requires_grad=True)
    optimizer = torch.optim.AdamW([*model.parameters(), scale], np.float64(0.01))
    second = torch.optim.SGD(critic.parameters(), 0.01, momentum=0.9)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.999**step)
    noise, step = np.random.default_rng(0), 0
    if folder:
        holders = {"model": model, "critic": critic, "schedule": schedule}
        for name, holder in (holders | {"optimizer": optimizer, "second": second}).items():
            holder.load_state_dict(torch.load(folder / f"{name}.pt", weights_only=True))
        scale.data = torch.load(folder / "parameters.pt", weights_only=True)["scale"]
        state = torch.load(folder / "random_state.pt", weights_only=True)
        restore_random(state, noise)
        torch.set_rng_state(state["torch"])
        step = json.loads((folder / "mlwatch.json").read_text())["step"]
        del holders, holder, state
        print("ready", flush=True)
    while True:
        rows = torch.randn(32, 16) * random.random() + noise.normal() + np.random.rand()
        critic(model(rows) * scale).sub(1).square().mean().backward()
        for each in (optimizer, second):
            each.step()
            each.zero_grad()
        schedule.step()
        step += 1
        report(step, [*model.state_dict().values(), *critic.state_dict().values(), scale.detach()])
        order = None if orders.empty() else orders.get().strip()
        if order == "lock":
            hang()
        elif order == "update":
            optimizer.register_step_pre_hook(hang)
        elif order == "oom":
            torch.empty(2**50)


def keras_parts(folder):
    import keras

    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((16,)), layers.Dense(32), layers.BatchNormalization(), layers.Dropout(0.3)]
    )
    state = folder and json.loads((folder / "random_state.json").read_text())
    if folder:
        seeds = [each for each in model.variables if "seed" in each.path]
        for seed, value in zip(seeds, state["keras"]["model"], strict=True):
            seed.assign(value)
        print("ready", flush=True)
    return keras, model, state


def tensorflow(folder):
    import tensorflow as tf

    keras, model, state = keras_parts(folder)
    optimizer, scale, noise = keras.optimizers.Adam(), tf.Variable(1.0), np.random.default_rng(0)
    trained = [*model.trainable_variables, scale]
    optimizer.build(trained)
    if folder:
        model.load_weights(folder / "model.weights.h5")
        tf.train.Checkpoint(optimizer=optimizer, scale=scale).read(str(folder / "variables"))
        restore_random(state, noise)
    while True:
        with tf.GradientTape() as tape:
            rows = noise.normal(size=(32, 16)).astype("float32") * random.random()
            loss = tf.reduce_mean((model(rows, training=True) * scale - 1) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, trained), trained, strict=True))
        report(int(optimizer.iterations), [*model.get_weights(), scale])


def fit(folder):
    keras, model, _ = keras_parts(folder)
    model.compile("adam", "mse")
    if folder:
        model.optimizer.build(model.trainable_variables)
        model.load_weights(folder / "model.weights.h5")
    rows = np.tile(np.random.default_rng(0).normal(size=(32, 16)), (50, 1)).astype("float32")
    told = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: report(
            int(model.optimizer.iterations), model.get_weights()
        )
    )
    model.fit(rows, np.tile(rows, 2), 32, 10**6, verbose=0, shuffle=False, callbacks=[told])


threading.Thread(target=lambda: [*map(orders.put, sys.stdin)], daemon=True).start()
random.seed(0)
np.random.seed(0)
globals()[sys.argv[1]](Path(sys.argv[2]) if sys.argv[2:] else None)
