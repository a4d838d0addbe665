"""TensorFlow episodes in which a careless remedy would change the results."""

import signal
import time

import keras
import numpy as np
import tensorflow as tf
from episodes import serve

tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
ROWS = np.random.default_rng(0).normal(size=(32, 8)).astype("float32")


def norms(*values):
    flat = [np.asarray(each, "float64") for each in tf.nest.flatten(values) if each is not None]
    # Weighted, so that a result in the wrong order differs too.
    return [float(np.linalg.norm(each.ravel() * np.arange(1, each.size + 1))) for each in flat]


def jacobian(compute):
    weights = tf.Variable(np.random.default_rng(1).normal(size=(8, 37)), dtype=tf.float32)
    return lambda: lambda: norms(compute(tf.constant(ROWS), weights))


def of_batch(rows, weights):
    with tf.GradientTape() as tape:
        tape.watch(rows)
        field = tf.tanh(rows @ weights)
    return tape.batch_jacobian(field, rows)


def of_several(rows, weights):
    unused = tf.Variable(1.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(rows)
        field = tf.sin(tf.gather(rows, [1, 5]) @ weights)
    found = tape.jacobian(field, {"rows": rows, "weights": weights, "unused": unused})
    assert found["unused"] is None
    return found, tape.gradient(field, weights)


def as_a_penalty(rows, weights):
    with tf.GradientTape() as outer:
        penalty = tf.reduce_sum(of_batch(rows, weights) ** 2)
    return outer.gradient(penalty, weights)


class Trainer:
    """Each episode starts from the same variables, the optimizer's and the seeds' included."""

    def __init__(self, policy="float32", **options):
        keras.utils.set_random_seed(0)
        layers = [
            keras.layers.Dense(16, dtype=policy),
            keras.layers.BatchNormalization(dtype=policy),
            # Keras 2 draws its masks from tf.random, and such a step is rightly refused.
            keras.layers.Dropout(0.3 if hasattr(keras, "random") else 0, dtype=policy),
            keras.layers.Dense(1),
        ]
        self.model = keras.Sequential([keras.Input((8,)), *layers])
        self.optimizer = keras.optimizers.SGD(0.005, 0.9, **options)
        self.optimizer.build(self.model.trainable_variables)
        self.variables = [*self.model.variables, *self.optimizer.variables]
        self.initial = [each.numpy() for each in self.variables]
        self.scale, self.count, self.rng = 1.0, 0, None
        self.gain = tf.Variable(1.0, trainable=False)

    def plain(self, rows):
        with tf.GradientTape() as tape:
            loss = self.scale * tf.reduce_mean(self.model(rows, training=True) ** 2) * self.gain
        weights = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    def descend(self, tape, loss):
        weights = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    def counting(self, rows):
        self.count += 1
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows) ** 2) / self.count
        return self.descend(tape, loss)

    def numpy_noise(self, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows + self.rng.normal()) ** 2)
        return self.descend(tape, loss)

    def seeded_noise(self, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows + tf.random.normal([8])) ** 2)
        return self.descend(tape, loss)

    def unseeded_noise(self, rows):
        noise = tf.random.normal([8])
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows + noise) ** 2)
        self.descend(tape, loss)
        return noise

    def branching(self, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows) ** 2)
        return self.descend(tape, loss) if loss > 0.01 else loss

    def checked(self, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self.model(rows, training=True) ** 2)
        self.descend(tape, loss)
        with tf.control_dependencies([tf.convert_to_tensor(self.optimizer.iterations)]):
            tf.debugging.assert_less(rows[0, 0], 100.0)
        return loss


def stepping(method, between=lambda trainer, number: ROWS, **options):
    def case():
        trainer = Trainer(**options)
        step = getattr(trainer, method)

        def episode():
            tf.random.set_seed(0)
            trainer.count, trainer.rng = 0, np.random.default_rng(0)
            for variable, value in zip(trainer.variables, trainer.initial):
                variable.assign(value)
            losses = []
            for number in range(12):
                try:
                    losses.append(step(tf.constant(between(trainer, number))))
                except tf.errors.InvalidArgumentError:
                    losses.append(-1.0)
            return norms(losses, trainer.variables)

        return episode

    return case


def changing_scale(trainer, number):
    trainer.scale = 1.0 if number < 8 else 0.1
    return ROWS


def frozen_halfway(trainer, number):
    trainer.model.layers[1].momentum = 0.99 if number < 8 else 0.5
    return ROWS


def one_bad_batch(trainer, number):
    return np.where(np.arange(8) == 0, 101, ROWS).astype("float32") if number == 11 else ROWS


def unseeded():
    trainer = Trainer()
    tf.random.set_seed(None)

    def episode():
        draws = {trainer.unseeded_noise(tf.constant(ROWS)).numpy().tobytes() for _ in range(12)}
        return [len(draws)]

    return episode


def interrupted():
    """A timer's handler counts all the while, also in the midst of tracing."""
    episode, heard = stepping("plain")(), []

    def on_alarm(*_):
        heard.append(1)
        signal.setitimer(signal.ITIMER_REAL, 0.002)

    def counted():
        results, count = episode(), len(heard)
        deadline = time.monotonic() + 5
        while len(heard) == count and time.monotonic() < deadline:
            pass
        return [*results, float(len(heard) > count)]

    signal.signal(signal.SIGALRM, on_alarm)
    on_alarm()
    return counted


def sweep():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")

    def episode():
        keras.utils.set_random_seed(0)
        results, numbers = [], []
        for _ in range(3):
            model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
            results += [tf.random.normal([], seed=3), keras.initializers.RandomNormal()([])]
            results += [keras.random.normal([])] if hasattr(keras, "random") else []
            model.compile("sgd", "mse")
            model.fit(ROWS, ROWS[:, 0], verbose=0, shuffle=False)
            results += [model.get_weights(), model.layers[0].compute_dtype == "bfloat16"]
            numbers.append(int(model.name.partition("_")[2] or 0))
        return norms(results, numbers[2] - numbers[0])

    return episode


def rebuilt_ops():
    graph = tf.Graph()
    with graph.as_default():
        tf.compat.v1.set_random_seed(0)
        rows, weights = tf.compat.v1.placeholder(tf.float32, [None, 8]), tf.Variable(ROWS[0])
        shrink, session = weights.assign(weights * 0.9), tf.compat.v1.Session()

    def episode():
        results = []
        with graph.as_default():
            session.run(weights.initializer)
            for _ in range(4):
                session.run(shrink)
                fed, unfed = (tf.constant(1.0) for _ in range(2))
                with tf.name_scope("report"):
                    error = tf.reduce_mean(rows * weights) * fed + unfed
                results.append(session.run(error, {rows: ROWS, fed: 5.0}))
        print("ops", graph.version, flush=True)
        time.sleep(0.02)
        return norms(results)

    return episode


serve(
    {
        "batch_jacobian": jacobian(of_batch),
        "jacobian_of_several": jacobian(of_several),
        "jacobian_as_a_penalty": jacobian(as_a_penalty),
        "dropout_and_batch_norm": stepping("plain"),
        "mixed_precision": stepping("plain", policy="mixed_float16"),
        "gradient_accumulation": stepping("plain", gradient_accumulation_steps=3),
        "changing_python_value": stepping("plain", changing_scale),
        "changing_layer_setting": stepping("plain", frozen_halfway),
        "python_counter": stepping("counting"),
        "numpy_noise": stepping("numpy_noise"),
        "seeded_noise": stepping("seeded_noise"),
        "unseeded_noise": unseeded,
        "interrupted": interrupted,
        "branch_on_a_tensor": stepping("branching"),
        "one_bad_batch": stepping("checked", one_bad_batch),
        "sweep": sweep,
        "rebuilt_ops": rebuilt_ops,
    }
)
