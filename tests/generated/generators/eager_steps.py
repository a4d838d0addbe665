"""Eager TensorFlow steps. About half are ordinary, and the rest have a side to them."""

import textwrap
from typing import NamedTuple

from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "compile-step", ["tensorflow", "keras"], 6


class Part(NamedTuple):
    setup: str = ""
    start: str = ""  # of the step, where `x` and `y` may be replaced
    loss: str = ""  # under the tape, where `loss` may be replaced
    end: str = ""  # after the update
    between: str = ""  # in the loop, where `late` is true at one step after the remedy's answer


KERAS_WEIGHTS = "\n\ndef weights():\n    return net.trainable_variables\n"
MODELS = [
    """\
first, second = tf.Variable(normal(4, 3)), tf.Variable(normal(3, 1))
net = lambda x, training: tf.tanh(x @ first) @ second
weights = lambda: [each for each in (first, second) if each.trainable]

def freeze():
    first._trainable = not first.trainable
""",
    """\
class Tied(tf.Module):
    def __init__(self):
        self.parts = {"in": tf.Variable(normal(4, 3))}
        self.gains = [1.0, 0.5]

    def __call__(self, x, training):
        hidden = tf.tanh(x @ self.parts["in"]) * self.gains[1]
        return tf.reduce_sum(hidden @ tf.transpose(self.parts["in"]), 1, keepdims=True)

net = Tied()

def freeze():
    net.gains[1] *= 0.5
"""
    + KERAS_WEIGHTS,
    """\
net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh"), keras.layers.Dense(1)])

def freeze():
    net.layers[0].trainable = not net.layers[0].trainable
"""
    + KERAS_WEIGHTS,
    """\
dense = keras.layers.Dense(3, use_bias=False)
norm, dropout = keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)
net = keras.Sequential([keras.Input((4,)), dense, norm, dropout, keras.layers.Dense(1)])

def freeze():
    norm.momentum, dropout.rate = np.float32(0.5), np.exp(-1)
"""
    + KERAS_WEIGHTS,
    """\
class Net(keras.Model):
    sharpness = 1.0

    def __init__(self):
        super().__init__()
        self.body, self.head = keras.layers.Dense(3), keras.layers.Dense(1)

    def call(self, x, training=False):
        return self.head(tf.tanh(self.body(x) * self.sharpness))

net = Net()
net(normal(1, 4))

def freeze():
    Net.sharpness *= 0.5
    net.body.kernel.trainable = False
"""
    + KERAS_WEIGHTS,
]
BY_HAND = """\
def update(gradients, variables):
    for gradient, variable in zip(gradients, variables):
        variable.assign_sub(0.05 * gradient)
"""
BY_OPTIMIZER = """\
optimizer = keras.optimizers.{}
optimizer.build(weights())

def update(gradients, variables):
    optimizer.apply_gradients(zip(gradients, variables))
"""
UPDATES = [
    BY_HAND,
    BY_HAND,
    BY_OPTIMIZER.format("SGD(0.05)"),
    BY_OPTIMIZER.format("SGD(0.02, momentum=0.5, clipnorm=1.0)"),
    BY_OPTIMIZER.format("Adam(0.01, epsilon=1e-3)"),
]


def setting(setup, read, change):
    """A value that the step only reads, and that the job changes now and then."""
    return Part(setup, loss=f"loss = loss * {read}", between=f"if late:\n    {change}")


def late_effect(setup, effect):
    """Something that the step starts to do only once the remedy is in force."""
    flag = "flags['on'] = late"
    return Part(
        f"flags = {{'on': False}}\n{setup}", end=f"if flags['on']:\n    {effect}", between=flag
    )


# With these the step can be compiled.
ORDINARY = [
    Part(between="if late:\n    freeze()"),
    Part(between="if late:\n    freeze()\nif since_answer() == 8:\n    freeze()"),
    Part(
        "mean = keras.metrics.Mean()", end="mean(loss)", between="if late:\n    mean.reset_state()"
    ),
    Part("count = tf.Variable(0)", end="count.assign_add(1)"),
    Part(loss="terms = [loss]\nterms.append(0.1 * loss)\nloss = tf.add_n(terms)"),
    Part(loss="loss += 0.01 * sum(tf.nn.l2_loss(each) for each in weights())"),
    Part(loss="loss = tf.cond(loss > 1.0, lambda: tf.sqrt(loss), lambda: loss)"),
    Part(loss="loss += keras.losses.Huber()(y, net(x, training=False))"),
    Part("draws = tf.random.Generator.from_seed(1)", start="x = x + 0.1 * draws.normal([4])"),
    Part(between="keep(np.random.rand(), random.random(), tf.random.normal([]))"),
    Part(between="if late:\n    keras.utils.set_random_seed(3)"),
    Part(between="if late:\n    rows = rows[:5]"),
    Part(between="if late:\n    weights()[-1].assign(0.5 * weights()[-1])"),
    Part(
        "@tf.custom_gradient\ndef damped(x):\n    return x, lambda up: up * damping[0]\n"
        "damping = [0.5]",
        loss="loss = damped(loss)",
        between="if late:\n    damping[0] = 0.1",
    ),
    Part("@tf.function\ndef soften(x):\n    return tf.math.log1p(x)", loss="loss = soften(loss)"),
    Part(
        "@contextlib.contextmanager\ndef scaled(by):\n    gains.append(by)\n    yield\n"
        "    gains.pop()\ngains = [1.0]",
        loss="with scaled(0.5):\n    loss = loss * gains[-1]",
    ),
    Part(
        end="tf.debugging.assert_less(tf.reduce_max(y), 50.0)",
        between="if late:\n    rows[0, 4] = 60",
    ),
    setting("tag = tf.Variable(0.0)\ntag.gain = 1.0", "tag.gain", "tag.gain = 0.3"),
    setting("scale = 1.0", "scale", "scale = 0.3"),
    setting("decay = np.float32(1)", "decay", "decay = np.exp(np.float32(-1))"),
    setting("factor = tf.constant(1.0)", "factor", "factor = factor * 0.3"),
    setting("table = np.ones(2, 'float32')\nview = table[1:]", "table[1]", "view *= 0.3"),
    setting(
        "tree = {'a': [{'b': 1.0}]}\nleaf = tree['a'][0]", "tree['a'][0]['b']", "leaf['b'] = 0.3"
    ),
    setting("args = argparse.Namespace(gain=1.0)", "args.gain", "args.gain = 0.3"),
    setting("extra = types.SimpleNamespace()", "getattr(extra, 'gain', 1.0)", "extra.gain = 0.3"),
    setting("recent = collections.deque([1.0], 2)", "min(recent)", "recent.append(0.3)"),
    setting("tasks = {'a'}", "(0.3 if 'b' in tasks else 1.0)", "tasks.add('b')"),
    setting("warm = lambda: 1.0", "warm()", "warm = lambda: 0.3"),
    setting("def rate(box=[1.0]):\n    return box[0]", "rate()", "rate.__defaults__[0][0] = 0.3"),
    setting(
        "ratio = functools.partial(lambda by: by, by=1.0)", "ratio()", "ratio.keywords['by'] = 0.3"
    ),
    setting("old, new = tf.Variable(1.0), tf.Variable(0.3)", "old", "old, new = new, old"),
    setting(
        "class Slots:\n    __slots__ = ('gain',)\nslots = Slots()\nslots.gain = 1.0",
        "slots.gain",
        "slots.gain = 0.3",
    ),
    setting(
        "class Plan:\n    epoch = 0\n    @property\n    def gain(self):\n"
        "        return 0.3**self.epoch\nplan = Plan()",
        "plan.gain",
        "plan.epoch += 1",
    ),
    setting(
        "def make():\n    level = 1.0\n    def lower():\n        nonlocal level\n"
        "        level = 0.3\n    return (lambda: level), lower\nlevel, lower = make()",
        "level()",
        "lower()",
    ),
    setting("", "(keras.backend.epsilon() * 1e7)", "keras.backend.set_epsilon(3e-8)"),
]
# With these it cannot, at once or from some step on.
TREACHEROUS = [
    Part("history = {'loss': []}", end="history['loss'].append(loss)"),
    Part("log = []\nrecord = log.append", end="record(1)"),
    Part("last = {}", end="last['x'] = x"),
    Part("window = collections.deque([0] * 3, 3)", end="window.append(loss)"),
    Part("seen = collections.Counter()", end="seen.update(['steps'])"),
    Part("totals = np.zeros(2)", end="np.add(totals, 1, out=totals)"),
    Part("def tick():\n    tick.calls += 1\ntick.calls = 0", end="tick()"),
    Part("class Stats:\n    steps = 0", end="Stats.steps += 1"),
    Part("ticks = itertools.count(1)", loss="loss = loss / next(ticks)"),
    Part("hooks, heard = [lambda loss: heard.append(1)], []", end="[h(loss) for h in hooks]"),
    Part(start="x = x + np.float32(np.random.rand())"),
    Part(start="x = x * random.choice([1.0, 1.0, 1.0, 0.5])"),
    Part(start="x = x + normal(4)"),
    Part(start="x = x + tf.random.normal([4])"),
    Part(start="x = x + tf.random.normal([4], seed=1)"),
    Part(end="print('stepped')"),
    Part("stream = iter(tf.data.Dataset.range(10**6))", start="x *= float(1 + next(stream) % 2)"),
    Part(
        "source = iter(tf.data.Dataset.range(10**6))",
        end="next(source)",
        between="keep(next(source))",
    ),
    Part("calls = []", end="tf.py_function(lambda: calls.append(1), [], [])"),
    Part("clock = [0]", loss="loss = loss / (1 + clock[0] // 4)", between="clock[0] = step"),
    Part(
        "spikes = []\ndef spike():\n    spikes.append(1)\n    return tf.constant(0.0)",
        end="tf.cond(y[0, 0] > 5, spike, lambda: tf.constant(1.0))",
        between="if late:\n    rows[0, 4] = 6",
    ),
    Part(
        loss="if hasattr(loss, 'numpy') and y[0, 0] > 5:\n    loss = loss * 0.0",
        between="if late:\n    rows[0, 4] = 6",
    ),
    Part(
        loss="if tf.boolean_mask(y, y > 5).shape[0] == 1:\n    loss = loss * 0.0",
        between="if late:\n    rows[0, 4] = 6",
    ),
    Part(start="x *= 0.5"),
    Part(start="x *= y", between="rows[:, 4] = 0.5 if late else 1.0"),
    Part(
        "class Noted(keras.layers.Layer):\n    def call(self, x):\n"
        "        self.add_loss(0.1 * x)\n        return x\nnoted = Noted()",
        loss="loss = noted(loss) + noted.losses[-1]",
        between="keep(noted.losses[-1:])",
    ),
    Part(
        "callbacks, told = [], []",
        end="for callback in callbacks:\n    callback(loss)",
        between="if late:\n    callbacks.append(told.append)",
    ),
    late_effect("notes = []", "notes.append(loss)"),
    late_effect("shared = {}\nalias = shared", "shared.setdefault('first', loss)"),
    late_effect("", "print('checkpoint')"),
    late_effect("", "np.random.seed(5)"),
    late_effect("", "raise KeyError('stop')"),
    late_effect("", "freeze()"),
]
# How the batch is passed: the arguments, the parameters, and the step's first line.
PASSING = [
    ("tf.constant(x), tf.constant(y)", "x, y", ""),
    ("x, y=y", "x, y", ""),
    ("{'x': tf.constant(x), 'y': y}", "batch", "x, y = batch['x'], batch['y']"),
    ("Pair(x, tf.constant(y))", "batch", "x, y = batch"),
    ("Batch(tf.constant(x), tf.constant(y))", "batch", "x, y = batch.x, batch.y"),
]
RESULTS = [
    "loss",
    "loss",
    "None",
    "{'loss': loss, 'rows': len(variables)}",
    "Pair(loss, gradients)",
]
SOURCE = """\
import argparse, collections, contextlib, dataclasses, functools, itertools, random, types

import keras
import numpy as np
import tensorflow as tf
from harness import keep, since_answer, steps

keras.utils.set_random_seed({seed})
keras.backend.set_epsilon(1e-7)
rng = np.random.default_rng({seed})
Pair = collections.namedtuple("Pair", "x y")

@dataclasses.dataclass
class Batch:
    x: object
    y: object

def normal(*shape):
    return rng.normal(size=shape).astype("float32")

{setup}

{step}

for step in steps():
    rows, late = normal(8, 5), since_answer() == {late}
{between}
    x, y = rows[:, :4].copy(), rows[:, 4:].copy()
    try:
        keep(train_step({arguments}), x)
    except (KeyError, tf.errors.InvalidArgumentError) as error:
        keep(type(error).__name__)
    {after}
keep(weights(), np.random.rand(), random.random(), tf.random.normal([]))
"""
STEP = """\
{unpack}
{start}
with tf.GradientTape() as tape:
    loss = tf.reduce_mean((net(x, training=True) - y) ** 2)
{loss}
variables = weights()
gradients = tape.gradient(loss, variables)
update(gradients, variables)
{end}
return {result}"""
# Where the step lives, how deeply it is indented, and what the loop does afterwards.
HOMES = [
    ("def train_step({parameters}):\n{body}", 1, ""),
    (
        "class Trainer:\n    def __init__(self):\n        self.losses, self.rng = [], rng\n\n"
        "    def step(self, {parameters}):\n{body}\n\n"
        "trainer = Trainer()\ntrain_step = trainer.step",
        2,
        "trainer.losses.append(step)",
    ),
    (
        "def make_step(net, update):\n    def step({parameters}):\n{body}\n    return step\n\n"
        "train_step = make_step(net, update)",
        2,
        "",
    ),
]


def generate(rng):
    parts = rng.sample(ORDINARY, rng.randint(1, 3))
    if rng.random() < 0.45:
        parts.append(rng.choice(TREACHEROUS))

    def lines(field, depth=0):
        text = "\n".join(filter(None, (getattr(part, field) for part in parts)))
        return textwrap.indent(text, "    " * depth)

    arguments, parameters, unpack = rng.choice(PASSING)
    home, depth, after = rng.choice(HOMES)
    body = STEP.format(
        unpack=unpack,
        start=lines("start"),
        loss=lines("loss", 1),
        end=lines("end"),
        result=rng.choice(RESULTS),
    )
    source = SOURCE.format(
        seed=rng.randrange(1000),
        setup="\n".join([rng.choice(MODELS), rng.choice(UPDATES), lines("setup")]),
        step=home.format(parameters=parameters, body=textwrap.indent(body, "    " * depth)),
        late=rng.randint(2, 4),
        between=lines("between", 1),
        arguments=arguments,
        after=after,
    )
    return Program(source, rounding=1e-3, steps_before=1, steps_after_undo=rng.choice([0, 1]))
