"""A TensorFlow sensitivity study whose log keeps each batch's gradient tape."""

import time

import tensorflow as tf

tf.random.set_seed(0)
first, second = tf.Variable(tf.random.normal([64, 256])), tf.Variable(tf.random.normal([256, 1]))
log: list[tuple[float, tf.GradientTape]] = []


def study(batch: tf.Tensor) -> None:
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(batch)
        score = tf.tanh(batch @ first) @ second
    sensitivity = float(tf.reduce_max(tf.abs(tape.gradient(score, batch))))
    log.append((sensitivity, tape))


print("ready", flush=True)
for _ in range(15_000):
    study(tf.random.normal([64, 64]))
    time.sleep(0.03)
