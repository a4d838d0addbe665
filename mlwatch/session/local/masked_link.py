"""A link to the probe that masks secrets in names, as the recording does."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from mlwatch.attach import Link
from mlwatch.probes.wire import Message
from mlwatch.recording.secrets import Masker


class MaskedLink(Link):
    """A link that masks secrets in each reply, and restores the job's real names in each request.

    So a holder's path agrees with the source that fills it, and a remedy still finds that holder.
    """

    def __init__(self, link: Link, masker: Masker) -> None:
        self._link, self._masker = link, masker

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link, name)

    def send(self, command: str, **fields: Any) -> tuple[int, Future[Message]]:
        number, reply = self._link.send(command, **self._masker.unmasked(fields))
        masked: Future[Message] = Future()

        def pass_on(done: Future[Message]) -> None:
            try:
                masked.set_result(self._masked(done.result(), command))
            except Exception as error:
                error.args = self._masker.value(error.args)
                masked.set_exception(error)

        reply.add_done_callback(pass_on)
        return number, masked

    def _masked(self, reply: Message, command: str) -> Message:
        if command == "source" and isinstance(source := reply.get("text"), str):
            return reply | {"text": self._masker.source(source)}
        return self._masker.value(reply)
