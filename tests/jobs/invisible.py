"""Trains with a seed in either framework, and answers questions about its own state."""

import gc
import hashlib
import inspect
import json
import pickle
import sys
import tempfile
import time
import weakref


def in_torch(compiled):
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    initial = pickle.dumps(model.state_dict())
    forward = torch.compile(model, backend="eager") if compiled == "model" else model

    def step(rows):
        optimizer.zero_grad()
        forward(rows).square().mean().backward()
        optimizer.step()

    step = torch.compile(step, backend="eager") if compiled == "step" else step

    def train():
        torch.manual_seed(0)
        model.load_state_dict(pickle.loads(initial))
        for _ in range(300):
            step(torch.randn(16, 8))
        with tempfile.TemporaryFile() as file:
            torch.save(pickle.loads(pickle.dumps(model)), file)
            file.seek(0)
            return [
                each.detach().numpy() for each in torch.load(file, weights_only=False).parameters()
            ]

    def compilations():
        return torch._dynamo.convert_frame.FRAME_COUNTER, dict(
            torch._dynamo.utils.counters["frames"]
        )

    owners = torch.nn.Module, torch.optim.Optimizer, torch.autograd, torch._dynamo.convert_frame
    return train, compilations, owners


def in_tensorflow(_):
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4), keras.layers.Dense(1)])
    optimizer, initial = keras.optimizers.SGD(), model.get_weights()

    def step(rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(rows) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, model.weights), model.weights))

    compiled = tf.function(step)

    def train():
        tf.random.set_seed(0)
        model.set_weights(initial)
        for run in [step] * 20 + [tf.function(step)] * 20 + [compiled] * 300:
            run(tf.random.normal([16, 8]))
        with tempfile.TemporaryDirectory() as folder:
            pickle.loads(pickle.dumps(model)).save(f"{folder}/model.keras")
            return keras.models.load_model(f"{folder}/model.keras").get_weights()

    owners = tf.GradientTape, tf.Graph, keras.Model, keras.callbacks.CallbackList, type(compiled)
    return train, compiled.experimental_get_tracing_count, owners


def load(framework):
    global train, compilations, owners
    train, compilations, owners = globals()[f"in_{framework}"](sys.argv[2])


if sys.argv[1] != "later":
    load(sys.argv[1])


def weights():
    return hashlib.sha256(b"".join(each.tobytes() for each in train())).hexdigest()


def functions():
    return {
        f"{number}.{name}": [id(value), str(inspect.signature(getattr(owner, name)))]
        for number, owner in enumerate(owners)
        for name, value in list(vars(owner).items())
        if inspect.isfunction(value) or type(value).__module__.startswith("_mlwatch")
    }


def is_hooked():
    values = (value for owner in owners for value in list(vars(owner).values()))
    return any("<mlwatch>" in v.__code__.co_filename for v in values if inspect.isfunction(v))


class Payload:
    pass


def is_freed_after_a_census():
    payload = Payload()
    reference = weakref.ref(payload)
    print("holding", flush=True)
    sys.stdin.readline()
    del payload
    return reference() is None


def outliving_their_function(seconds):
    """With the collector off, a frame that is caught in a cycle keeps its variables for good."""
    alive = weakref.WeakSet()

    def work():
        payload = Payload()
        alive.add(payload)
        time.sleep(0.01)

    gc.disable()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        work()
    return len(alive)


print("ready", flush=True)
for line in sys.stdin:
    print("=", json.dumps(eval(line)), flush=True)
