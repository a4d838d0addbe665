"""Masks the values on a command line that look like secrets."""

from __future__ import annotations

import re
from collections.abc import Sequence

MASK = "***"

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDING = re.compile(
    r"(password|passwd|passphrase|secret|token|credentials?|authorization)$"
)
# However the words are joined, as in --secretkey and --api_keys.
_SECRET_PHRASE = re.compile(
    r"((api|access|secret|private|account|license|wandb)keys?(pem)?|secret(id|value))$"
)
_SECRET_WORDS = {"key", "pass", "pwd", "pw", "auth", "cookie", "signature", "sig", "dsn", "webhook"}
_SECRET_WORDS |= {"notify"}  # mlwatch's own, in the command line of a shell that it watches
# Settings of language models and data sets, such as --pad-token and --label-key.
_HARMLESS = re.compile(
    r"(^|-)((pad|eos|bos|unk|sep|cls|mask|stop|start|end|special|per|placeholder)-token"
    r"|(label|text|image|input|output|target|sort|metric|primary|data|state)-key"
    r"|(forward|backward|single|multi|two)-pass)$"
)
_QUOTED_OR_BARE = r"""(?P<value>"[^"]*"|'[^']*'|(?:(?:Bearer|Basic|Token) +)?[^\s&,;"'}]+)"""
# Within one argument: a shell line, JSON, a header or the query of a URL.
_INNER_NAME = re.compile(r"""(?<![\w.-])(?P<name>[\w.-]+)(?P<link>["']?\s*[=:]\s*| +)""")
_INNER_VALUE = re.compile(_QUOTED_OR_BARE)
_ASSIGNMENT = re.compile(r"(?P<name>[\w.+-]+)=.", re.DOTALL)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^\s/]+(?=@)")
_URL_TOKEN = re.compile(r"(://)[^/\s:@]{20,}(?=@)")
_KNOWN_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}"
    r"|glpat-[\w-]{20,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|wandb_v1_\w{20,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|(?<=hooks\.slack\.com/services/)[\w/]+)"
)


def _names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or _HARMLESS.search("-".join(words)):
        return False
    named = _SECRET_ENDING.search(words[-1]) or _SECRET_PHRASE.search("".join(words))
    return words[-1] in _SECRET_WORDS or bool(named)


def _mask_inside(text: str) -> str:
    text = _URL_TOKEN.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", text))
    parts, done = [], 0
    for found in _INNER_NAME.finditer(text):
        is_named = found["link"].strip() or found["name"].startswith("-")
        if found.start() >= done and is_named and _names_a_secret(found["name"]):
            value = _INNER_VALUE.match(text, found.end())
            if value and not value[0].startswith(("--", MASK)):
                parts += [text[done : value.start()], MASK]
                done = value.end()
    return _KNOWN_TOKEN.sub(MASK, "".join(parts) + text[done:])


def mask_secrets(cmdline: Sequence[str]) -> list[str]:
    masked, previous = [], ""
    for argument in cmdline:
        follows_flag = re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("--")
        assignment = _ASSIGNMENT.match(argument)
        if follows_flag and _names_a_secret(previous):
            masked.append(MASK)
        elif assignment and _names_a_secret(assignment["name"]):
            masked.append(f"{assignment['name']}={MASK}")
        else:
            masked.append(_mask_inside(argument))
        previous = argument
    return masked
