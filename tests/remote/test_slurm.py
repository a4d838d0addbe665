"""A real Slurm of one node, `gpu1`, on loopback and with a key of its own."""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
import sys

import pytest

from mlwatch.recording import names, open_recording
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
        SlurmdPort={servers.free_port()}
        SlurmUser={getpass.getuser()}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
        AuthInfo=socket={tmp_path}/munge
        PluginDir={plugins}
        StateSaveLocation={tmp_path}/state
        SlurmdSpoolDir={tmp_path}/spool
        SlurmctldPidFile={tmp_path}/controller.pid
        SlurmdPidFile={tmp_path}/node.pid
        ProctrackType=proctrack/linuxproc
        MpiDefault=none
        MailProg=/bin/true
        SlurmdParameters=config_overrides
        NodeName=gpu1 NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes=gpu1 Default=YES State=UP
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
        start("slurmd-wlm", "-D", "-N", "gpu1", "-d", f"{SLURM}/sbin/slurmstepd-wlm")
        wait_until(lambda: "idle" in subprocess.getoutput("sinfo"), "the node", 40)
        yield


def test_a_batch_job_is_found_by_its_number(server, slurm, tmp_path):
    words = [sys.executable, str(script_path("seeming_trainer")), str(tmp_path)]
    task = shlex.quote(f"sleep 100 | {shlex.join(words)}")
    batch = ["sbatch", "--parsable", "--output=log", "--wrap", f"srun -n 2 sh -c {task}", "-n", "2"]
    number = subprocess.check_output(batch, cwd=tmp_path, text=True).strip()
    log, path = tmp_path / "log", tmp_path / "run.mlwatch"
    try:
        wait_until(lambda: log.exists() and log.read_text().count("ready") == 2, "the job", 40)
        there = "--remote-command", MLWATCH_THERE
        done = mlwatch("record", "--pid", f"slurm:{number}", "--duration", 8, "-o", path, *there)
    finally:
        subprocess.run(["scancel", number], check=True)
        wait_until(lambda: not subprocess.getoutput("squeue --noheader"), "the job's end", 60)
    assert done.returncode == 0, done.stderr
    recording = open_recording(path)
    assert (recording.header.host, [each.rank for each in recording.ranks()]) == ("gpu1", [0, 1])
    assert all(len(each.series(names.STEP)) for each in recording.ranks())
    assert mlwatch("stacks", f"slurm:{number}").returncode == 3
