"""Errors for each reason why another machine cannot be watched, with the next step."""

from __future__ import annotations

from mlwatch import __version__
from mlwatch.errors import AttachError

_INSTALL = (
    "Install it there, or say how it is started: --remote-command '~/venv/bin/mlwatch', or the "
    "path field on the window's start page."
)
_SSH_ITSELF_FAILED = 255


class Unreachable(AttachError):
    """The host cannot be reached. The trouble may pass by itself, so it is worth trying again."""

    def __init__(self, host: str, cause: str) -> None:
        super().__init__(
            f"Cannot reach {host}: {cause}.", hint=f"Check that `ssh {host}` works in a terminal."
        )
        self.cause = cause


class OtherVersion(AttachError):
    def __init__(self, host: str, version: str) -> None:
        super().__init__(
            f"The mlwatch on {host} is {version}, and this one is version {__version__}. "
            "Both machines need the same version.",
            hint="On the machine with the older one, run `git pull && pip install .` in its clone "
            "of mlwatch. Running jobs need no restart.",
        )


class Garbled(AttachError):
    def __init__(self, host: str, cause: str) -> None:
        super().__init__(
            f"What {host} sent is not from mlwatch: {cause}.",
            hint="Check that the remote command starts mlwatch, and that nothing else writes to "
            "its standard output.",
        )


class Interrupted(AttachError):
    def __init__(self, host: str, *, was_sent: bool) -> None:
        outcome = (
            "mlwatch does not know whether the request was carried out."
            if was_sent
            else "Nothing was changed."
        )
        super().__init__(
            f"The connection to {host} is down. {outcome}",
            hint="Once it is back, check which remedies are active, and try again.",
        )


def explain_exit(host: str, code: int | None, said: list[str]) -> AttachError:
    """Return the error that explains why ssh exited.

    ssh gives one exit code for all its failures, so only what it printed tells them apart.
    """
    everything = "\n".join(said)
    last = said[-1].removeprefix("ssh: ").rstrip(".") if said else ""
    if code == _SSH_ITSELF_FAILED and "Host key verification failed" in everything:
        changed = "HAS CHANGED" in everything
        return AttachError(
            f"ssh does not trust {host}: its key {'has changed' if changed else 'is not known'}.",
            hint=f"Run `ssh {host}` in a terminal, and check the key that it shows.",
        )
    refusals = ("Permission denied (", "Too many authentication failures")
    if code == _SSH_ITSELF_FAILED and any(refusal in everything for refusal in refusals):
        return AttachError(
            f"{host} refused the login: {last}.",
            hint="Load your key with `ssh-add`. For a password, start mlwatch in a terminal, "
            "or set SSH_ASKPASS.",
        )
    if code is None or code < 0 or code == _SSH_ITSELF_FAILED:
        return Unreachable(host, last or "the connection closed")
    if code in (126, 127) or "No module named mlwatch" in everything:
        return AttachError(
            f"mlwatch was not found on {host} ({last}). "
            "A command run by ssh often has a shorter PATH than a login has.",
            hint=_INSTALL,
        )
    if "invalid choice: 'serve'" in everything:
        return OtherVersion(host, "an older version")
    return AttachError(
        f"The remote command on {host} ended with code {code}: {last or 'it said nothing'}.",
        hint=f"Check that it starts mlwatch. {_INSTALL}",
    )
