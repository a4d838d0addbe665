"""A real Slurm of two nodes, `gpu1` and `gpu2`, on loopback and with a key of its own."""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
import sys

import pytest

from mlwatch.errors import AttachError
from mlwatch.recording import names, open_recording
from mlwatch.session.fleet.slurm import find_job
from tests import servers
from tests.helpers import mlwatch, script_path, wait_until
from tests.remote.ssh_server import MLWATCH_THERE

SLURM = servers.TOOLS / "slurm" / "usr"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not SLURM.exists(), reason="scripts/test-servers.sh has not fetched Slurm"),
    pytest.mark.skipif(os.geteuid() != 0, reason="slurmd needs root"),
]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (plugins,) = SLURM.glob("lib/*/slurm-wlm")
    (tmp_path / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
        SlurmctldPort={servers.free_port()}
        SlurmUser={getpass.getuser()}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        AuthInfo=socket={tmp_path}/munge
        PluginDir={plugins}
        StateSaveLocation={tmp_path}/state
        SlurmdSpoolDir={tmp_path}/spool-%n
        SlurmctldPidFile={tmp_path}/controller.pid
        SlurmdPidFile={tmp_path}/%n.pid
        ProctrackType=proctrack/linuxproc
        MpiDefault=none
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=bf_interval=1
        MailProg=/bin/true
        SlurmdParameters=config_overrides
        NodeName=gpu1 NodeAddr=127.0.0.1 CPUs=2 Port={servers.free_port()}
        NodeName=gpu2 NodeAddr=127.0.0.1 CPUs=1 Port={servers.free_port()}
        PartitionName=all Nodes=gpu1,gpu2 Default=YES State=UP
    """)
    key = tmp_path / "key"
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{SLURM}/bin:{SLURM}/sbin:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{plugins}:{plugins.parent}")
    files = (f"--{name}-file={tmp_path}/{name}" for name in ("key", "pid", "seed"))
    with contextlib.ExitStack() as stack:

        def start(*command):
            stack.callback(stack.enter_context(subprocess.Popen(command, cwd=tmp_path)).terminate)

        start("munged", "--foreground", "--force", f"--socket={tmp_path}/munge", *files)
        wait_until((tmp_path / "munge").exists, "munged", 30)
        start("slurmctld-wlm", "-D")
        for node in ("gpu1", "gpu2"):
            start("slurmd-wlm", "-D", "-N", node, "-d", f"{SLURM}/sbin/slurmstepd-wlm")
        wait_until(lambda: "idle gpu[1-2]" in subprocess.getoutput("sinfo"), "the nodes", 40)
        yield


def test_a_batch_job_is_found_by_its_number(server, slurm, tmp_path):
    words = [sys.executable, str(script_path("seeming_trainer")), str(tmp_path)]
    task = shlex.quote(f"sleep 100 | {shlex.join(words)}")
    path = tmp_path / "run.mlwatch"
    with submitted(tmp_path, "-n2", "-N1", task=f"srun -n 2 sh -c {task}", ready=2) as number:
        there = "--remote-command", MLWATCH_THERE
        done = mlwatch("record", "--pid", f"slurm:{number}", "--duration", 8, "-o", path, *there)
    assert done.returncode == 0, done.stderr
    recording = open_recording(path)
    assert (recording.header.host, [each.rank for each in recording.ranks()]) == ("gpu1", [0, 1])
    assert all(len(each.series(names.STEP)) for each in recording.ranks())
    assert mlwatch("stacks", f"slurm:{number}").returncode == 3


@contextlib.contextmanager
def submitted(folder, *options, task, ready):
    log = folder / "log"
    output = [f"--output={log}", "--open-mode=append"]
    batch = ["sbatch", "--parsable", *output, *options, "--wrap", task]
    number = subprocess.check_output(batch, cwd=folder, text=True).strip()
    try:
        wait_until(lambda: log.exists() and log.read_text().count("ready") == ready, "the job", 60)
        yield number
    finally:
        subprocess.run(["scancel", number], check=True)
        wait_until(lambda: not subprocess.getoutput("squeue --noheader"), "the job's end", 60)


def trainer(folder, word):
    return f"sleep 100 | {sys.executable} {script_path('seeming_trainer')} {folder} {word}"


def last_word_of(name, folder):
    path, there = folder / "run.mlwatch", ("--remote-command", MLWATCH_THERE, "--overwrite")
    done = mlwatch("record", "--pid", f"slurm:{name}", "--duration", 1, "-o", path, *there)
    assert done.returncode == 0, done.stderr
    return open_recording(path).header.cmdline[-1]


def test_each_task_of_an_array_is_found_by_its_name(server, slurm, tmp_path):
    task = trainer(tmp_path, "task$SLURM_ARRAY_TASK_ID")
    with submitted(tmp_path, "--array=0-3%2", task=task, ready=2) as number:
        assert [last_word_of(f"{number}_{n}", tmp_path) for n in (0, 1)] == ["task0", "task1"]
        assert f"as in slurm:{number}_0" in mlwatch("stacks", f"slurm:{number}").stderr
        with pytest.raises(AttachError, match="is pending"):
            find_job(f"{number}_3")


def test_a_heterogeneous_job_is_found_in_any_of_its_components(server, slurm, tmp_path):
    task = f"srun --het-group=1 sh -c {shlex.quote(trainer(tmp_path, 'second'))}"
    with submitted(tmp_path, "-n1", ":", "-n1", task=task, ready=1) as number:
        job = find_job(number)
        assert (job.numbers, sorted(job.nodes)) == (
            {int(number), int(number) + 1},
            ["gpu1", "gpu2"],
        )
        assert last_word_of(f"{number}+1", tmp_path) == "second"
