"""What `spill` frees, what it leaves on disk, and that the job cannot tell."""

import os
import resource
import signal
from pathlib import Path

import psutil
import pytest

from mlwatch import load
from mlwatch.recording.records import RemedyEvent
from mlwatch.remedies import Options
from mlwatch.units import MIB
from tests.cgroups import joining
from tests.helpers import alarms_of, mlwatch_json, wait_until

pytestmark = pytest.mark.framework
slow = pytest.mark.slow


def on_disk(job, folder):
    """The mapped bytes of files in that folder."""
    maps = Path(f"/proc/{job.pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in maps if f" {folder}/" in line)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def own_memory(job):
    memory = psutil.Process(job.pid).memory_info()
    return memory.rss - memory.shared


@slow  # spill must catch up before the job ends, which takes a core to spare
@pytest.mark.parametrize("kind", ["torch", "numpy", "tensorflow"])
def test_old_and_new_blocks_leave_memory_and_results_stay(start_job, tmp_path, kind):
    job, plain = (start_job("filling", kind, 512, 900) for _ in range(2))
    job.wait_for("step", 100)
    assert mlwatch_json("apply", job.pid, "spill", "--folder", tmp_path)["state"] == "applied"
    wait_until(lambda: on_disk(job, tmp_path) > 0.9 * len(job.lines) * MIB / 2, "the backlog")
    before, steps = own_memory(job), len(job.lines)
    job.wait_for("step", steps + 200)
    assert own_memory(job) - before < 0.15 * 200 * MIB / 2
    assert not any(tmp_path.iterdir())
    assert job.wait_for("result") == plain.wait_for("result")


@slow
def test_no_write_of_another_thread_is_lost(start_job, watch, tmp_path):
    job = start_job("filling", "threads", 256, 1200)
    assert watch(job).apply("spill", Options(folder=str(tmp_path))).state == "applied"
    wait_until(lambda: on_disk(job, tmp_path) > 20 * MIB)
    assert job.wait_for("lost") == ["0"]


@pytest.mark.slow
def test_it_refuses_memory_and_stops_at_its_budget_or_a_failed_write(start_job, watch, tmp_path):
    job = start_job("filling", "torch", 256, 10**5)
    session = watch(job)
    wait_until(lambda: [each for each in alarms_of(session) if each.remedy == "spill"])

    def last_event():
        return session.recording.latest(RemedyEvent)

    assert "is stored in memory" in session.apply("spill", Options(folder="/dev/shm")).detail
    assert "is not a folder" in session.apply("spill", Options(folder=str(tmp_path / "no"))).detail
    session.apply("spill", Options(folder=str(tmp_path), budget=40 * MIB))
    wait_until(lambda: "budget of 40 MiB is used up" in last_event().detail)
    assert 30 * MIB < on_disk(job, tmp_path) <= 40 * MIB
    assert "spill" not in session.in_force
    files = [
        f"/proc/{job.pid}/map_files/{name}" for name in os.listdir(f"/proc/{job.pid}/map_files")
    ]
    assert any(os.readlink(each).startswith(str(tmp_path)) for each in files)

    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "Cannot write to" in session.apply("spill", Options(folder=str(tmp_path))).detail
    job.wait_for("step", len(job.lines) + 40)
    job.process.kill()
    job.process.wait()
    assert not any(tmp_path.iterdir())


@slow
def test_auto_sees_a_job_through_four_times_its_limit(start_job, watch, limited, tmp_path):
    limit, arguments = 600 * MIB, ("filling", "torch", 512, 5000)
    plain = start_job(*arguments)
    doomed = start_job(*arguments, preexec_fn=joining(limited(limit)))
    assert doomed.process.wait(120) == -signal.SIGKILL
    job = start_job(*arguments, preexec_fn=joining(limited(limit)), cwd=tmp_path)
    session = watch(job, auto=True)
    assert session.wait(600)
    assert job.wait_for("result") == plain.wait_for("result")
    remedies = load(session.recording.path).report.remedies
    assert any(each.remedy == "spill" and "It helped" in (each.effect or "") for each in remedies)


@slow
def test_auto_saves_the_weights_of_a_job_that_it_cannot_help(start_job, watch, limited, tmp_path):
    import torch

    group = joining(limited(700 * MIB))
    job = start_job("filling", "text", 256, 10**5, preexec_fn=group, cwd=tmp_path)
    session = watch(job, auto=True)
    assert session.wait(300)
    report = load(session.recording.path).report
    assert report.ended == "out-of-memory"
    assert {"trim", "spill"} <= {each.remedy for each in report.remedies}
    saved = report.saves[-1]
    assert (saved.why, saved.step > len(job.lines) / 2) == ("limit", True)
    assert set(torch.load(Path(saved.folder, "model.pt"), weights_only=True)) == {"weight", "bias"}
