"""Searches that build one Keras model after another, among things that a reset would disturb."""

import textwrap

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "clear-session", ["tensorflow", "keras"], 2
# Each is a setup, and an expression that must go on where it left off.
SEQUENCES = [
    ("", "tf.random.shuffle(tf.range(10), seed=42)"),
    ("", "tf.random.normal([2], seed=7)"),
    ("", "tf.random.uniform([2])"),
    ("", "tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2)"),
    ("", "tf.nn.dropout(tf.ones(8), 0.5, seed=3)"),
    ("noise = tf.function(lambda: tf.random.normal([2], seed=5))", "noise()"),
    ("jitter = tf.function(lambda: tf.random.uniform([2]))", "jitter()"),
    ("draws = tf.random.Generator.from_seed(1)", "draws.normal([2])"),
    ("order = tf.data.Dataset.range(9).shuffle(9, seed=1).batch(9)", "next(iter(order))"),
    ("dropout = keras.layers.Dropout(0.5)", "dropout(tf.ones(8), training=True)"),
    ("", "keras.initializers.RandomNormal()([2])"),
    ("", "keras.random.normal([2]) if hasattr(keras, 'random') else None"),
    ("_first = number(keras.layers.Dense(1))", "number(keras.layers.Dense(1)) - _first"),
    ("_graph = tf.compat.v1.get_default_graph()", "tf.compat.v1.get_default_graph() is _graph"),
    ("keras.mixed_precision.set_global_policy('float64')", "keras.layers.Dense(1).compute_dtype"),
    (
        "keras.utils.get_custom_objects()['own'] = abs",
        "keras.utils.get_custom_objects()['own'](-1)",
    ),
    ("ring = [tf.Variable(1.0)]\nring.append(ring)", "ring[1][0].assign_add(1.0)"),
]
# The layers before the head: new ones, a frozen one that all models share, or a trained one.
BODIES = ["keras.layers.Dense(2 + step % 2)", "frozen", "shared", "shared(inputs) + shared"]
BY_HAND = """\
with tf.GradientTape() as tape:
    loss = tf.reduce_mean(model(rows) ** 2)
weights = model.trainable_variables
for gradient, weight in zip(tape.gradient(loss, weights), weights):
    weight.assign_sub(0.1 * gradient)"""
BY_FIT = """\
model.compile("sgd", "mse", run_eagerly={eagerly})
noting = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: keep({sequence}))
keep(model.fit(rows, rows[:, :1], verbose=0, shuffle=False, callbacks=[noting]).history)"""
SOURCE = """\
import keras
import mlwatch
import numpy as np
import tensorflow as tf
from harness import keep, since_answer, steps

keras.utils.set_random_seed({seed})
keras.mixed_precision.set_global_policy("float32")
rows = np.random.normal(size=(4, 3)).astype("float32")
number = lambda layer: int(layer.name.partition("_")[2] or 0)
{setup}
frozen, shared = keras.layers.Dense(2, trainable=False), keras.layers.Dense(2)
kept, late = [], None
keep({before})

for step in steps():
    inputs = keras.Input((3,))
    model = keras.Model(inputs, keras.layers.Dense(1)({body}(inputs)))
{training}
    keep(model.get_weights(), {during})
    {afterwards}
    mlwatch.step()
keep({before}, [each(rows) for each in kept])
"""
AFTERWARDS = [
    "pass",
    "kept.append(model)",
    "keep(late and late[0].gradient(late[1], late[2]))\n"
    "    with tf.GradientTape() as tape:\n"
    "        late = tape, tf.reduce_sum(model(rows)), model.trainable_variables",
]


def generate(rng):
    chosen = rng.sample(SEQUENCES, 4)
    # Some are used only before the remedy comes and at the very end, so that it never sees them.
    expressions = [f"({expression})" for _, expression in chosen]
    by_fit = BY_FIT.format(eagerly=rng.random() < 0.5, sequence=expressions[-1])
    source = SOURCE.format(
        seed=rng.randrange(1000),
        setup="\n".join(setup for setup, _ in chosen),
        before=", ".join(expressions),
        during=", ".join(expressions[: rng.choice([0, 0, 1, 2])]),
        body=rng.choice(BODIES),
        training=textwrap.indent(by_fit if rng.random() < 0.08 else BY_HAND, "    "),
        afterwards=rng.choice(AFTERWARDS),
    )
    return Program(source, Options(once=rng.random() < 0.15), steps_before=1, more_steps=2)
