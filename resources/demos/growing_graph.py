"""A TensorFlow 1 loop that builds its accuracy ops again at every step."""

import time

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
v1.disable_eager_execution()
rng = np.random.default_rng(0)
features, labels = v1.placeholder(tf.float32, [None, 20]), v1.placeholder(tf.int64, [None])
logits = tf.matmul(features, tf.Variable(tf.zeros([20, 4])))
loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
train = v1.train.AdamOptimizer(0.01).minimize(loss)

with v1.Session() as session:
    session.run(v1.global_variables_initializer())
    print("ready", flush=True)
    for _ in range(2000):
        batch = rng.normal(size=(128, 20))
        feed = {features: batch, labels: batch[:, :4].argmax(1)}
        accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        session.run([train, accuracy], feed)
        time.sleep(0.02)
