"""How closely a session looks into each of its processes."""

from typing import NamedTuple


class Scrutiny(NamedTuple):
    investigate: bool = True  # take censuses and traces unasked
    user_code: tuple[str, ...] = ()  # installed packages and paths that count as the user's
    values: bool = True  # record the loss and the job's other scalars
