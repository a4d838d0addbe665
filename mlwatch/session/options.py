"""How a job is to be watched: one value, from the command line or the window to the probe.

It goes whole over ssh, and whole to the probe, so nothing on the way needs to know its fields.
"""

from __future__ import annotations

import msgspec


class WatchOptions(msgspec.Struct, frozen=True, kw_only=True):
    apply: tuple[str, ...] = ()  # remedies to put in force from the start
    auto: bool = False  # apply remedies and save the weights as memory runs out
    user_code: tuple[str, ...] = ()  # installed packages and paths that count as the user's
    values: bool = True  # record the loss and the job's other scalars
    require_probe: bool = False  # fail, where the job could only be measured from outside
    investigate: bool = True  # measure variables and trace steps without being asked
    keep: bool = True  # with no file named, add the recording to the automatic ones
    unattended: bool = False  # nobody looks at it, so a healthy job may be sampled less often

    @property
    def applies_remedies(self) -> bool:
        return bool(self.apply or self.auto)


DEFAULTS = WatchOptions()
FOR_A_QUESTION = WatchOptions(investigate=False, keep=False)
