"""A session for a job on another machine. The window and the terminal use it like a local one."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from mlwatch.errors import AttachError, InputError, MlwatchError
from mlwatch.inspections import Arguments, Inspection
from mlwatch.recording.journal import Journal
from mlwatch.recording.records import (
    End,
    Note,
    RemedyEvent,
)
from mlwatch.remedies import REMEDIES, Options, Preview
from mlwatch.session.base import Session
from mlwatch.session.opening import check_output, open_journal
from mlwatch.session.options import DEFAULTS, WatchOptions
from mlwatch.session.remote import errors, hosts, messages
from mlwatch.session.remote.calls import Calls
from mlwatch.session.remote.messages import Answer, Attach, Attached, GarbledError, RemedyCall
from mlwatch.session.remote.mirror import Mirror
from mlwatch.session.remote.ssh import POLL_S, Route, Tunnel, unexpected
from mlwatch.units import format_seconds
from mlwatch.views.remedy_text import remedy_for

GRACE_S = 600.0  # how long the server goes on recording with nobody connected
SILENT_S = 10.0
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 15.0
MOST_QUICK_STARTS, QUICK_S = 2, 120.0
LEAVING_S = 6.0
CLOCK_QUESTIONS = 5


class RemoteSession(Session):
    def __init__(
        self, tunnel: Tunnel, request: Attach, attached: Attached, journal: Journal
    ) -> None:
        self._route, self._host = tunnel.route, tunnel.route.host
        self._mirror, self._calls = Mirror(journal, self._host), Calls(self._host)
        super().__init__(journal.writer, self._mirror.notice, request.options)
        self._in_force: dict[str, str] = {}
        # Remedies that were asked for at the start stay in force, or were undone on purpose.
        later_options = replace(request.options, apply=(), require_probe=False)
        self._request = replace(request, options=later_options)
        self._attached, self._received = attached, 0
        self._starts: deque[float] = deque(maxlen=MOST_QUICK_STARTS)
        self._calls.tunnel = tunnel
        self._start()

    @classmethod
    def attach(
        cls,
        route: Route,
        pid: int,
        output: Path | None = None,
        overwrite: bool = False,
        options: WatchOptions = DEFAULTS,
        *,
        grace_s: float = GRACE_S,
        terminal: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> RemoteSession:
        """Attach to a job over ssh, and return once the server is watching it.

        `terminal` is as for `Tunnel`.
        """
        if output is not None:
            check_output(output, overwrite)
        request = Attach(pid=pid, grace_s=grace_s, options=options)
        tunnel = Tunnel(route, terminal)
        try:
            answer = tunnel.ask(request, cancel)
            if not isinstance(answer, Attached):
                raise unexpected(route.host, answer)
            header = replace(answer.header, host=route.host)
            journal = open_journal(header, output, overwrite, options.keep)
        except BaseException:
            tunnel.send(messages.Leave())
            tunnel.close(linger_s=1.0 if tunnel.version else 0.0)
            raise
        hosts.remember(route.host, route.command)
        return cls(tunnel, request, answer, journal)

    @property
    def in_force(self) -> dict[str, str]:
        return self._in_force

    def wait_for_probe(self) -> AttachError | None:
        refusal = self._calls.make(messages.AwaitProbe()).refusal
        return unexpected(self._host, refusal) if refusal else None

    def origin(self) -> float:
        """Return when the recording's time began, on this machine's monotonic clock.

        The server's time of day may be wrong. So the server is asked several times how far the
        recording has got, and the quickest answer counts.
        """
        origins = []
        for _ in range(CLOCK_QUESTIONS):
            t = self._calls.make(messages.AwaitProbe()).t
            origins.append(time.monotonic() - self._mirror.own_time(t))
        return min(origins)

    def note(self, text: str) -> None:
        try:
            self._calls.make(messages.AddNote(text=text))
        except errors.Interrupted:
            self._writer.add(Note(t=self._mirror.now(), text=text))

    def _inspect(self, inspection: Inspection, pid: int | None, arguments: Arguments) -> None:
        call = messages.Inspect(name=inspection.name, pid=pid, arguments=arguments)
        if refusal := self._calls.make(call).refusal:
            raise InputError(refusal.message, hint=refusal.hint)

    def preview(self, remedy: str, options: Options, *, this_machine: bool = False) -> Preview:
        answer = self._calls.make(
            RemedyCall(action="preview", remedy=remedy, options=options, this_machine=this_machine)
        )
        if answer.preview is None:
            raise unexpected(self._host, answer.refusal or answer)
        # What the user is told of the risk is not the server's to word.
        findings, site = self.diagnosis.findings, answer.preview.site
        own = remedy_for(self.recording.main, remedy, options, findings, site)
        return replace(answer.preview, remedy=own)

    def apply(
        self,
        remedy: str,
        options: Options,
        measure_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Callable[[str], None] | None = None,
        *,
        this_machine: bool = False,
    ) -> RemedyEvent:
        call = RemedyCall(
            action="apply",
            remedy=remedy,
            options=options,
            measure_s=measure_s,
            this_machine=this_machine,
        )
        return self._event(self._calls.make(call, cancel, progress))

    def undo(self, remedy: str) -> RemedyEvent:
        return self._event(self._calls.make(RemedyCall(action="undo", remedy=remedy)))

    def _event(self, answer: Answer) -> RemedyEvent:
        if answer.event is None:
            raise unexpected(self._host, answer.refusal or answer)
        return answer.event

    def _follow_job(self) -> None:
        tunnel = self._calls.tunnel
        try:
            while tunnel and (cause := self._follow(tunnel)):
                tunnel = self._reconnect(cause)
        except MlwatchError as error:
            self._give_up(AttachError(error.message, hint=error.hint))
        except GarbledError as error:
            self._give_up(errors.Garbled(self._host, str(error)))

    def _give_up(self, error: AttachError) -> None:
        """Record that watching has failed. No `End` is written, since the job's fate is unknown."""
        self.failure = error
        self._mirror.show_trouble(f"No longer watching. {error.message}", error.hint)

    def _follow(self, tunnel: Tunnel) -> str | None:
        """Take the server's messages until the connection ends.

        Returns why it was lost, or None once the recording is complete.
        """
        self._calls.tunnel, linger_s = tunnel, 0.0
        heard_at = pulse_at = time.monotonic()
        leave_by = None
        try:
            while True:
                message, now = tunnel.receive(POLL_S), time.monotonic()
                if message is not None:
                    self._take(message)
                    heard_at = time.monotonic()
                if now >= pulse_at or isinstance(message, messages.Ended):
                    tunnel.send(messages.Pulse(received=self._received))
                    pulse_at = now + messages.PULSE_S
                if isinstance(message, messages.Ended):
                    self._mirror.end_trouble()
                    linger_s = 1.0
                    return None
                if self._stop.is_set() and leave_by is None:
                    tunnel.send(messages.Leave())
                    leave_by = now + LEAVING_S
                if now - heard_at > SILENT_S or (leave_by and now > leave_by):
                    return "it has stopped answering"
        except (errors.Garbled, GarbledError):
            tunnel.send(messages.Leave())
            linger_s = 1.0
            raise
        except AttachError as error:
            return error.cause if isinstance(error, errors.Unreachable) else "mlwatch exited there"
        finally:
            self._calls.tunnel = None
            tunnel.close(linger_s)

    def _take(self, message: messages.FromServer) -> None:
        if isinstance(message, messages.Counted):
            self._received += 1
        match message:
            case messages.Data():
                self._mirror.take(message)
                in_force = {k: v for k, v in message.in_force.items() if k in REMEDIES}
                self._in_force = self.recording.masker.value(in_force)
            case messages.UpToDate():
                self._mirror.end_trouble()
            case messages.Said() | Answer():
                self._calls.deliver(self.recording.masker.value(message))

    def _reconnect(self, cause: str) -> Tunnel | None:
        grace = format_seconds(self._request.grace_s)
        reason = f"The connection to {self._host} was lost: {cause}."
        hint = f"Trying again. If the machine is up, recording goes on there for {grace}."
        self._mirror.show_trouble(reason, hint)
        if len(self._starts) == MOST_QUICK_STARTS and time.monotonic() - self._starts[0] < QUICK_S:
            # The job must not be attached to over and over.
            raise AttachError(
                f"mlwatch keeps exiting on {self._host}.",
                hint="Run `mlwatch record --pid PID -o FILE` there, to see why.",
            )
        pause_s = FIRST_RETRY_S
        while not self._stop.wait(pause_s):
            pause_s, tunnel = min(2 * pause_s, LONGEST_RETRY_S), Tunnel(self._route)
            request = replace(self._request, earlier=self._attached, received=self._received)
            answer = None
            try:
                # Only this is tried again: repeated failed logins can get an address banned.
                with suppress(errors.Unreachable):
                    answer = tunnel.ask(request, self._stop)
            finally:
                if not isinstance(answer, Attached):
                    tunnel.close()
            if isinstance(answer, Attached):
                self._resume(answer)
                return tunnel
            if isinstance(answer, messages.Refusal) and answer.job_is_gone:
                detail = f"On {self._host}: {answer.message} {answer.hint}"
                self._writer.add(End(t=self.recording.duration_s, how="gone", detail=detail))
                return None
            if answer is not None:
                raise unexpected(self._host, answer)
        kept = f" Its recording is {path}." if (path := self._attached.path) else ""
        raise AttachError(reason, hint=f"mlwatch on that machine will detach within {grace}.{kept}")

    def _resume(self, attached: Attached) -> None:
        if attached != self._attached:
            path = self._attached.path
            self._mirror.notice(
                f"The session on {self._host} had ended, so mlwatch attached again. The recording "
                "has a gap." + (f" Part of the gap may be in {path} there." if path else "")
            )
            self._starts.append(time.monotonic())
            self._mirror.follow_new_session(attached.header)
            self._attached, self._received = attached, 0
