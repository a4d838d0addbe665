"""Every inspection is offered alike: as a command, in the window, and by the probe."""

import re

import pytest

from mlwatch import __version__
from mlwatch.cli.commands import build_parser
from mlwatch.cli.options import flags_for, watch_options_of
from mlwatch.inspections import INSPECTIONS
from mlwatch.probes import inspections as in_probe
from mlwatch.recording import records
from mlwatch.session.options import WatchOptions
from tests.helpers import ROOT, mlwatch, mlwatch_json


def test_the_probe_and_the_monitor_know_the_same_inspections():
    assert INSPECTIONS.keys() == in_probe.INSPECTIONS.keys()
    assert all(
        issubclass(getattr(records, each.record), records.Record) for each in INSPECTIONS.values()
    )


@pytest.mark.parametrize("name", INSPECTIONS)
def test_each_has_a_command_that_takes_a_job_on_any_machine(name):
    flags = ["-o", "/weights"] if name == "save" else []
    args = build_parser().parse_args([name, "gpu1:42", "--json", *flags])
    assert (args.inspection, args.pid[0][:2]) == (name, ("gpu1", 42))


def test_each_has_a_page_or_a_dialog_in_the_window():
    import mlwatch.ui.pages.job_page  # noqa: F401
    from mlwatch.ui.panels.asking_panel import AskingPanel

    assert {each.inspection for each in AskingPanel.__subclasses__()} | {"save"} == set(INSPECTIONS)


def test_memory_lists_the_largest_variable_first(start_job):
    job = start_job("traced_steps", 0.05)
    largest = mlwatch_json("memory", job.pid)["variables"][0]
    assert (largest["path"], largest["bytes"] // 2**20) == ("kept", 1)
    assert re.search(
        r"1.0 MiB .* kept \(bytearray, in main\(\)\)", mlwatch("memory", job.pid).stdout
    )


def test_options_survive_the_way_to_a_command_line_and_back():
    options = WatchOptions(apply=("trim",), auto=True, user_code=("a", "b"), values=False)
    args = build_parser().parse_args(["attach", "1", *flags_for(options)])
    assert watch_options_of(args) == options
    assert flags_for(watch_options_of(build_parser().parse_args(["attach", "1"]))) == []


def test_the_changelog_begins_with_this_version():
    assert re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == __version__
