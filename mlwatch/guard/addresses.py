"""Where alerts go. An address is a secret, so no message repeats one."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from mlwatch.errors import InputError
from mlwatch.recording import files

if TYPE_CHECKING:
    from apprise import Apprise

LONGEST_URL = 4096
_WEBHOOKS = {"http": "json", "https": "jsons"}


def receiver_at(url: str, number: int = 1) -> Apprise:
    from apprise import Apprise

    # It would print what it cannot parse, and a launched job shares this terminal.
    logging.getLogger("apprise").disabled = True
    receiver, (scheme, _, rest) = Apprise(), url.strip().partition("://")
    as_webhook = f"{_WEBHOOKS.get(scheme, scheme)}://{rest}"
    if len(url) > LONGEST_URL or not (receiver.add(url.strip()) or receiver.add(as_webhook)):
        raise InputError(
            f"Address {number} for alerts is not one that Apprise knows.",
            hint="Give a webhook's https:// address, or one such as slack://, discord:// or "
            "mailto://. Put it in quotes.",
        )
    return receiver


def _path() -> Path:
    return platformdirs.user_config_path("mlwatch", appauthor=False) / "alerts.txt"


def saved() -> list[str]:
    try:
        return _path().read_text("utf-8-sig").split()
    except FileNotFoundError:
        return []
    except (OSError, UnicodeDecodeError) as error:
        hint = "Save it as UTF-8 that you can read, or delete it."
        raise InputError(
            f"Cannot read the addresses for alerts in {_path()}.", hint=hint
        ) from error


def save(urls: list[str]) -> None:
    for number, url in enumerate(urls, 1):
        receiver_at(url, number)
    try:
        _path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise files.cannot_write(_path(), error) from error
    with files.new_file(_path(), overwrite=True) as file:
        os.chmod(file.name, 0o600)
        file.write("".join(f"{url}\n" for url in urls).encode())
