"""TensorFlow Jacobians of many shapes, from tapes in many states."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "chunk", ["tensorflow"], 3
FIELDS = [
    "tf.tanh(rows @ weights)",
    "tf.sin(rows @ weights) * scale",
    "tf.nn.softmax(rows @ tied) + rows @ weights",
    "tf.tanh(rows @ tf.stop_gradient(weights))",
    "tf.gather(tf.tanh(rows @ weights), [0, 1, 1], axis=1)",
    "rows[:, :1] * tf.reduce_sum(tf.gather(weights, [0, 2]), 0)",
    "tf.reshape(tf.tile(tf.nn.relu(rows @ weights), [1, 2]), [len(rows), 2, -1])",
    "clipped(tf.tanh(rows @ weights))",
    "compiled(rows)",
    "tf.nn.dropout(rows @ weights, 0.3, seed=1)",
    "tf.cast(tf.tanh(rows @ weights), tf.float64)",
    "tf.ones([len(rows), 3], rows.dtype)",
]
CALLS = [
    "tape.batch_jacobian(field, rows)",
    "batch_jacobian(field, source=rows, unconnected_gradients='zero')",
    "tape.jacobian(field, weights)",
    "tape.jacobian(field[0], [weights, tied, rows])",
    "tape.jacobian(field[:2], {'weights': weights, 'unused': unused})",
    "tape.jacobian(field[0], (frozen, unused, rows), tf.UnconnectedGradients.ZERO)",
    "tape.jacobian(target=field[1], sources=rows, parallel_iterations=2)",
]
CHANGES = [
    "pass",
    "scale = np.float32(0.9) ** step",
    "weights, frozen = frozen, weights",
    "weights.assign(weights * 0.9)",
]
SOURCE = """\
import numpy as np
import tensorflow as tf
from harness import keep, steps

tf.random.set_seed(0)
rng = np.random.default_rng({seed})
weights = tied = tf.Variable(rng.normal(size=(4, {width})).astype("{dtype}"))
frozen = tf.Variable(weights * 0.5, trainable=False)
unused = tf.Variable([1.0, 2.0], dtype="{dtype}")
scale, history = 1.0, []


@tf.custom_gradient
def clipped(x):
    return tf.identity(x), lambda upstream: tf.clip_by_value(upstream, -0.5, 0.5)


@tf.function
def compiled(x):
    return tf.tanh(x @ tied)


for step in steps():
    rows = tf.constant(rng.normal(size=({batch}, 4)).astype("{dtype}"))
    with {outer}:
        with tf.GradientTape(persistent={persistent}) as tape:
            tape.watch(rows)
            field = {field}
            {early}
        batch_jacobian = tape.batch_jacobian
        {between}
        try:
            found = {call}
        except (ValueError, LookupError) as error:
            found = None
            keep(type(error).__name__)
        parts = [each for each in tf.nest.flatten(found) if each is not None]
        penalty = sum((tf.reduce_sum(tf.cast(x, tf.float32) ** 2) for x in parts), tf.zeros([]))
    history.append(found)
    try:
        keep({late})
    except RuntimeError:
        keep("the tape is used up")
    {change}
"""


def generate(rng):
    is_nested, is_early = rng.random() < 0.15, rng.random() < 0.1
    source = SOURCE.format(
        seed=rng.randrange(1000),
        width=rng.choice([3, 7, 20, 37]),
        batch=rng.choice([2, 3]),
        dtype=rng.choice(["float32", "float32", "float64"]),
        outer="tf.GradientTape() as outer" if is_nested else "tf.name_scope('plain')",
        persistent=is_early or rng.random() < 0.5,
        field=rng.choice(FIELDS),
        early="keep(tape.jacobian(field[0], tied))" if is_early else "pass",
        between=rng.choice(["pass", "pass", "weights.assign_add(0.1 * tf.ones_like(weights))"]),
        call=rng.choice(CALLS),
        late="outer.gradient(penalty, weights)" if is_nested else "tape.gradient(field, weights)",
        change=rng.choice(CHANGES),
    )
    options = Options(budget=rng.choice([1, 20_000, 60_000, None]))
    return Program(source, options, rounding=1e-4, steps_before=0, more_steps=2)
