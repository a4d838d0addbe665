"""Judge by its name whether a flag, a variable or a setting holds a secret."""

from __future__ import annotations

import functools
import re
from enum import IntEnum


class Secrecy(IntEnum):
    NONE = 0
    POSSIBLE = 1  # such as `key`, which is mostly a dictionary's
    LIKELY = 2  # such as `token`, which may also be a word of a language model's
    CERTAIN = 3


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match a name's words, in lower case, joined by dashes. A service's name may follow.
_CERTAIN = re.compile(
    r"(password|passwd|passphrase|secret|credential|authorization|secret-?(id|value)"
    r"|(api|access|secret|private|account|license|wandb|openai|signing|encryption)-?key(-?pem)?"
    r"|(api|access|auth|bearer|refresh|session|security|hf|hub|github|slack)-?token)s?(?=-|$)"
)
_LIKELY = re.compile(
    r"(token|(^|-)(pass|pwd|pw|auth|cookie|dsn|webhook(-url)?|notify))$"
    r"|(^|-)token-(hf|huggingface|wandb|openai|github|gitlab|slack)$"
)
_POSSIBLE = re.compile(r"(^|-)(key|signature|sig)$|(^|-)key-(wandb|openai|anthropic|comet)$")
# Settings of language models and data sets, and settings that are only about a secret.
_HARMLESS = re.compile(
    r"(^|-)((pad|padding|eos|bos|eot|eod|unk|sep|cls|mask|stop|start|end|special|per|placeholder"
    r"|image|video|audio|next|last|first|prefix|suffix|instance|initializer|blank)-token"
    r"|(label|text|image|input|output|target|sort|metric|primary|data|state|cache|dict|public"
    r"|prompt|answer|rng|prng)-key"
    r"|(forward|backward|single|multi|two)-pass"
    r"|file|path|dir|folder|name|env|var|len|length|size|type|count|limit|ttl|expiry|timeout"
    r"|required|enabled|error|exception|prob|rate|dim|ids|provider|manager|header|endpoint)$"
)
_LONGEST = 100


def secrecy_of(name: str) -> Secrecy:
    return _secrecy_of(name[-_LONGEST:])


@functools.lru_cache(maxsize=4096)
def _secrecy_of(name: str) -> Secrecy:
    # In `secrets.seed` and `db.password`, the last part says what the value is.
    words = "-".join(_WORDS.findall(name.rpartition(".")[2])).lower()
    if _HARMLESS.search(words):
        return Secrecy.NONE
    if _CERTAIN.search(words) or re.search(r"(?i)(wandb|openai|api|hf|hub)\.(key|token)$", name):
        return Secrecy.CERTAIN
    if _LIKELY.search(words):
        return Secrecy.LIKELY
    if _POSSIBLE.search(words):
        return Secrecy.LIKELY if name.isupper() else Secrecy.POSSIBLE
    return Secrecy.NONE
