"""`plain_python.py`, with a probe that started in a Python that lacks what Windows lacks."""

import os
import runpy
import select
import signal
import socket
from pathlib import Path

import mlwatch

pair = socket.socketpair
socket.socketpair = lambda family=socket.AF_UNIX: pair(family)  # Windows makes its own
del socket.AF_UNIX, socket.MSG_NOSIGNAL, select.poll, signal.pthread_sigmask
del os.geteuid, os.register_at_fork, os.pread, os.sysconf
mlwatch.listen()
runpy.run_path(str(Path(__file__).with_name("plain_python.py")))
