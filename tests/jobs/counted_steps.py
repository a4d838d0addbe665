"""Takes as many steps as each line of input says. `python counted_steps.py CASE`."""

import os
import sys
import tempfile

BATCHES_AN_EPOCH = 25


def one_rank():
    import torch.distributed as dist

    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK="0")
    store = dist.FileStore(tempfile.mktemp(), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)


def small_model():
    import torch

    torch.set_num_threads(1)
    layers = torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 4)
    return torch.nn.Sequential(*layers), torch.randn(8, 256)


def deepspeed_engine(model, optimizer, stage):
    os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    # An optional shortcut between ranks, which would take minutes to compile.
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    one_rank()
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 10**5},
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, config=config, dist_init_required=False
    )
    return engine


def zero(stage):
    import torch

    model, batch = small_model()
    groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 1e-4}]
    engine = deepspeed_engine(model, torch.optim.Adam(groups), stage)
    while True:
        for _ in range(2):
            engine.backward(engine(batch).mean())
            engine.step()
        yield 1


def zero_2():
    return zero(2)


def zero_3():
    return zero(3)


def overflowing():
    import torch

    model, batch = small_model()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu")
    while True:
        for factor in (1.0, float("inf")):
            optimizer.zero_grad()
            scaler.scale(model(batch).mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update(1024.0)
            yield 1


def eight_bit():
    import bitsandbytes

    model, batch = small_model()
    optimizer = bitsandbytes.optim.AdamW8bit(model.parameters())
    while True:
        optimizer.zero_grad()
        model(batch).mean().backward()
        optimizer.step()
        yield 1


def mirrored():
    import keras
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
        optimizer = keras.optimizers.SGD()
        optimizer.build(model.trainable_variables)

    def replica_step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(tf.ones([4, 8])))
        optimizer.apply(tape.gradient(loss, model.trainable_variables))

    while True:
        strategy.run(replica_step)  # replicas
        yield 1


def ten_at_once():
    import keras
    import numpy as np

    model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=10)
    rows = 2 * BATCHES_AN_EPOCH
    while True:
        model.fit(np.ones((rows, 8)), np.ones(rows), batch_size=2, epochs=4, verbose=0)
        yield 4 * BATCHES_AN_EPOCH


if __name__ == "__main__":
    training = globals()[sys.argv[1]]()
    next(training)
    print("ready", flush=True)
    for line in sys.stdin:
        left = int(line)
        while left > 0:
            left -= next(training)
        print("= true", flush=True)
