"""Loops whose loss is 2.5, however it is weighted and scaled. A line of input names the next."""

import select
import sys
import time

LOSS = 2.5


def torch_steps():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    # Its scale changes at every step, in a circle.
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=1)
    off, saved_scale = torch.amp.GradScaler("cpu", enabled=False), scaler.scale
    weight = torch.tensor(0.25)

    def term(value):
        return model(torch.ones(2, 4)).sum() * 0 + value

    def scaled(*passes):
        for each in passes:
            each()
        scaler.step(optimizer)
        scaler.update(4.0 if scaler.get_scale() > 2**12 else None)

    def weighted():
        off.scale(term(4 * LOSS) * weight).backward()
        optimizer.step()

    def divided():
        scaled(lambda: (scaler.scale(term(8 * LOSS) * weight) / 2).backward())

    def several():
        scaled(
            lambda: (scaler.scale(term(0.5)) + scaler.scale(term(0.5))).backward(),
            lambda: torch.autograd.backward(scaler.scale([term(0.5), term(0.5)])),
            lambda: term(0.5).backward(),
        )

    @torch.compile(backend="aot_eager")
    def compiled_pass():
        (scaler.scale(term(8 * LOSS) * weight) / 2).backward()

    def compiled():
        scaled(compiled_pass)
        torch.compiler.set_stance("fail_on_recompile")

    def unseen():
        scaled(lambda: saved_scale(term(LOSS)).backward())

    return locals()


def library_steps():
    import torch
    from accelerate import Accelerator
    from lightning.fabric import Fabric
    from lightning.fabric.plugins import MixedPrecision

    torch.set_num_threads(1)
    model, weight = torch.nn.Linear(4, 1), torch.tensor(0.25)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    accelerator.scaler = torch.amp.GradScaler("cpu")  # it makes its own only for a GPU
    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    fabric = Fabric(accelerator="cpu", devices=1, plugins=precision)
    by_accelerate, by_fabric = accelerator.prepare(optimizer), fabric.setup_optimizers(optimizer)

    def loss():
        return (model(torch.ones(2, 4)).sum() * 0 + 4 * LOSS) * weight

    def accelerate():
        for _ in range(2):
            accelerator.backward(loss())
        by_accelerate.step()

    def lightning():
        fabric.backward(loss())
        by_fabric.step()

    return locals()


def tensorflow_steps():
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.layers.Dense(1)])
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(1e-6))

    def scale(value):
        return optimizer.scale_loss(value)

    def in_a_helper():
        with tf.GradientTape() as tape:
            target = scale(tf.reduce_sum(model(tf.ones((2, 4)))) * 0 + LOSS)
        optimizer.apply(tape.gradient(target, model.trainable_variables), model.trainable_variables)

    def by_another_name():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(tf.ones((2, 4)))) * 0 + 1
            target = optimizer.scale_loss(loss=loss + LOSS - 1)
        optimizer.apply(tape.gradient(target, model.trainable_variables), model.trainable_variables)

    return locals()


steps = globals()[f"{sys.argv[1]}_steps"]()
name = sys.argv[2]
steps[name]()
print("ready", flush=True)
while name:
    steps[name]()
    time.sleep(0.21)  # so that every step is read
    print("step", flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        name = sys.stdin.readline().strip()
