"""Changes that keep an input's outline whole, and so reach the code behind the first checks."""

import contextlib
import json
import random

import atheris

ODD_VALUES = (
    *(None, True, "", "/", "\ud800", "\0", "9" * 5000, [], [[]], {}, {"": None}),
    *(0, 1, -1, 2**31, 2**63, -(2**63) - 1, 10**400, 1e308, -1e308, 1e-320),
    *(float("nan"), float("inf")),
)


def _places(value):
    for key in value if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from _places(value[key])


def frames(data, most, seed):
    chance, lines = random.Random(seed), data.split(b"\n")
    number = chance.randrange(len(lines))
    with contextlib.suppress(ValueError, IndexError, RecursionError):
        if chance.random() < 0.7:
            message = json.loads(lines[number])
            owner, key = chance.choice(list(_places(message)))
            owner[key] = chance.choice(ODD_VALUES)
            lines[number] = json.dumps(message).encode()
            return b"\n".join(lines)[:most]
    return atheris.Mutate(data, most)


def recordings(data, most, seed):
    """Mostly in place, since the index holds offsets."""
    chance = random.Random(seed)
    if len(data) < 64 or chance.random() < 0.1:
        return atheris.Mutate(data, most)
    size = chance.choice((1, 2, 9))
    start = chance.randrange(len(data) - size)
    old = data[start : start + size]
    new = atheris.Mutate(old, size)
    return data[:start] + new + old[len(new) :] + data[start + size :]
