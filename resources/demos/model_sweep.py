"""A Keras sweep over learning rates, in which each model leaves memory behind."""

import keras
import numpy as np

rng = np.random.default_rng(0)
features = rng.normal(size=(192, 600)).astype("float32")
targets = features[:, :3].sum(axis=1)


def score(rate: float) -> float:
    layers = [keras.layers.Dense(width, "relu") for width in (640, 320, 160)]
    model = keras.Sequential([keras.Input((600,)), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(rate), "mse")
    return float(model.fit(features, targets, batch_size=48, verbose=0).history["loss"][-1])


keras.utils.set_random_seed(0)
best = score(1e-3)
print("ready", flush=True)
for rate in np.geomspace(1e-5, 1e-2, 500):
    best = min(best, score(float(rate)))
