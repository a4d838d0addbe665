"""One job behind two real sshds."""

import contextlib
import os
import shlex
import sys

import numpy as np
import pytest

from mlwatch.errors import AttachError
from mlwatch.recording import names, open_recording
from mlwatch.recording.records import Alarm, End, Notice
from mlwatch.remedies import Options
from mlwatch.repair.transaction import Transaction
from mlwatch.report import build_report
from mlwatch.session.fleet.session import FleetSession
from mlwatch.session.options import WatchOptions
from mlwatch.session.remote.ssh import Route
from mlwatch.views.status import status_of
from tests import servers
from tests.helpers import line_of, mlwatch, mlwatch_json, wait_for_alarms, wait_until
from tests.remote.ssh_server import MLWATCH_THERE, Server

slow = pytest.mark.slow


@pytest.fixture
def second(server, tmp_path_factory, monkeypatch):
    """`gpu2`, beside `gpu1`."""
    with contextlib.closing(Server(tmp_path_factory.mktemp("ssh"))) as other:
        config = server.folder / "ssh_config"
        own = f"""Host gpu2
            Port {other.line.port}
            IdentityFile {other.folder}/user
            UserKnownHostsFile {other.folder}/known
        """
        config.write_text(own + config.read_text())
        yield other


@pytest.fixture
def fleet(second):
    with contextlib.ExitStack() as stack:

        def attach(*jobs, **options):
            places = [(Route(f"gpu{n}", MLWATCH_THERE), job.pid) for n, job in enumerate(jobs, 1)]
            session = stack.enter_context(
                contextlib.closing(FleetSession.attach(places, options=WatchOptions(**options)))
            )
            assert session.wait_for_probe() is None
            return session

        yield attach


@pytest.fixture
def ranks(start_job):
    def start(*words):
        port, jobs = servers.free_port(), []
        for rank in range(2):
            # Two names for one address, or each server would take the other's rank for its own.
            address = ("127.0.0.1", "localhost")[rank]
            given = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": address, "MASTER_PORT": port}
            environment = os.environ | {name: str(value) for name, value in given.items()}
            jobs.append(start_job("ddp_training", *words, wait=False, env=environment))
        jobs[0].wait_for("ready")
        return jobs

    return start


def test_clocks_agree_and_a_pid_that_both_machines_have_is_kept_apart(job, fleet):
    session = fleet(job, job)
    recording = session.recording
    wait_until(lambda: all(len(p.series(names.STEP)) > 300 for p in recording.ranks()))
    session.note("here")
    session.close()
    saved = open_recording(recording.path)
    assert sorted(p.header.host for p in saved.ranks()) == ["gpu1", "gpu2"]
    assert any(f"{job.pid} on gpu2 is shown as" in n.text for n in saved.records(Notice))
    # Both saw the same steps. The longest is a landmark.
    start = max(p.series(names.STEP).first[0] for p in saved.ranks()) + 0.2
    end = min(p.series(names.STEP).last[0] for p in saved.ranks()) - 0.2
    steps = [p.series(names.STEP).buckets(start, end, 10**5) for p in saved.ranks()]
    longest = steps[0].high.argmax()
    same = steps[1].t[np.isclose(steps[1].high, steps[0].high[longest], rtol=0, atol=1.1e-6)]
    assert np.abs(same - steps[0].t[longest]).min() < 0.15
    assert (saved.latest(End).how, saved.damage) == ("detached", [])


@slow
def test_a_machine_that_cannot_be_reached_leaves_nothing_behind(server, job, tmp_path):
    places = [(Route(host, MLWATCH_THERE), job.pid) for host in ("gpu1", "closed")]
    with pytest.raises(AttachError, match="closed"):
        FleetSession.attach(places, tmp_path / "run")
    wait_until(lambda: not server.monitors())
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("words", [["1", "gpu1:2"], ["gpu1:1", "gpu1:2"], ["a:1,b:2", "--auto"]])
def test_what_cannot_be_meant_is_refused(words):
    assert mlwatch("attach", *words).returncode == 2


@slow
def test_a_straggler_is_found_across_machines(ranks, fleet):
    session = fleet(*ranks("fault=straggle"))
    (alarm,) = wait_for_alarms(session, [("straggler", line_of("ddp_training", "# straggle"))])
    assert (alarm.rank, "Rank 1 runs on gpu2" in alarm.evidence[0]) == (1, True)
    assert [rank.rank for rank in build_report(session.recording).ranks] == [0, 1]


@slow
def test_a_hang_is_explained_across_machines(ranks, fleet):
    session = fleet(*ranks("fault=skip"))
    hang = wait_until(lambda: [f for f in session.diagnosis.findings if f.kind == "hang"])[0]
    told = " ".join([hang.summary, *hang.evidence])
    assert f"ddp_training.py:{line_of('ddp_training', '# skip')}" in told
    assert "Rank 0 on gpu1" in told
    assert "Rank 1 on gpu2" in told
    wait_until(lambda: any(alarm.kind == "hang" for alarm in session.recording.records(Alarm)))


@slow
def test_the_machine_that_failed_first_has_the_post_mortem(ranks, fleet):
    jobs = ranks()
    session = fleet(*jobs)
    wait_until(lambda: [each.rank for each in session.recording.ranks()] == [0, 1])
    jobs[1].process.kill()
    assert session.wait(60)
    assert build_report(session.recording).post_mortem.how == "killed"
    assert status_of(session.recording).condition.text.startswith("Rank 1 on gpu2 failed first")


@slow
def test_a_remedy_goes_to_all_machines_or_to_none(ranks, fleet, second, monkeypatch):
    jobs = ranks()
    both = f"gpu1:{jobs[0].pid},gpu2:{jobs[1].pid}"
    there = "--remote-command", MLWATCH_THERE
    assert (
        mlwatch_json("apply", f"gpu1:{jobs[0].pid}", "trim", *there, exits=4)["state"] == "refused"
    )
    assert "On all 2 machines" in mlwatch_json("apply", both, "trim", *there)["detail"]
    session = fleet(*jobs)
    wait_until(lambda: "trim" in session.in_force and "Only" not in session.in_force["trim"])
    assert session.undo("trim").state == "undone"
    wait_until(lambda: not session.in_force)

    # The line fails after both have agreed.
    agree = Transaction.preview

    def agree_and_fail(*args, **options):
        preview = agree(*args, **options)
        second.line.cut()
        return preview

    monkeypatch.setattr(Transaction, "preview", agree_and_fail)
    event = session.apply("trim", Options(), measure_s=None)
    assert (event.state, event.detail.startswith("On gpu2")) == ("failed", True)
    second.line.is_up = True
    wait_until(lambda: not session.in_force)


@slow
def test_a_slurm_job_is_found_on_its_nodes(second, start_job, tmp_path, monkeypatch):
    """Slurm's two commands are stand-ins, since its nodes must be two machines."""
    answers = {"squeue": "77 RUNNING gpu[1-2]", "scontrol": "gpu1\ngpu2"}
    for name, answer in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {shlex.quote(answer)}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"SLURM_JOB_ID": "77"}
    job = start_job("seeming_trainer", tmp_path, python=sys.executable, env=environment)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    path, there = tmp_path / "run.mlwatch", ("--remote-command", MLWATCH_THERE)
    assert (
        mlwatch("record", "--pid", "slurm:77", "--duration", 8, "-o", path, *there).returncode == 0
    )
    found = {(p.header.host, p.header.pid % 10**7) for p in open_recording(path).ranks()}
    assert found == {("gpu1", job.pid), ("gpu2", job.pid)}
    assert "not in the queue" in mlwatch("stacks", "slurm:78").stderr


@slow
def test_a_loss_that_one_machine_spoils_is_one_alarm_for_all_ranks(ranks, fleet):
    session = fleet(*ranks("fault=nan"))
    wait_until(lambda: any(f.ranks == [0, 1] for f in session.diagnosis.findings if f.is_alarm))
    (alarm,) = [f for f in session.diagnosis.findings if f.kind == "non-finite-loss"]
    assert (alarm.ranks, alarm.line) == ([0, 1], line_of("ddp_training", "# backward"))
    session.close()
    first, second = open_recording(session.recording.path).ranks()
    for rank in (first, second):
        assert 0 < rank.series(names.LOSS).first[1] < 1
        assert rank.series(names.LEARNING_RATE).last[1] == 0.001
