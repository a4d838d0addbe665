from mlwatch.recording import library
from tests.helpers import mlwatch, wait_until
from tests.remote.ssh_server import MLWATCH_THERE


def test_a_question_leaves_no_recording_on_either_machine(server, job):
    done = mlwatch("stacks", f"gpu1:{job.pid}", "--remote-command", MLWATCH_THERE)
    assert (done.returncode, "stepping_job.py" in done.stdout) == (0, True)
    wait_until(lambda: not server.monitors(), "the server's mlwatch to leave")
    assert (server.recordings(), library.recordings()) == ([], [])
