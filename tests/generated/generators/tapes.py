"""TensorFlow programs that keep their tapes, and may reach them again by many routes."""

from mlwatch.remedies import Options
from tests.generated.program import Program

REMEDY, IMPORTS, QUICK = "release-tapes", ["tensorflow"], 4
READS_SOURCE = True
# How an entry is made, and how its tape and its loss are taken out of `entry`.
ENTRIES = [
    ("(tape, loss)", "entry[0]", "entry[1]"),
    ("{'tape': tape, 'loss': loss}", "entry['tape']", "entry['loss']"),
    ("Record(tape, loss)", "entry.data", "entry.loss"),
    ("Pair(tape, loss)", "entry.shape", "entry.loss"),
    ("types.SimpleNamespace(size=tape, loss=loss)", "entry.size", "entry.loss"),
]
# How the holder gets another name, and then the way to it.
ROUTES = [
    ("pass", "held"),
    ("other = held", "other"),
    ("stats['log'] = held", "stats['log']"),
    ("stats.update(log=held)", "stats['log']"),
    ("fetch = lambda kept=held: kept", "fetch()"),
    ("fetch = held.copy", "fetch()"),
    ("box = types.SimpleNamespace(); setattr(box, 'inner', held)", "box.inner"),
    ("pass", "globals()['he' + 'ld']"),
    ("pass", "getattr(sys.modules[__name__], 'held')"),
    ("pass", "sys.modules[__name__].held"),
    ("pass", "list(reversed(held))"),
    ("pass", "sorted(held, key=id)[:0] + held"),
]
LATE = [
    "keep({tape}.gradient({loss}, weights))",
    "keep(differentiate({tape}, {loss}))",
    "method = {tape}.gradient; keep(method({loss}, weights))",
    "with {tape} as again: more = {loss} * 2\n    keep(again.gradient(more, weights))",
    "keep(len({tape}.watched_variables()))",
    "keep(getattr({tape}, 'grad' + 'ient')({loss}, weights))",
]
SOURCE = """\
import collections
import dataclasses
import sys
import types

import tensorflow as tf
from harness import keep, steps

Pair = collections.namedtuple("Pair", "shape loss")


@dataclasses.dataclass
class Record:
    data: object
    loss: object


def differentiate(recording, value):
    return recording.gradient(value, weights)


def study(step):
    with tf.GradientTape(persistent=True) as tape:
        loss = tf.reduce_mean(tf.tanh(tf.ones([4, 4]) / (step + 1) @ weights))
    weights.assign_sub(0.1 * tape.gradient(loss, weights))
    held.append({entry})
    {also}


weights, held, stats, spare = tf.Variable(tf.eye(4) * {scale}), [], {{}}, []
{alias}
for step in steps():
    study(step)
for entry in {route}[:6]:
    {late}
"""


def generate(rng):
    entry, tape, loss = rng.choice(ENTRIES)
    is_dead = rng.random() < 0.5
    alias, route = ROUTES[0] if is_dead else rng.choice(ROUTES)
    late = "print(float({loss}))" if is_dead else rng.choice(LATE)
    also = rng.choice(["pass"] * 4 + ["spare.append(tape)", "stats['last'] = held[-1]"])
    source = SOURCE.format(
        entry=entry,
        also=also,
        scale=rng.randint(1, 9),
        alias=alias,
        route=route,
        late=late.format(tape=tape, loss=loss),
    )
    return Program(source, Options(target="held"), steps_before=6, more_steps=6)
