"""Real torchrun, with two gloo ranks."""

import json
import subprocess
import sys

import psutil
import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Children, RemedyEvent
from mlwatch.remedies import Options
from mlwatch.units import MIB
from tests.helpers import (
    MLWATCH,
    alarms_of,
    line_of,
    mlwatch,
    mlwatch_json,
    script_path,
    wait_for_alarms,
    wait_until,
)
from tests.servers import free_port
from tests.trees import TORCHRUN, TWO_RANKS, end_family, has_probe, launched, shell_script, torchrun

pytestmark = pytest.mark.framework


def ranks_of(job):
    children = psutil.Process(job.pid).children()
    return sorted(children, key=lambda child: child.environ()["RANK"])


def test_the_leaking_rank_is_named_and_the_remedy_goes_to_both(watch, tmp_path):
    with torchrun(tmp_path, "fault=leak", "workers=2") as job:
        ranks, path = ranks_of(job), tmp_path / "run.mlwatch"
        pids = [rank.pid for rank in ranks]
        session = watch(job, output=path)
        (alarm,) = wait_for_alarms(
            session, [("unreleased-tape", line_of("ddp_training", "# leak"))]
        )
        assert (alarm.rank, alarm.ranks, alarm.pid, alarm.holder) == (1, [1], pids[1], "history")
        assert session.diagnosis.verdict.startswith("Rank 1: ")

        for part, rank in zip(session.recording.ranks(), ranks, strict=True):
            workers = rank.children()
            assert set(part.latest(Children).private) == {worker.pid for worker in workers}
            assert all(worker.memory_info().rss > 128 * MIB for worker in workers)
            assert 0 < part.series(names.CHILDREN).last[1] < 128 * MIB
        assert not has_probe(job.pid)

        listed = [each for each in mlwatch_json("ps") if each["pid"] in (job.pid, *pids)]
        assert [(each["script"], each["ranks"]) for each in listed] == [("ddp_training.py", pids)]

        def states():
            return [
                [e.state for e in part.records(RemedyEvent)] for part in session.recording.ranks()
            ]

        assert "In all 2 ranks" in mlwatch_json("apply", pids[0], "release-tapes")["detail"]
        wait_until(lambda: states() == [["applied"]] * 2, "the remedy in both", 20)
        assert session.undo("release-tapes").state == "undone"
        assert (states(), session.in_force) == ([["applied", "undone"]] * 2, {})
        session.close()
        assert all(rank.is_running() for rank in ranks)

    report = mlwatch_json("report", path)
    assert (report["launcher"]["pid"], report["process"]["pid"]) == (job.pid, pids[0])
    assert [(rank["rank"], rank["pid"]) for rank in report["ranks"]] == list(enumerate(pids))
    assert all(rank["steps"]["count"] > 50 for rank in report["ranks"])
    assert [len(rank["children"]) for rank in report["ranks"]] == [2, 2]
    assert {(each["rank"], each["pid"]) for each in report["findings"]} == {(1, pids[1])}


@pytest.mark.slow
@pytest.mark.parametrize("waiting", ["backward", "barrier"])
def test_attached_to_the_waiting_rank_it_names_the_straggler(watch, tmp_path, waiting):
    with torchrun(tmp_path, "fault=straggle", waiting) as job:
        ranks = ranks_of(job)
        session = watch(ranks[0])
        (alarm,) = wait_for_alarms(session, [("straggler", line_of("ddp_training", "# straggle"))])
        assert (alarm.rank, alarm.pid) == (1, ranks[1].pid)
        assert session.recording.ranks()[0] is session.recording


def record(tmp_path, text, *args):
    path, script = tmp_path / "run.mlwatch", shell_script(tmp_path, text)
    command = [*MLWATCH, "record", "-o", path, "--", script, script_path("ddp_training"), *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as monitor:
        try:
            output, errors = monitor.communicate(timeout=180)
        finally:
            end_family(monitor.pid)
    return monitor.returncode, output + errors, json.loads(mlwatch("report", path, "--json").stdout)


@pytest.mark.slow
def test_a_healthy_job_that_a_script_launches_is_recorded_whole(tmp_path):
    text = f'{sys.executable} -c "import time; time.sleep(0.5)"\n{TWO_RANKS} "$@"'
    code, output, report = record(tmp_path, text.replace("exec ", ""), "steps=700")
    assert (code, output.count(b"finished")) == (0, 2), output
    assert (report["verdict"], report["findings"], report["ended"]) == ("Healthy", [], "exited")
    assert "straggler" in report["checked"]
    assert [(rank["rank"], rank["ended"]) for rank in report["ranks"]] == [
        (0, "exited"),
        (1, "exited"),
    ]


@pytest.mark.slow
def test_the_post_mortem_is_of_the_rank_that_failed_first(tmp_path):
    code, _, report = record(tmp_path, f'{TWO_RANKS} "$@"', "fault=crash")
    assert code == 1
    assert report["post_mortem"]["exception"] == "ValueError: a bad batch"
    assert report["ranks"][1]["ended"] == "crashed"


@pytest.mark.slow
def test_ranks_that_multiprocessing_spawns_are_told_from_their_workers(watch, tmp_path):
    options = f"spawn={tmp_path / 'store'}", "fault=leak", "workers=1"
    with launched(tmp_path, f'exec {sys.executable} "$@"', "ddp_training", *options) as job:
        session = watch(job)
        wait_for_alarms(session, [("unreleased-tape", line_of("ddp_training", "# leak"))])
        assert [part.rank for part in session.recording.ranks()] == [0, 1]
        assert alarms_of(session)[0].rank == 1
        assert session.preview("trim", Options()).target == "in all 2 ranks"
        listed = [each for each in mlwatch_json("ps") if each["ranks"]]
        pids = {part.header.pid for part in session.recording.ranks()}
        assert [each["script"] for each in listed if {*each["ranks"]} == pids] == [
            "ddp_training.py"
        ]


@pytest.mark.slow
def test_accelerate_is_a_launcher_too(watch, tmp_path):
    # With --multi_gpu it starts the ranks itself, and the job chooses gloo.
    options = f"--multi_gpu --num_processes 2 --main_process_port {free_port()}"
    text = f'PATH="{TORCHRUN.parent}:$PATH" exec accelerate launch {options} "$@"'
    with launched(tmp_path, text, "ddp_training", "fault=leak") as job:
        leak = ("unreleased-tape", line_of("ddp_training", "# leak"))
        (alarm,) = wait_for_alarms(watch(job), [leak])
        assert (alarm.rank, alarm.pid) == (1, ranks_of(job)[1].pid)
        assert not has_probe(job.pid)
