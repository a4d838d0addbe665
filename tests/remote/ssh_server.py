"""A real sshd on loopback, with keys and configuration of its own, behind a line that can fail."""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from tests import servers
from tests.helpers import wait_until

MLWATCH_THERE = f"{shlex.quote(sys.executable)} -m mlwatch"
# As root, sshd wants an account and an empty folder. It gets them in a mount namespace of its own.
AS_ROOT = """set -e
folder=$1; shift
for wanted in /var/empty /run/sshd; do
    [ ! -d $wanted ] || continue
    above=${wanted%/*} view=$(mktemp -d -p "$folder")
    mount -t tmpfs -o mode=755 tmpfs "$view"
    for each in "$above"/*; do
        if [ -L "$each" ]; then cp -P "$each" "$view"
        elif [ -d "$each" ]; then
            mkdir "$view/${each##*/}" && mount --rbind "$each" "$view/${each##*/}"
        fi
    done
    mkdir -m 755 "$view/${wanted##*/}"
    mount --rbind "$view" "$above"
done
mount --bind "$folder/passwd" /etc/passwd
exec "$@"
"""


class Line:
    """Carries TCP connections to a port, until it is cut or goes dead."""

    def __init__(self, to_port):
        self._to_port, self._ends, self._dead = to_port, [], set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.is_up, self.calls = self._listener.getsockname()[1], True, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self.calls += 1
                if not self.is_up:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._to_port))
                self._ends += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=pair, daemon=True).start()

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self._dead:
                    sink.sendall(data)
            if source not in self._dead:
                sink.shutdown(socket.SHUT_WR)

    def cut(self):
        """Both ends are told, and nothing gets through until `is_up` is set."""
        self.is_up = False
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def go_dead(self):
        """Neither end is told, as when a laptop changes networks. New connections work."""
        self._dead.update(self._ends)

    def close(self):
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for end in (self._listener, *self._ends):
            end.close()


class Server:
    """`gpu1` is an alias in the client's configuration, and so are the ways to fail."""

    def __init__(self, folder):
        self.folder, self.port = folder, servers.free_port()
        self.home, self.line = folder / "home", Line(self.port)
        self.home.mkdir()
        for name in ("host", "user", "stranger"):
            keygen = [servers.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f"]
            subprocess.run([*keygen, folder / name], check=True, env=servers.environment())
        for name, key in (("known", "host"), ("outdated", "stranger")):
            (folder / name).write_text(f"server {(folder / f'{key}.pub').read_text()}")
        self._configure_client()
        self._process = self._start()

    def _configure_client(self):
        (self.folder / "ssh_config").write_text(f"""
            Host behind
                ProxyJump gpu1
            Host unknown
                UserKnownHostsFile {self.folder}/learnt
            Host changed
                UserKnownHostsFile {self.folder}/outdated
            Host closed
                Port {servers.free_port()}
            Host busy
                RemoteCommand tmux attach
                RequestTTY force
                LocalForward 127.0.0.1:{servers.free_port()} 127.0.0.1:{self.port}
            Host locked
                IdentityFile {self.folder}/stranger
            Host * !locked
                IdentityFile {self.folder}/user
            Host *
                HostName 127.0.0.1
                Port {self.line.port}
                HostKeyAlias server
                IdentitiesOnly yes
                IdentityAgent none
                UserKnownHostsFile {self.folder}/known
                GlobalKnownHostsFile /dev/null
                UpdateHostKeys no
        """)
        self.client = shlex.join([servers.program("ssh"), "-F", f"{self.folder}/ssh_config"])

    def _start(self):
        folder, sshd = self.folder, servers.program("sshd")
        helpers = servers.UNPACKED.glob("lib/openssh/sshd-*") if "debian" in sshd else ()
        paths = "\n".join(f"Sshd{path.name[5:].title()}Path {path}" for path in helpers)
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AllowUsers {getpass.getuser()}
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            PermitUserRC no
            SetEnv HOME={self.home} MLWATCH_TEST_SERVER={folder}
            {paths}
        """)
        command = [sshd, "-D", "-e", "-f", folder / "sshd_config"]
        if os.geteuid() == 0:
            if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
                pytest.skip("as root, sshd needs a mount namespace, which is not allowed here")
            accounts = f"root:x:0:0::{self.home}:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n"
            (folder / "passwd").write_text(accounts)
            command = ["unshare", "--mount", "sh", "-c", AS_ROOT, "sh", folder, *command]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, stderr=log, env=servers.environment())
        wait_until(lambda: "listening" in self.log() or process.poll() is not None, "sshd")
        assert process.poll() is None, self.log()
        return process

    def log(self):
        return (self.folder / "log").read_text()

    def monitors(self):
        """The `mlwatch serve` processes that this sshd started, the oldest first."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                words = process.cmdline()
                is_serving = words[-1:] == ["serve"] and "python" in words[0]
                if is_serving and process.environ().get("MLWATCH_TEST_SERVER") == str(self.folder):
                    found.append(process)
        return sorted(found, key=psutil.Process.create_time)

    def recordings(self):
        return sorted(self.home.glob("**/*.mlwatch"), key=os.path.getmtime)

    def close(self):
        self.line.close()
        for monitor in self.monitors():
            with contextlib.suppress(psutil.Error):
                monitor.terminate()
        self._process.terminate()
        self._process.wait()


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    with contextlib.closing(Server(tmp_path_factory.mktemp("ssh"))) as started:
        monkeypatch.setenv("MLWATCH_SSH", started.client)
        for name in ("SSH_ASKPASS", "SSH_ASKPASS_REQUIRE", "DISPLAY", "WAYLAND_DISPLAY"):
            monkeypatch.delenv(name, raising=False)
        yield started
