"""Seeded training that keeps a block of each step, and goes back to the old ones.

Arguments: what it keeps, the KiB of each, and the number of steps.
"""

import hashlib
import sys
import threading
import time

import numpy as np

kind, width, count = sys.argv[1], 4 * int(sys.argv[2]), int(sys.argv[3])
if kind == "tensorflow":
    import tensorflow as tf

    weights = tf.Variable(tf.random.stateless_normal((64, width), (0, 0)))

    def learn(rows):
        with tf.GradientTape() as tape:
            features = tf.tanh(rows @ weights)
        weights.assign_sub(1e-4 * tape.gradient(features, weights))
        return features
else:
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = torch.nn.Linear(64, width)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def learn(rows):
        features = model(torch.from_numpy(rows)).tanh()
        optimizer.zero_grad()
        features.square().mean().backward()
        optimizer.step()
        if kind == "text":
            return features.detach().numpy().tobytes()
        return features.detach().numpy().copy() if kind == "numpy" else features.detach()


def add_one_to_old_ones():
    while True:
        for index in range(0, len(bank) - 1, 3):
            bank[index][:, 1:] += 1
            counts[index] += 1
            if stop.is_set():
                return


bank, counts, noise, stop = [], [0] * count, np.random.default_rng(0), threading.Event()
writer = threading.Thread(target=add_one_to_old_ones, daemon=True)
if kind == "threads":
    writer.start()
digest, began = hashlib.sha1(), time.monotonic()
print("ready", flush=True)
for step in range(count):
    kept = learn(noise.normal(size=(64, 64)).astype("float32"))
    bank.append(kept.zero_() if kind == "threads" else kept)  # keep
    if step % 20 == 19 and kind not in ("threads", "text"):
        old = bank[step // 3]
        if kind != "tensorflow":
            old[0] *= 2
        digest.update(np.asarray(old).tobytes())
    print("step", step, flush=True)
    time.sleep(0.015)
print("seconds", time.monotonic() - began)
if kind == "threads":
    stop.set()
    writer.join()
    print("lost", sum(int((each[:, 1:] != n).sum()) for each, n in zip(bank, counts, strict=True)))
for each in bank if kind != "text" else ():
    digest.update(np.asarray(each).tobytes())
print("result", digest.hexdigest(), flush=True)
