"""On the server: keeps one session for a client that may lose its connection and come back."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from mlwatch.errors import MlwatchError
from mlwatch.session.local import LocalSession
from mlwatch.session.remote import messages
from mlwatch.session.remote.feed import Feed, Outbox
from mlwatch.session.remote.messages import Answer, Attached, Call, GarbledError, Refusal

TICK_S = 0.1
LONGEST_GRACE_S = 3600.0
LAST_SEND_S = 5.0


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def refusal_of(error: MlwatchError) -> Refusal:
    return Refusal(message=error.message, hint=error.hint)


@dataclass
class Peer:
    """The input and output of one ssh connection, and the process that handed them over."""

    incoming: int
    outgoing: int
    received: int = 0
    relay: socket.socket | None = None
    over: threading.Event = field(default_factory=threading.Event)

    def drop(self) -> None:
        self.over.set()
        if self.relay:
            self.relay.close()


class ServedSession:
    def __init__(self, session: LocalSession, attached: Attached, grace_s: float) -> None:
        self._session, self._attached = session, attached
        self._grace_s = grace_s if 0 <= grace_s <= LONGEST_GRACE_S else LONGEST_GRACE_S
        self._feed, self._outbox = Feed(session.recording), Outbox()
        self._feeding = threading.Lock()
        self._peer: Peer | None = None
        self._heard_at = time.monotonic()
        self._was_answered = False
        self._leaving = threading.Event()
        self._cancels: dict[int, threading.Event] = {}

    def serve(self, peer: Peer) -> None:
        """Serve a new connection from the client, and drop the earlier one.

        Each gets its own threads, since a dead connection may block its threads for a long time.
        """
        earlier, self._peer, self._heard_at = self._peer, peer, time.monotonic()
        if earlier:
            earlier.drop()
        for work in (self._listen, self._speak):
            threading.Thread(target=work, args=[peer], daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()

    def run(self) -> None:
        """Send the recording until the client has all of it, or is silent for the grace time."""
        while not self._session.ended and not self._leaving.wait(TICK_S) and self._is_awaited():
            self._pass_on()
        self._session.close()
        self._pass_on()
        self._outbox.put(messages.Ended())
        # The end of a job is what a client that is away will want most.
        while self._outbox and self._is_awaited() and not self._leaving.wait(TICK_S):
            pass
        deadline = time.monotonic() + LAST_SEND_S
        while self._outbox and self._is_connected() and time.monotonic() < deadline:
            time.sleep(TICK_S / 5)

    def _is_awaited(self) -> bool:
        if not self._was_answered and not self._is_connected():
            return False  # the client gave up before it knew of this session
        return time.monotonic() - self._heard_at < max(self._grace_s, 5 * messages.PULSE_S)

    def _is_connected(self) -> bool:
        return self._peer is not None and not self._peer.over.is_set()

    def _pass_on(self) -> None:
        with self._feeding:
            while data := self._feed.read(dict(self._session.in_force)):
                self._outbox.put(data)

    def _speak(self, peer: Peer) -> None:
        sent, pulse = peer.received, messages.pack(messages.UpToDate())
        with suppress(OSError):
            write_all(peer.outgoing, messages.pack(self._attached))
            while not peer.over.is_set():
                waiting = self._outbox.after(sent, messages.PULSE_S)
                write_all(peer.outgoing, b"".join([*waiting, pulse]))
                sent += len(waiting)
        peer.drop()
        os.close(peer.outgoing)

    def _listen(self, peer: Peer) -> None:
        with suppress(OSError, EOFError, GarbledError):
            while True:
                message = messages.receive(partial(os.read, peer.incoming), messages.from_client)
                if peer.over.is_set():
                    break
                self._heard_at, self._was_answered = time.monotonic(), True
                self._take(message)
        peer.drop()
        os.close(peer.incoming)

    def _take(self, message: messages.FromClient) -> None:
        match message:
            case messages.Pulse():
                self._outbox.confirm(message.received)
            case messages.Leave():
                self.leave()
            case messages.Cancel() if cancel := self._cancels.get(message.number):
                cancel.set()
            case Call():
                self._cancels[message.number] = threading.Event()
                threading.Thread(target=self._answer, args=[message], daemon=True).start()

    def _answer(self, call: Call) -> None:
        try:
            answer = self._perform(call)
        except MlwatchError as error:
            answer = Answer(number=call.number, refusal=refusal_of(error))
        except Exception as error:  # or the client would wait for ever
            refusal = Refusal(message=f"mlwatch failed: {error!r}.", hint="Please report it.")
            answer = Answer(number=call.number, refusal=refusal)
        del self._cancels[call.number]
        # So that the client's recording already shows what the answer tells of.
        assert self._session.recording.contents
        self._session.recording.contents()
        self._pass_on()
        self._outbox.put(replace(answer, t=self._session.now()))

    def _perform(self, call: Call) -> Answer:
        session = self._session
        match call:
            case messages.RemedyCall():
                return self._perform_remedy(call)
            case messages.Inspect():
                session.inspect(call.name, call.pid, **call.arguments)
            case messages.AddNote():
                session.note(call.text)
            case messages.AwaitProbe() if error := session.wait_for_probe():
                raise error
        return Answer(number=call.number)

    def _perform_remedy(self, call: messages.RemedyCall) -> Answer:
        session, number, remedy, options = self._session, call.number, call.remedy, call.options

        def say(text: str) -> None:
            self._outbox.put(messages.Said(number=number, text=text))

        if call.action == "preview":
            preview = session.preview(remedy, options, this_machine=call.this_machine)
            return Answer(number=number, preview=preview)
        if call.action == "undo":
            return Answer(number=number, event=session.undo(remedy))
        cancel = self._cancels[number]
        event = session.apply(
            remedy, options, call.measure_s, cancel, say, this_machine=call.this_machine
        )
        return Answer(number=number, event=event)
