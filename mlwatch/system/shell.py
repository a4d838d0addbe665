"""Whether only Python would read the PYTHONPATH that a command is given.

mlwatch adds its probe to that variable only where this is certain, since a script that reads it,
as in `${PYTHONPATH:-src}`, would run differently. So whatever is not known here counts as reading
it: a sourced file, another script, `make`, or a command in a variable.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from itertools import dropwhile, takewhile

from mlwatch.recording.commands import is_python_launcher

MOST_SCRIPT_BYTES = 2**16
_PYTHON = re.compile(r"python(3[\d.]*t?)?(\.exe)?", re.IGNORECASE)
# With these Python ignores the variable, and so leaves the probe's entry in it.
_ISOLATING = re.compile(r"-[bBdiOPqsuvx]*[IES].*")
_SHELLS = {"sh", "bash", "dash", "ash"}
# Each runs the command that follows its own options.
_WRAPPERS = {
    *("env", "exec", "ionice", "mpiexec", "mpirun", "nice", "nohup", "numactl", "setsid"),
    *("stdbuf", "taskset", "time", "timeout", "unshare", "uv", "xargs"),
}
_WRAPPERS_OWN = re.compile(r"-.*|[\d.,-]+[smhd]?|\w+=.*|run")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}
_HARMLESS = {
    *(":", "[", "cat", "cd", "cp", "date", "echo", "exit", "false", "for", "grep", "hostname"),
    *("ls", "mkdir", "mv", "nvidia-smi", "printf", "pwd", "rm", "shift", "sleep", "tee", "test"),
    *("touch", "true", "ulimit", "wait"),
}
_WORD = r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\s;&|()<>'"\\])+"""
_TOKEN = re.compile(rf"#[^\n]*|\d*[<>]+&?[ \t]*{_WORD}|({_WORD})|([;&|()\n])|(\S)", re.DOTALL)
_HARMLESS_OUTPUT = re.compile(
    r"\$\((?:pwd|date|dirname|hostname|nproc|realpath|seq)\b[^();&|\n]*\)"
)
_OBSCURE = re.compile(r"\$\(|\$'|\$\{!|`|<<|/environ|[<>][ \t]*\S*PYTHONPATH")
_ASSIGNMENT = re.compile(r"\w+=")
# The probe's entry stays first, and Python takes it out again.
_APPENDING = re.compile(r'^PYTHONPATH="?\$(?:PYTHONPATH|\{PYTHONPATH\})"?:')
# With these options an unset variable is an error, or each value is printed.
_STRICT = re.compile(r"\b(?:set|\w*sh) (?:.* )?(?:-\w*[ux]|nounset|xtrace)")


def only_python_reads_path(command: list[str]) -> bool:
    words = _unwrapped(command)
    if not words or any("PYTHONPATH" in word for word in command[: -len(words)]):
        return False
    if not (_PYTHON.fullmatch(_program(words)) or _program(words) in _SHELLS):
        first_line = _text_of(shutil.which(words[0]) or words[0]).partition("\n")[0]
        if not first_line.startswith("#!"):
            return False
        words = _unwrapped([*first_line[2:].split(), shutil.which(words[0]) or words[0]])
    return _is_plain_shell(words) if _program(words) in _SHELLS else _is_python(words)


def _program(words: list[str]) -> str:
    return os.path.basename(words[0]) if words else ""


def _unwrapped(words: list[str]) -> list[str]:
    while _program(words) in _WRAPPERS:
        words = list(dropwhile(_WRAPPERS_OWN.fullmatch, words[1:]))
    return words


def _is_python(words: list[str]) -> bool:
    before_script = takewhile(
        lambda word: word not in ("-c", "-m") and ".py" not in word, words[1:]
    )
    is_isolated = any(map(_ISOLATING.fullmatch, before_script))
    return bool(_PYTHON.fullmatch(_program(words))) and not is_isolated


def _text_of(path: str) -> str:
    """Return the text of a short regular file, or "" for anything else.

    Reading a pipe would take the script away from its shell.
    """
    is_file = os.path.isfile(path) and not path.startswith(("/dev/", "/proc/"))
    is_short = is_file and os.path.getsize(path) <= MOST_SCRIPT_BYTES
    if not is_short or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _is_plain_shell(words: list[str]) -> bool:
    options = list(takewhile(lambda word: word.startswith("-"), words[1:]))
    letters, script = set("".join(options)), words[1 + len(options) :]
    if not script or not letters <= set("-ceux") or "BASH_ENV" in os.environ:
        return False
    text = script[0] if "c" in letters else _text_of(script[0])
    text = _HARMLESS_OUTPUT.sub(lambda found: found[0][2:-1].replace(" ", "_"), text)
    may_append = letters.isdisjoint("ux") and not _STRICT.search(text)
    if not text or _OBSCURE.search(text):
        return False
    return all(_is_plain(command, may_append) for command in _commands_in(text))


def _commands_in(text: str) -> list[list[str]]:
    """Split a script into commands, as words still quoted, without comments or redirections."""
    commands: list[list[str]] = [[]]
    for word, separator, stray in _TOKEN.findall(text.replace("\\\n", "")):
        if separator:
            commands.append([])
        elif stray:  # such as an open quote
            commands.append(["?"])
        elif word:
            commands[-1].append(word)
    return commands


def _is_plain(command: list[str], may_append: bool) -> bool:
    command = list(dropwhile(_KEYWORDS.__contains__, command))
    rest = list(dropwhile(_ASSIGNMENT.match, command))
    is_export = rest[:1] == ["export"]
    # An assignment that stands alone would not be exported, if the variable was not set before.
    exported = len(command) if is_export else len(command) - len(rest) if rest else 0
    for place, word in enumerate(command):
        if "PYTHONPATH" in (_APPENDING.sub("", word) if may_append and place < exported else word):
            return False
    if not rest:
        return True
    if is_export or rest[0] == "set":  # either may also print every variable
        return len(rest) > 1 and "-p" not in rest
    words = _unwrapped(shlex.split(" ".join(rest)))
    is_launcher = is_python_launcher(["python", _program(words)])
    return rest[0] in _HARMLESS or is_launcher or _is_python(words)
