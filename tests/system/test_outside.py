import os
import shutil
import subprocess
import sys

import psutil
import pytest

from mlwatch.session.local.ending import Ending
from mlwatch.system.cgroup import MemoryCgroup
from mlwatch.system.processes import script_of
from mlwatch.units import GIB, MIB
from tests.helpers import mlwatch, mlwatch_json


@pytest.mark.framework
def test_ps_lists_a_job_once_however_many_workers_it_has(start_job):
    job, plain = start_job("torch_faults", "caching_workers"), start_job("plain_python")
    listed = {each["pid"]: each for each in mlwatch_json("ps")}
    assert (listed[job.pid]["script"], listed[job.pid]["frameworks"]) == (
        "torch_faults.py",
        ["torch"],
    )
    assert listed[job.pid]["rss"] > 100 * MIB
    with open(f"/proc/{job.pid}/task/{job.pid}/children") as workers:
        hidden = {plain.pid, *map(int, workers.read().split())}
    assert len(hidden) == 3
    assert not hidden & listed.keys()
    assert str(job.pid) in mlwatch("ps").stdout


def test_the_headless_commands_never_import_qt(start_job, tmp_path):
    path, pid = tmp_path / "run.mlwatch", start_job("plain_python").pid
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    for command in (
        ["record", "--pid", pid, "--duration", 1, "-o", path],
        ["report", path],
        ["ps"],
        ["doctor", pid],
    ):
        traced = [sys.executable, "-X", "importtime", "-m", "mlwatch", *map(str, command)]
        done = subprocess.run(traced, capture_output=True, text=True, env=environment, check=True)
        assert "mlwatch.cli" in done.stderr
        assert "PySide6" not in done.stderr


def test_room_under_a_cgroup_counts_cached_files_as_free(tmp_path):
    for folder, files in {
        tmp_path: {"memory.max": GIB, "memory.current": 900 * MIB},
        tmp_path / "memory": {"memory.limit_in_bytes": GIB, "memory.usage_in_bytes": 900 * MIB},
    }.items():
        folder.mkdir(exist_ok=True)
        files["memory.stat"] = f"inactive_file {50 * MIB}\ntotal_inactive_file {50 * MIB}"
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
    assert MemoryCgroup(os.getpid(), tmp_path).available() == 174 * MIB


@pytest.mark.parametrize(
    ("group", "listed", "room"),
    [
        ("/job", "7", 2 * GIB),
        ("/../job", "6\n7", GIB),
        ("/pods/job", "7", GIB),
        ("/../job", "77", None),
    ],
    ids=["in our container", "beside it", "beside it, by the host's names", "out of sight"],
)
def test_the_limit_is_the_jobs_own_and_not_that_of_our_container(tmp_path, group, listed, room):
    ours, proc = tmp_path / "cgroup", tmp_path / "proc"
    theirs = proc / "7" / "root" / ours.relative_to("/")
    for folder, limit in ((ours, 3 * GIB), (ours / "job", 2 * GIB), (theirs, GIB)):
        folder.mkdir(parents=True)
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text("0\n")
    (theirs / "cgroup.procs").write_text(f"{listed}\n")
    (proc / "7" / "cgroup").write_text(f"0::{group}\n")
    assert MemoryCgroup(7, ours, proc).available() == room


@pytest.mark.parametrize(
    ("words", "script"),
    [("python -u -X dev a/train.py -m 3", "train.py"), ("python -m pkg.run x.py", "-m pkg.run")],
)
def test_the_script_is_found_among_the_interpreters_options(words, script):
    assert script_of(words.split()) == script


@pytest.mark.parametrize(("kills", "how"), [(0, "killed"), (1, "out-of-memory")])
def test_a_removed_cgroups_kills_are_not_compared_with_the_machines(tmp_path, kills, how):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as job:
        group, proc = tmp_path / "slurm" / "job", tmp_path / "proc"
        for folder in (group, proc / str(job.pid)):
            folder.mkdir(parents=True)
        (proc / str(job.pid) / "cgroup").write_text("0::/slurm/job\n")
        (proc / "vmstat").write_text("oom_kill 40\n")
        (group / "memory.events").write_text("oom_kill 0\n")
        (group.parent / "memory.events").write_text("oom_kill 5\n")
        ending = Ending(psutil.Process(job.pid), job, MemoryCgroup(job.pid, tmp_path, proc))
        job.kill()
        shutil.rmtree(group)
        (proc / "vmstat").write_text("oom_kill 42\n")
        (group.parent / "memory.events").write_text(f"oom_kill {5 + kills}\n")
        assert ending.describe(1).how == how
        ending.close()
