"""Turn an address into Apprise's receivers. An address is a secret, so no message repeats one."""

from __future__ import annotations

import logging
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mlwatch.errors import InputError

if TYPE_CHECKING:
    from apprise import NotifyBase

LONGEST_URL = 4096
HINT = "Give a webhook's https:// address, or one such as slack://, discord:// or mailto://."
_WEBHOOKS = {"http": "json", "https": "jsons"}
_NEXT_ADDRESS = re.compile(r",\s*(?=\w+://)")
_OWN_OPTION = re.compile(r"[-+:].*|user|pass|password|port")  # beside each service's own list


def receivers_at(url: str, number: int) -> list[NotifyBase]:
    if receivers := find_receivers(url):
        return receivers
    raise InputError(
        f"Address {number} for alerts is not one that Apprise knows.",
        hint=f"{HINT} Put it in quotes.",
    )


def find_receivers(url: str) -> list[NotifyBase]:
    """Return a receiver for each recipient or channel, or none if the address cannot work.

    Apprise reports failure if any one of them fails, so a retry would repeat it to the others.
    """
    # It would print what it cannot parse, and a launched job shares this terminal.
    logging.getLogger("apprise").disabled = True
    if len(url) > LONGEST_URL:
        return []
    try:
        found = [_receivers(each) for each in _NEXT_ADDRESS.split(url.strip())]
    except ValueError:  # such as a port that is no number
        return []
    return [receiver for each in found for receiver in each] if all(found) else []


def _receivers(url: str) -> list[NotifyBase]:
    from apprise import Apprise
    from apprise.plugins import url_to_dict

    settings = url_to_dict(url)  # type: ignore[no-untyped-call]
    if settings is None:
        return _webhook(url)
    whole = Apprise.instantiate(dict(settings))
    if whole is None:
        return []
    if settings["schema"] in _WEBHOOKS.values():
        _keep_query(whole, url)
    if len(whole) == 1:
        return [whole]
    targets = (one for each in settings.get("targets") or () for one in each.split(","))
    parts = (Apprise.instantiate(settings | {"targets": [one]}) for one in dict.fromkeys(targets))
    singles = [part for part in parts if part is not None and len(part) == 1]
    return singles if len(singles) == len(whole) else [whole]


def _webhook(url: str) -> list[NotifyBase]:
    """Build the receiver for a plain webhook URL.

    Apprise would take the query for its own options, so it is given only the host to parse.
    """
    from apprise import Apprise

    parts = urlsplit(url)
    if parts.scheme not in _WEBHOOKS or not parts.hostname or parts.port == 0:
        return []
    webhook: Any = Apprise.instantiate(f"{_WEBHOOKS[parts.scheme]}://{parts.netloc}")
    if webhook is None:
        return []
    webhook.fullpath = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return [webhook]


def _keep_query(webhook: Any, url: str) -> None:
    """Restore the query of a `json://` address: Apprise drops all but its own options."""
    pairs = ((pair.partition("=")[0], pair) for pair in urlsplit(url).query.split("&") if pair)
    options = webhook.template_args
    if kept := [pair for key, pair in pairs if not (key in options or _OWN_OPTION.fullmatch(key))]:
        webhook.fullpath += f"?{'&'.join(kept)}"
