"""Opens a line of the user's code in their editor."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

from mlwatch.errors import InputError

KNOWN_EDITORS = {
    "code": "--goto {file}:{line}",
    "codium": "--goto {file}:{line}",
    "cursor": "--goto {file}:{line}",
    "zed": "{file}:{line}",
    "subl": "{file}:{line}",
    "pycharm": "--line {line} {file}",
    "kate": "--line {line} {file}",
    "gnome-text-editor": "+{line} {file}",
    "gedit": "+{line} {file}",
    "gvim": "+{line} {file}",
    "emacs": "+{line} {file}",
}
SETTING_HINT = "Set the command in File > Preferences, such as: code --goto {file}:{line}"


def open_in_editor(file: str, line: int, command: str = "") -> None:
    """Open a file at a line in the user's editor.

    `command` may hold `{file}` and `{line}`, and runs without a shell.
    """
    path = Path(file).absolute()
    if not path.is_file():
        raise InputError(
            f"There is no {file} on this machine.",
            hint="The recording keeps the lines around the fault, which are shown here.",
        )
    try:
        words = shlex.split(command or _installed_editor())
        if not any("{file}" in word for word in words):
            words.append("{file}")
        arguments = [w.replace("{line}", str(line)).replace("{file}", str(path)) for w in words]
        quiet = subprocess.DEVNULL
        editor = subprocess.Popen(arguments, stdin=quiet, stdout=quiet, start_new_session=True)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot start the editor: {error}.", hint=SETTING_HINT) from error
    if editor.wait():
        raise InputError(f"{words[0]} ended with code {editor.returncode}.", hint=SETTING_HINT)


def _installed_editor() -> str:
    """Return the command for a known editor that is installed.

    The desktop's default program is never used, since it may run a script rather than show it.
    """
    wished = [Path(os.environ.get(name, "").split(" ")[0]).name for name in ("VISUAL", "EDITOR")]
    for name in [*wished, *KNOWN_EDITORS]:
        if name in KNOWN_EDITORS and shutil.which(name):
            return f"{name} {KNOWN_EDITORS[name]}"
    raise InputError("No known editor is installed.", hint=SETTING_HINT)
