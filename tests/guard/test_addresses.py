"""The file of addresses as people write it, and addresses with a query or several recipients."""

import contextlib
import os
import socketserver
import sys
import threading

import pytest

from mlwatch.guard import addresses, alerts
from mlwatch.guard.alerts import Alerts
from mlwatch.guard.news import Alert
from tests.helpers import mlwatch, wait_until
from tests.webhook import SECRET

A, B, C = (f"http://127.0.0.1:9/{SECRET}/{name}?token=a;b#c" for name in "abc")


def write(text):
    path = addresses._path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        f"# the team\n{A}\n  #{C}\n\n{B}",
        f"\ufeff# the team\r\n{A}\t# it's mine\r\n\r\n{B}\r\n",
        f"# old Mac\r{A}\r{B}\r",
        f"\"{A}\"  # quoted\n'{B}'\n",
        f"\u201c{A}\u201d, <{B}>;\n",
        f"{A}, {B}\n{A}\n",
    ],
)
def test_comments_quotes_and_line_ends_are_no_part_of_an_address(text):
    write(text)
    assert addresses.saved() == [A, B]


@pytest.mark.parametrize("bad", [f"nope://{SECRET}", f"http://[{SECRET}", f"http://a:{SECRET}/"])
def test_a_bad_line_is_named_and_not_repeated(bad, tmp_path):
    path = write(f"# the team\n{A}\n{bad}\n")
    done = mlwatch("watch", "--match", tmp_path)
    assert (done.returncode, f"Line 3 of {path}" in done.stderr) == (2, True)
    assert (SECRET in done.stderr, addresses.read().urls) == (False, [A])


def test_saving_keeps_comments_bad_lines_and_addresses_that_were_not_shown():
    path = write(f"# the team\n'{A}'  # Ann\n\n{B} # Bob\n{B}\ntypo\n{C}")
    addresses.save([A, f"{A}2"], instead_of=[A, B])
    assert path.read_text() == f"# the team\n'{A}'  # Ann\n\n# Bob\ntypo\n{C}\n{A}2\n"


def test_a_saved_address_with_a_space_is_read_back_as_one():
    addresses.save([f" {A} d"])
    assert addresses.saved() == [f"{A}%20d"]


def test_each_install_adds_its_addresses_and_tells_of_replaced_options(tmp_path):
    environment = os.environ | {"PATH": str(tmp_path)}  # with no systemctl, nothing is started
    mlwatch("install-launcher", "--watch", "--skip", "pytest", "--notify", A, env=environment)
    environment["MLWATCH_NOTIFY"] = f"{C} {A}"
    done = mlwatch("install-launcher", "--watch", "--notify", B, env=environment)
    assert addresses.saved() == [A, B, C]
    assert ("2 added, 1 kept" in done.stderr, "--skip=pytest" in done.stderr) == (True, True)
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("scheme", "typed", "sent"),
    [
        ("http", ":x@y/?token=a%2Bb+c&method=GET&flag&-x=1&to=1,2", None),
        ("json", "?token=a%2Bb&method=POST&-x=1", "?token=a%2Bb&x=1"),
    ],
)
def test_a_webhooks_query_is_sent_as_typed(webhook, scheme, typed, sent):
    with contextlib.closing(Alerts([webhook.url.replace("http", scheme) + typed], print)) as sender:
        sender.send(Alert("a", "text", True))
    assert webhook.paths == [f"/{SECRET}{sent or typed}"]


class _Mail(socketserver.StreamRequestHandler):
    """Takes mail for anyone but `gone`."""

    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            answer = b"250 done"
            if line.upper().startswith(b"RCPT") and b"gone" in line:
                self.server.refusals += 1
                answer = b"550 no such user"
            elif line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                mail = iter(self.rfile.readline, b".\r\n")
                self.server.subjects += [x.strip() for x in mail if x.startswith(b"Subject")]
            self.wfile.write(answer + b"\r\n")


def test_one_bad_recipient_neither_repeats_nor_blocks_the_others_alerts(monkeypatch):
    monkeypatch.setattr(alerts, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr(alerts, "LAST_TRIES_S", 0.0)
    said = []
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Mail) as server:
        server.subjects, server.refusals = [], 0
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=a@example.com"
        to = "&to=ann@example.com,gone@example.com"
        with contextlib.closing(Alerts([url + to], said.append)) as sender:
            for title in "ab":
                sender.send(Alert(title, "text", True))
            wait_until(lambda: server.refusals > 3 and len(server.subjects) > 1)
        server.shutdown()
    assert server.subjects == [b"Subject: a", b"Subject: b"]
    assert said[-1] == "Recipient 2 of address 1 never accepted 2 of the alerts."


def test_alerts_that_found_no_room_are_counted_as_lost(webhook, monkeypatch):
    monkeypatch.setattr(alerts, "LAST_TRIES_S", 0.0)
    webhook.is_up, said = False, []
    with contextlib.closing(Alerts([webhook.url], said.append)) as sender:
        for _ in range(alerts.MOST_WAITING + 7):
            sender.send(Alert("a", "text", True))
    assert f"Address 1 never accepted {alerts.MOST_WAITING + 7} of the alerts." in said


def test_a_job_that_run_starts_does_not_inherit_the_addresses():
    job = [sys.executable, "-c", "import os; print(os.getenv('MLWATCH_NOTIFY'))"]
    done = mlwatch("run", "--terminal", "--", *job, env=os.environ | {"MLWATCH_NOTIFY": A})
    assert (done.returncode, done.stdout) == (0, "None\n")
