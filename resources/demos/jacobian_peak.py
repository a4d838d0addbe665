"""TensorFlow Jacobians that briefly need many times the memory of their result."""

import time

import tensorflow as tf

tf.random.set_seed(0)
weights = [tf.Variable(tf.random.normal(shape) / 20) for shape in ([48, 768], [768, 96])]


def roughness(points: tf.Tensor) -> float:
    with tf.GradientTape() as tape:
        tape.watch(points)
        field = tf.tanh(points @ weights[0]) @ weights[1]
    return float(tf.norm(tape.batch_jacobian(field, points)))


roughness(tf.random.normal([4, 48]))
print("ready", flush=True)
for _ in range(1500):
    roughness(tf.random.normal([768, 48]))
    time.sleep(0.3)
