"""Find where the secrets are in a text.

The text comes from the job, so every search here must take linear time. A pattern either begins
only at the start of a word, or stops at its own next beginning, or has a bound on its length.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from mlwatch.recording.secrets.naming import Secrecy, secrecy_of

Span = tuple[int, int]

MASK = "***"
_MASKED = re.compile(r"\*\*\*\d*")

_TOKENS = (
    r"(?:hf|api_org|gsk|r8|npm)_[A-Za-z0-9]{20,}",
    r"(?:gh[pousr]|github_pat|wandb_v1|[sr]k_live|dckr_pat)_\w{20,}",
    r"sk-(?:(?:proj|ant|or|svcacct|admin)-[\w-]{20,}|(?:[a-z]{1,8}-)?[A-Za-z0-9]{20,}[\w-]*)",
    r"(?:glpat-|pypi-AgE|nvapi-|AIza|ya29\.)[\w-]{20,}",
    r"(?:xai-|dapi)[A-Za-z0-9]{32,}",
    r"(?:xox[a-z]|xapp)-[\w-]{10,}",
    r"A[KS]IA[A-Z0-9]{16}",
    r"(?<!-)(?<!_)eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",
)
# A word also begins after `\n` in a string's source, and after `%3D` in an address.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D))"
# Part of an address. A quote ends it only where it closes a string.
_IN_URL = r"""(?:[^\s/"']|["'](?![\s\])},:]))"""
_BASE64 = "[A-Za-z0-9+/=]"
_BASE64_START = rf"(?:(?<!{_BASE64})(?<![\\*])|(?<=\\n))"  # not within an escape or a mask
# In each, the group is the secret. The text before it saves a search where that is absent.
_SHAPES = tuple(
    (sign, re.compile(pattern))
    for sign, pattern in (
        ("", rf"(?=[hagrnwsdpAyxe]){_WORD_START}({'|'.join(_TOKENS)})"),
        ("@", rf"://[^\s/:\"']*+:({_IN_URL}+|(?!\d+/|/)(?:{_IN_URL}|(?<!:)/){{1,100}}?)@"),
        ("@", r"://([^\s/:@\"']{20,}+)(?::x-oauth-basic|:)?@(?![\w.-]{1,80}\.core\.windows\.net)"),
        ("hooks.slack.com", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]+)"),
        ("/api/webhooks/", r"/api/webhooks/\d+/([\w-]+)"),
        ("/webhookb2/", r"/webhookb2/([\w@/-]+)"),
        ("api.telegram.org", r"api\.telegram\.org/bot([\w:-]+)"),
        ("://", r"\b(?:slack|discord|tgram|msteams)://([\w:/-]{16,})"),
        ("earer", r"\b[Bb]earer +((?=[\w.~+/-]{0,40}[\d_A-Z])[\w.~+/-]{8,}=*)"),
        ("curl", r"\bcurl\b[^\n]{0,200}? (?:-u|--user)[ =]['\"]?[\w.@-]{1,80}:([^\s\"']+)"),
        # The last line of a private key, where an excerpt lacks the first.
        (
            "PRIVATE KEY",
            rf"{_BASE64_START}({_BASE64}++)(?:\\[nr]|[\s\"']){{1,80}}"
            r"-----END [A-Z ]{0,20}PRIVATE KEY",
        ),
    )
)
_KEY_BLOCK = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,8}-----((?:(?!-----).)*)", re.S
)
_KEY_PART = re.compile(rf"{_BASE64_START}{_BASE64}{{20,}}")
_KEY_LINE = re.compile(rf"""(?m)^[ \t]*+b?["']?({_BASE64}{{64}}|{_BASE64}{{70}})(?:\\n)?["']?$""")

_NAMED = re.compile(
    r"""(?x)
    (?:(?<![\w.\\-])|(?<=\\[nrt])) (?P<name> (?i:(?:api|access|secret)\ (?=key|token))? [\w.-]++ )
    (?=(?P<link>
        (?: \\?["']\]? | :\ ?str(?:\ \|\ None)? | \ provided )? [ \t]*+ (?P<sign>[=!:]?=|:) [ \t]*+
        (?: (?:SecretStr)?\(\s{0,80}+ (?P<user>["'][\w.@-]{1,80}["'],\ ?)? (?=[rbf]?["']) )?
      | (?P<comma> ["'],\s{0,80}+ (?P<default>(?:type=str,\s{0,80}+)?default=)? ) (?=["'])
      | [ ]++
    ))"""
)
_SCHEME = r"(?:(?:Bearer|Basic|Token)\ +)?"
_QUOTED = re.compile(
    r"""[rbf]{0,2}(?P<quote>\\?["'])(?:(?P=quote){2})?"""
    r"(?P<value>(?:(?!(?P=quote))(?:\\.|[^\\\n]))*+)"
)
_BARE_LETTER = r"""[^\s&,;"'}\\]"""
_BARE_START = re.compile(rf"{_SCHEME}{_BARE_LETTER}{{1,200}}")
_BARE_REST = re.compile(rf"{_BARE_LETTER}*")
# What stands for a secret, and is none: a mask, a variable, a gap in a format, or no value.
_STAND_IN = re.compile(
    rf"{_SCHEME}(\*\*\*\d*[)\]>.]*|\$[A-Z_]+|\$[{{(].*|\{{[\w.]*(\}}|\[.*|\(.*)?|%s|%\(\w+\)s|)"
    r"|(?i:none|null|true|false|lambda|str|bearer|basic)[):\]]*|<[^>]*>"
)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|(self|args|cfg|config|opts?|os)\.[\w.]+\)*|[(\[{=`].*")
_SECRETS_NAME = re.compile(r"[A-Za-z_.]+\)*")
_WORDS = re.compile(r"[a-z_-]{,20}")
_RUN = re.compile(r"[A-Za-z0-9+/]{8,}")


def is_mask(text: str) -> bool:
    return bool(_MASKED.fullmatch(text))


def by_shape(text: str) -> Iterator[Span]:
    """Find the secrets that their form gives away: tokens, private keys and parts of URLs."""
    for sign, shape in _SHAPES:
        for found in shape.finditer(text) if sign in text else ():
            if not _STAND_IN.fullmatch(found[1][:200]):
                yield found.span(1)
    for block in _KEY_BLOCK.finditer(text):
        yield from (part.span() for part in _KEY_PART.finditer(text, *block.span(1)))
    for line in _KEY_LINE.finditer(text):
        if _is_random(line[1]) and line[1] not in (line[1].lower(), line[1].upper()):
            yield line.span(1)


def by_name(text: str) -> Iterator[Span]:
    """Find values after a secret's name, in a shell line, a header, a URL, JSON or code."""
    done = 0
    for named in _NAMED.finditer(text):
        secrecy = secrecy_of(named["name"])
        if secrecy and named.start() >= done and (span := _value_after(named, secrecy)):
            yield span
            done = span[1]


def _value_after(named: re.Match[str], secrecy: Secrecy) -> Span | None:
    text, name, start = named.string, named["name"], named.end("link")
    is_flag = name.startswith("-")
    # Two strings side by side are a name and its value only in a command or the environment.
    if named["comma"] and not (is_flag or name.isupper()):
        return None
    if named["user"] and not name.lower().endswith(("auth", "credentials")):
        return None
    if quoted := _QUOTED.match(text, start):
        span, value = quoted.span("value"), quoted["value"]
        if value.startswith((" ", ",", ")", "]")):  # that quote closed a string
            return None
        if named["comma"] and not named["default"] and _names_a_setting(value):
            return None
    elif bare := _BARE_START.match(text, start):
        span, value = bare.span(), bare[0]
        if _names_a_setting(value) if is_flag else _is_code(value, name):
            return None
    else:
        return None
    secrecy = _in_context(named, secrecy, value, is_quoted=bool(quoted))
    if _STAND_IN.fullmatch(value[:200]) or not _could_be_one(value[:200], secrecy):
        return None
    rest = None if quoted else _BARE_REST.match(text, span[1])
    return span[0], rest.end() if rest else span[1]


def _in_context(named: re.Match[str], secrecy: Secrecy, value: str, *, is_quoted: bool) -> Secrecy:
    """Adjust a name's secrecy for its context: higher in a flag or a URL, lower in a sentence."""
    before = named.string[named.start() - 1 : named.start()]
    is_in_query = named["link"] == "=" and before in ("?", "&")
    if named["name"].startswith("-") or is_in_query or named["user"]:
        return Secrecy.CERTAIN
    if not (named["sign"] or named["comma"]):  # "the token expired", "wrong password 'abc'"
        return secrecy if is_quoted and secrecy == Secrecy.CERTAIN else Secrecy.POSSIBLE
    if named["sign"] == ":" and secrecy == Secrecy.LIKELY and _WORDS.fullmatch(value):
        return secrecy if is_quoted else Secrecy.NONE  # "no token: retrying"
    return secrecy


def _names_a_setting(value: str) -> bool:
    is_variable = value.isupper() and "_" in value and value.replace("_", "").isalpha()
    return is_variable or bool(re.match(r"--|-[a-z]$", value))


def _is_code(value: str, name: str) -> bool:
    """Return whether `value` is code, and so no secret.

    A traceback quotes lines such as `login(token=token)` and `password = getpass()`.
    """
    is_passed_on = _SECRETS_NAME.fullmatch(value) and value.rstrip(")").endswith(name.lower())
    return bool(is_passed_on or _CODE.fullmatch(value))


def _could_be_one(value: str, secrecy: Secrecy) -> bool:
    if secrecy in (Secrecy.NONE, Secrecy.CERTAIN):
        return secrecy == Secrecy.CERTAIN
    if secrecy == Secrecy.POSSIBLE:
        return _is_random(value)
    is_vocabulary = value.startswith(("<", "[")) or " " in value or not value.isascii()
    has_digit = any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    is_long = len(value) >= (6 if has_digit else 8) and not re.fullmatch(r"[\d.e+-]{,12}", value)
    return _is_random(value) or (is_long and not is_vocabulary)


def _is_random(value: str) -> bool:
    """Return whether `value` looks random: it is long, or keeps mixing letters with digits.

    Names such as `layer1.weight` and `resnet50` do not.
    """
    return any(
        len(re.findall(r"\d[A-Za-z]", run)) >= 2 or (len(run) >= 24 and not run.islower())
        for run in _RUN.findall(value)
        if run.count("/") * 8 < len(run)
    ) or bool(re.search(r"[0-9a-f]{32}", value))
