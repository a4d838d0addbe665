"""Which of a job's processes are listed and watched as jobs."""

import re
import sys

import psutil
import pytest

from mlwatch.guard import finder
from mlwatch.system.launchers import frameworks_of
from mlwatch.system.processes import list_jobs
from tests.helpers import wait_until
from tests.pythons import every_build

WAYS = [
    *((sys.executable, method) for method in ("fork", "spawn", "forkserver")),
    *(pytest.param(*p.values, "forkserver", marks=p.marks) for p in every_build(["3.14", "3.15"])),
]


def listed_of(job):
    family = {job.pid, *(each.pid for each in psutil.Process(job.pid).children(recursive=True))}
    return {each.pid: each for each in list_jobs() if each.pid in family}


@pytest.fixture
def start(start_job, tmp_path):
    def started(python, method, who):
        (tmp_path / "libtorch_python.so").write_text("x")
        job = start_job("with_children", tmp_path, method, who, python=python)
        return job, sorted(map(int, job.wait_for("child", 2)))

    return started


@pytest.mark.parametrize(("python", "method"), WAYS)
def test_a_jobs_workers_are_not_listed(start, python, method):
    job, _ = start(python, method, "both")
    assert list(listed_of(job)) == [job.pid]


@pytest.mark.parametrize(("python", "method"), WAYS)
def test_ranks_are_listed_as_one_job(start, python, method):
    job, children = start(python, method, "ranks")
    assert [each.ranks for each in listed_of(job).values()] == [children]


@pytest.mark.parametrize(("python", "method"), WAYS)
def test_jobs_that_a_plain_script_starts_go_by_its_name(
    start, python, method, tmp_path, monkeypatch
):
    job, children = start(python, method, "child")
    scripts = {pid: each.script for pid, each in listed_of(job).items()}
    assert scripts == dict.fromkeys(children, "with_children.py")
    monkeypatch.setattr(finder, "SETTLE_S", 0)
    looking = finder.Finder(finder.Choice(match=[re.compile(re.escape(str(tmp_path)))]))
    assert wait_until(lambda: looking.new_jobs([]))[0].pid in children


@pytest.mark.framework
def test_inductors_compile_workers_are_not_listed(start_job, tmp_path):
    script = tmp_path / "compiling.py"
    script.write_text(
        "import os\n"
        "from torch._inductor.compile_worker.subproc_pool import SubprocPool\n"
        "pool = SubprocPool(2)\n"
        "print('ready', pool.submit(os.getpid).result(), flush=True)\n"
        "input()\n"
    )
    job = start_job(script)
    assert frameworks_of(int(job.wait_for("ready")[0])) == ["torch"]
    assert list(listed_of(job)) == [job.pid]
