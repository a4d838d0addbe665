"""Send alerts through Apprise. A receiver that is down delays only its own alerts."""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from mlwatch.guard.news import Alert, News
from mlwatch.guard.receivers import receivers_at
from mlwatch.session.base import Session

if TYPE_CHECKING:
    from apprise import NotifyBase

LOOK_S = 1.0
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 300.0
LAST_TRIES_S = 5.0
MOST_WAITING = 100
LONGEST_TEXT = 1800  # Discord takes 2,000 characters
# Chat services read `@everyone`, `<!channel>` and `[words](link)` even in what is sent as text.
_ACTIVE = re.compile(r"[@<]|\](?=\()")
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _inert(text: str) -> str:
    text = _UNPRINTABLE.sub(" ", text)[:LONGEST_TEXT]
    return _ACTIVE.sub(lambda found: found[0] + "\N{ZERO WIDTH SPACE}", text)


class _Courier:
    """Delivers alerts to one receiver, in order. If too many wait, the oldest are dropped."""

    def __init__(self, receiver: NotifyBase, name: str, say: Callable[[str], None]) -> None:
        from apprise import Apprise

        self._receiver, self._name, self._say = Apprise(receiver), name, say
        # Some services take several recipients only together. A retry would repeat it to the rest.
        self._may_retry = len(receiver) == 1
        self._dropped = 0
        self._waiting: deque[Alert] = deque(maxlen=MOST_WAITING)
        self._changed = threading.Condition()
        self._is_leaving = self._has_left = False
        threading.Thread(target=self._run, name="mlwatch alerts", daemon=True).start()

    def put(self, alert: Alert) -> None:
        with self._changed:
            if len(self._waiting) == MOST_WAITING:
                self._dropped += 1
            self._waiting.append(alert)
            self._changed.notify_all()

    def _next(self) -> Alert | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._has_left)
            return None if self._has_left else self._waiting[0]

    def _run(self) -> None:
        pause_s = 0.0
        while alert := self._next():
            is_sent = self._send(alert)
            if not (is_sent or self._may_retry):
                self._say(f"{self._name} did not deliver an alert to all of its recipients.")
                is_sent = True
            if not (is_sent or pause_s):
                self._say(f"{self._name} did not accept an alert. mlwatch will try again.")
            pause_s = 0.0 if is_sent else min(2 * pause_s or FIRST_RETRY_S, LONGEST_RETRY_S)
            with self._changed:
                if is_sent and self._waiting and self._waiting[0] is alert:
                    self._waiting.popleft()
                    self._changed.notify_all()
                elif self._is_leaving:
                    self._changed.wait(FIRST_RETRY_S)
                else:
                    self._changed.wait_for(lambda: self._is_leaving, pause_s)

    def _send(self, alert: Alert) -> bool:
        kind = "failure" if alert.is_critical else "warning"
        title = _inert(" ".join(alert.title.split()))
        return bool(self._receiver.notify(_inert(alert.text), title, kind, body_format="text"))

    def hurry(self) -> None:
        with self._changed:
            self._is_leaving = True
            self._changed.notify_all()

    def leave(self, deadline: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, deadline - time.monotonic())
            self._has_left = True
            self._changed.notify_all()
            if lost := self._dropped + len(self._waiting):
                self._say(f"{self._name} never accepted {lost} of the alerts.")


class Alerts:
    """Sends alerts to a list of addresses.

    Raises InputError for an address that cannot work. `say` is told of deliveries that fail.
    """

    def __init__(self, urls: Sequence[str], say: Callable[[str], None]) -> None:
        addresses = [receivers_at(url, n) for n, url in enumerate(dict.fromkeys(urls), 1)]
        self._couriers = [
            _Courier(each, f"Recipient {m} of address {n}" if same[1:] else f"Address {n}", say)
            for n, same in enumerate(addresses, 1)
            for m, each in enumerate(same, 1)
        ]
        self._followers: list[threading.Thread] = []

    @property
    def has_receivers(self) -> bool:
        return bool(self._couriers)

    def follow(self, session: Session) -> None:
        """Send the session's alerts, from a thread, until the session ends."""
        if self._couriers:
            follower = threading.Thread(target=self._follow, args=[session], daemon=True)
            follower.start()
            self._followers = [each for each in self._followers if each.is_alive()] + [follower]

    def _follow(self, session: Session) -> None:
        news, has_ended = News(session.recording), False
        while not has_ended:
            has_ended = session.wait(LOOK_S)
            for alert in news.take(session.diagnosis):
                self.send(alert)

    def send(self, alert: Alert) -> None:
        for courier in self._couriers:
            courier.put(alert)

    def close(self) -> None:
        """Give the last alerts a few seconds, and stop. Call this after the sessions end."""
        deadline = time.monotonic() + LAST_TRIES_S
        for follower in self._followers:
            follower.join(max(deadline - time.monotonic(), 0))
        for courier in self._couriers:
            courier.hurry()
        for courier in self._couriers:
            courier.leave(deadline)
