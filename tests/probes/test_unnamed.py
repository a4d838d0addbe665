"""Memory that no variable names."""

import contextlib

import pytest

from mlwatch.attach import connect, find_process
from tests.pythons import every_build


@pytest.mark.parametrize("python", every_build())
def test_comprehensions_and_backlogs_are_seen_and_the_search_for_garbage_keeps_nothing(
    start_job, python
):
    job, messages = start_job("unnamed_memory", python=python), []
    with contextlib.closing(connect(find_process(job.pid))) as link:
        link.on_message = messages.append
        link.ask("watch")
        link.ask("garbage", 60)
        link.ask("memory", 60)
    assert [message for message in messages if message["type"] == "Notice"] == []
    items = {h["path"]: h.get("items") for message in messages for h in message.get("holders", ())}
    assert (items["<comprehension>"], items["backlog.<waiting>"]) == (60, 100)
    assert {"rows", "rows[10]"} <= items.keys()
    assert job.ask("") == 0
    assert (job.finish(), job.errors) == (0, "")
