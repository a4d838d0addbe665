import contextlib
import os
import stat
import subprocess
import sys

import msgspec
import pytest

from mlwatch.diagnosis import Diagnosis
from mlwatch.guard import addresses, alerts, news
from mlwatch.guard.alerts import Alerts
from mlwatch.guard.news import Alert, News
from mlwatch.recording import Recording, mask_secrets, names
from mlwatch.recording.records import End
from tests.helpers import MLWATCH, mlwatch, wait_until
from tests.recording.samples import FINDING, HEADER
from tests.webhook import SECRET, Webhook


def judged(*findings):
    return Diagnosis(state="alarm", verdict="", findings=list(findings))


def test_an_alarm_is_news_once_and_again_after_a_long_absence():
    recording = Recording(HEADER)
    told, unnamed = News(recording), msgspec.structs.replace(FINDING, holder=None)
    named, other = (msgspec.structs.replace(FINDING, holder=name) for name in "ab")
    rounds = [unnamed], [named], [], [named], [named, other], [other, named]
    assert [len(told.take(judged(*each))) for each in rounds] == [1, 0, 0, 0, 1, 0]
    recording.add_points(names.RSS, news.FORGOTTEN_S + 1, 1)
    assert len(told.take(judged(named))) == 1


@pytest.mark.parametrize(
    ("end", "count"),
    [
        (End(t=1, how="out-of-memory"), 1),
        (End(t=1, how="exited", exit_code=1), 1),
        (End(t=1, how="exited", exit_code=0), 0),
        (End(t=1, how="killed", signal=2), 0),
        (End(t=1, how="detached"), 0),
    ],
)
def test_only_a_failure_is_news(end, count):
    recording = Recording(HEADER)
    recording.add(end)
    told = News(recording)
    assert [len(told.take(judged())) for _ in range(2)] == [count, 0]


def test_a_receiver_that_is_down_delays_no_other_and_is_retried(webhook, monkeypatch):
    monkeypatch.setattr(alerts, "FIRST_RETRY_S", 0.01)
    said = []
    with (
        Webhook() as down,
        contextlib.closing(Alerts([down.url, webhook.url], said.append)) as sender,
    ):
        down.is_up = False
        down.is_answering.clear()
        for title in "ab":
            sender.send(Alert(title, "text", True))
        wait_until(lambda: len(webhook.received) == 2)
        down.is_answering.set()
        wait_until(lambda: down.calls > 2)
        down.is_up = True
    assert [[each["title"] for each in r.received] for r in (down, webhook)] == [["a", "b"]] * 2
    assert said == ["Address 1 did not accept an alert. mlwatch will try again."]


def test_the_jobs_text_mentions_nobody_and_links_nowhere(webhook):
    with contextlib.closing(Alerts([webhook.url], print)) as sender:
        sender.send(Alert("a\nb", "@everyone <!channel> [x](http://a) \x1b[2J" + "y" * 9000, False))
    (got,) = webhook.received
    assert not [part for part in ("@everyone", "<!channel", "](", "\x1b") if part in got["message"]]
    assert got["message"].replace("\u200b", "").startswith("@everyone <!channel> [x](http://a)")
    assert (got["title"], got["type"], len(got["message"]) < 2000) == ("a b", "warning", True)


def test_record_tells_of_a_crash_and_keeps_the_address_to_itself(webhook, tmp_path):
    path, code = (
        tmp_path / "run.mlwatch",
        "import os; raise ValueError(os.getenv('MLWATCH_NOTIFY'))",
    )
    command = [*MLWATCH, "record", "-o", path, "--", sys.executable, "-c", code]
    environment = os.environ | {"MLWATCH_NOTIFY": webhook.url}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    (got,) = webhook.received
    assert (done.returncode, got["type"]) == (1, "failure")
    assert "ValueError: None" in got["message"]
    assert SECRET not in done.stderr + mlwatch("report", path, "--json").stdout
    assert SECRET not in str(mask_secrets(["sh", "-c", f"mlwatch watch --notify {webhook.url}"]))


def test_a_bad_address_starts_nothing_and_is_not_repeated(tmp_path):
    job = [sys.executable, "-c", "open('started', 'w')"]
    done = mlwatch("record", "--notify", f"nope://{SECRET}", "-o", "run", "--", *job, cwd=tmp_path)
    assert (done.returncode, "Address 1" in done.stderr, SECRET in done.stderr) == (2, True, False)
    assert list(tmp_path.iterdir()) == []


def test_saved_addresses_are_private_and_may_be_edited_in_notepad(webhook):
    addresses.save([webhook.url])
    path = addresses._path()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text(f"\ufeff {webhook.url} \r\n\r\n")
    assert addresses.saved() == [webhook.url]
