"""The picker and a job's tab, on another machine."""

import pytest

from mlwatch.ui.panels.remedy_dialog import RemedyDialog
from tests.remote.ssh_server import MLWATCH_THERE, server

__all__ = ["server"]
PATIENCE_S = 90


def choose_host(user, host, command=MLWATCH_THERE):
    machine = user.window.picker.machine
    user.type(machine.host, host)
    user.type(machine.command, command)
    user.click(machine.connect_button)


@pytest.mark.framework
def test_a_job_is_picked_repaired_and_followed_through_a_drop(server, user, window, start_job):
    job, picker = start_job("running_loss"), window.picker
    choose_host(user, "gpu1")
    user.type(picker.search, f"running_loss {job.pid}")
    user.wait(lambda: [row.key for row in picker.jobs.rows] == [job.pid], PATIENCE_S)
    assert (picker.heading.text(), picker.search.hasFocus()) == ("Running jobs on gpu1", True)
    user.click(picker.attach_button)
    user.wait(window.pages, PATIENCE_S)
    page = user.settle(window.pages()[0])
    user.wait(lambda: page.job.status.steps, PATIENCE_S)
    assert "gpu1" in page.title()

    page.offer_remedy("trim")
    dialog = user.dialog(RemedyDialog)
    user.wait(lambda: dialog.preview.text().startswith("Ready"), PATIENCE_S)
    user.click(dialog.apply_button)
    user.wait(lambda: "trim" in page.job.in_force, PATIENCE_S)

    server.line.cut()
    banner = page.condition.banner.label
    user.wait(lambda: banner.isVisible() and "gpu1 was lost" in banner.text(), PATIENCE_S)
    server.line.is_up, steps = True, page.job.status.steps
    user.wait(lambda: page.job.status.steps > steps and not banner.isVisible(), PATIENCE_S)

    window.show_picker()
    user.type(picker.search, f"gpu1:{job.pid}")
    user.press("Return")
    assert window.pages() == [page] == [window.tabs.currentWidget()]
    window.close()
    user.wait(lambda: not server.monitors(), PATIENCE_S)
    assert job.process.poll() is None


def test_a_pid_typed_beside_a_host_is_never_taken_for_a_local_one(user, window):
    picker, wanted = window.picker, []
    picker.attach_wanted.disconnect()
    picker.attach_wanted.connect(lambda pid, route: wanted.append((pid, route and route.host)))
    user.type(picker.machine.host, "gpu1")
    for text in ("4242", "me@gpu2:7"):
        user.type(picker.search, text)
        user.click(picker.attach_button)
    picker.machine.host.clear()
    user.type(picker.search, "4242")
    user.click(picker.attach_button)
    assert wanted == [(4242, "gpu1"), (7, "me@gpu2"), (4242, None)]


@pytest.mark.parametrize(
    ("host", "words", "logins"), [("locked", "refused the login", 1), ("-oX", "is not a host", 0)]
)
def test_a_host_that_fails_says_why_and_is_not_tried_again(
    server, user, window, monkeypatch, host, words, logins
):
    picker, said = window.picker, []
    monkeypatch.setattr(picker.jobs, "fill", lambda rows, absent: said.append(absent))
    choose_host(user, host)
    user.wait(lambda: words in said[-1], PATIENCE_S)
    picker.refresh()
    picker.machine.host.clear()
    user.wait(lambda: words not in said[-1] and "Looking" not in said[-1])
    assert server.line.calls == logins
