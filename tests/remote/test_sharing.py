"""mlwatch beside the user's shared ssh connections."""

import contextlib
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from mlwatch.session.remote import session as session_module
from mlwatch.session.remote import sharing
from tests.remote.test_sessions import steps_arrive


@pytest.fixture
def share(server, monkeypatch):
    """Turns ControlMaster on, and returns the folder of its sockets."""
    monkeypatch.setattr(sharing, "silent_hosts", set())
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def configure(persist="no"):
            with (server.folder / "ssh_config").open("a") as file:
                file.write(f"ControlMaster auto\nControlPath {folder}/%n\nControlPersist {persist}")
            return Path(folder)

        yield configure
        for socket in Path(folder).iterdir():
            subprocess.run([*shlex.split(server.client), "-O", "exit", socket.name])


@contextlib.contextmanager
def users_session(server):
    """Yields what tells whether the session still works."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*shlex.split(server.client), "gpu1", "cat"], **pipes) as ssh:

        def echoes():
            ssh.stdin.write(b"a\n")
            return ssh.stdout.readline() == b"a\n"

        try:
            assert echoes()
            yield echoes
        finally:
            ssh.kill()


@pytest.mark.parametrize("host", ["gpu1", "behind"])
def test_leaving_ends_none_of_the_users_sessions(server, share, job, attach, host):
    sockets = share()
    session = attach(job.pid, host)
    assert list(sockets.iterdir()) == []
    with users_session(server) as echoes:
        session.close()
        assert echoes()


@pytest.mark.parametrize("host", ["gpu1", pytest.param("behind", marks=pytest.mark.slow)])
def test_the_users_connection_is_used_until_it_goes_silent(
    server, share, job, attach, monkeypatch, host
):
    share(persist="600")
    subprocess.run([*shlex.split(server.client), "gpu1", "true"], check=True)
    session = attach(job.pid, host)
    steps_arrive(session)
    assert server.line.calls == (1 if host == "gpu1" else 2)
    monkeypatch.setattr(session_module, "SILENT_S", 4.0)
    server.line.go_dead()
    steps_arrive(session, 2000)
    assert sharing.silent_hosts == {host}


@pytest.mark.slow
def test_a_shared_connection_that_is_the_only_way_in_is_tried_again(server, share, job, attach):
    share(persist="600")
    subprocess.run([*shlex.split(server.client), "gpu1", "true"], check=True)
    session = attach(job.pid)
    (server.folder / "user.pub").write_text("")
    sharing.silent_hosts.add("gpu1")
    (monitor,) = server.monitors()
    monitor.kill()
    steps_arrive(session, 2000)
    assert (sharing.silent_hosts, session.failure) == (set(), None)
