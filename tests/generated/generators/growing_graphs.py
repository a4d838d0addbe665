"""TensorFlow 1 loops that add ops to their graph in every step."""

import textwrap

from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "reuse-ops", ["tensorflow"], 6
PIECES = [
    "keep(session.run(tf.reduce_mean(residual * residual), feed))",
    "keep(session.run(tf.reduce_sum(tied * weights) + tf.reduce_sum(frozen)))",
    "keep(session.run(tf.reduce_mean(residual) * np.float32(0.5) ** step, feed))",
    "scale = 0.0 if since_answer() < 3 else -0.0\nkeep(session.run(1 / tf.constant(scale)))",
    "keep(session.run(tf.cast(weights, tf.float64 if step % 2 else tf.float16)))",
    "fed, unfed = (tf.constant(1.0) for _ in range(2))\nkeep(session.run(fed - unfed, {fed: 5}))",
    "weights, frozen = frozen, weights\nkeep(session.run(tf.nn.l2_loss(weights)))",
    "keep(session.run(tf.gradients(tf.reduce_sum(tf.tanh(residual)), [tied]), feed))",
    "keep(session.run(tf.random_normal([2], seed=1) + 1))",
    "keep(session.run(tf.nn.dropout(tf.ones([6]), rate=0.5)))",
    "session.run(frozen.assign(frozen * 0.9))",
    "session.run(tf.train.GradientDescentOptimizer(0.01).minimize(tf.nn.l2_loss(tied)))",
    "with tf.control_dependencies([count.assign_add(1)]):\n    after = count.read_value() + 0\n"
    "keep(session.run(after))",
    "extra = tf.placeholder_with_default(2.0, [])\n"
    "keep(session.run(extra * 2, {extra: 3} if step % 2 else {}))",
    "keep(session.run(tf.py_func(lambda: np.float32(step), [], tf.float32, stateful=False)))",
    "keep(session.run(tf.cond(tf.reduce_sum(tied) > 0, lambda: tied * 2, lambda: -tied)))",
    "keep(session.run(tf.while_loop(lambda i: i < 3, lambda i: i + 1, [tf.constant(0)])))",
    "tf.add_to_collection('terms', tf.reduce_sum(tied))\n"
    "keep(session.run(tf.add_n(tf.get_collection('terms'))))",
    "with tf.name_scope('report'):\n    keep(session.run(tf.square(tf.reduce_max(tied))))",
    "keep(session.run(tf.gradients(damped(tied * 2, 0.5**step), tied)))",
    "shaped = tf.identity(rows)\nsize = 2 + step % 2\nshaped.set_shape([size, 3])\n"
    "keep(session.run(tf.shape(shaped), {rows: table[:size]}))",
    # Ops of different steps that meet in one run.
    "inputs.append(tf.constant(1.0))\nkeep(session.run(tf.add_n(inputs), {inputs[0]: 5}))",
    "copies.append(tied * 2)\nkeep(session.run(tf.gradients(tf.add_n(copies), copies[0])))",
    "labels[tf.reduce_min(tied)] = step\nkeep(len(labels))",
    "now = tf.square(tied)\nkeep(session.run(now, {previous: table[:3, :1]}))\nprevious = now",
    "probe = tf.identity(count, name='probe')\nkeep(session.run(probe.name))",
    "keep(session.run(tf.summary.scalar('size', tf.norm(tied))))",
    "keep(session.run(tf.raw_ops.RandomUniform(shape=[1], dtype=tf.float32, seed=1, seed2=2)))",
]
SOURCE = """\
import numpy as np
import tensorflow.compat.v1 as tf
from harness import keep, since_answer, steps

table = np.random.default_rng({seed}).normal(size=(4, 3)).astype("float32")
inputs, copies, labels = [], [], {{}}
config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
config.graph_options.rewrite_options.disable_meta_optimizer = {quick}

def damped(x, by):
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda up: up * by))(x)

with tf.Graph().as_default(), tf.Session(config=config) as session:
    tf.set_random_seed({seed})
    rows = tf.placeholder(tf.float32, [None, 3])
    weights = tied = tf.Variable(table[:3, :1], use_resource={resource})
    frozen, count = tf.Variable(table[:3, 1:2], trainable=False), tf.Variable(0)
    residual, previous = rows @ weights - 1, tf.zeros([3, 1])
    update = tf.train.GradientDescentOptimizer(0.01).minimize(tf.nn.l2_loss(residual))
    feed = {{rows: table}}
    session.run(tf.global_variables_initializer())
    for step in steps():
        session.run(update, feed)
{pieces}
    keep(session.run([weights, frozen, count]))
    keep(session.run(tf.random_uniform([2])))
"""


def generate(rng):
    source = SOURCE.format(
        seed=rng.randrange(1000),
        quick=rng.random() < 0.9,  # optimising each new graph takes most of the time
        resource=rng.random() < 0.7,
        pieces=textwrap.indent("\n".join(rng.sample(PIECES, rng.randint(1, 3))), " " * 8),
    )
    return Program(source, more_steps=5, steps_after_undo=rng.choice([0, 2]))
