"""Python 3.14's own way in, for machines where the ptrace injector does not apply.

It takes effect only when the job's main thread next runs bytecode.
"""

from __future__ import annotations

import os
import subprocess
import tempfile

import psutil

from mlwatch.attach import errors, target

_NO_SUCH_FUNCTION, _DENIED, _FREE_THREADED = 10, 11, 12
_CALL = f"""
import sys, sysconfig
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit({_FREE_THREADED})
if not hasattr(sys, "remote_exec"):
    sys.exit({_NO_SUCH_FUNCTION})
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except PermissionError:
    sys.exit({_DENIED})
"""


def schedule(process: psutil.Process, source: str, why_not_ptrace: str) -> None:
    """Asks the job's own interpreter, since the versions must match."""
    # Root must not run a program that another user controls.
    if not target.is_own(process):
        raise errors.CannotInject(process.pid, why_not_ptrace)
    descriptor, script = tempfile.mkstemp(prefix="mlwatch-", suffix=".py")
    # The script removes itself: were it gone before the job came to it, the job would complain.
    with os.fdopen(descriptor, "w") as file:
        file.write(f"__import__('os').unlink({script!a})\n{source}")
    command = [process.exe(), "-I", "-S", "-c", _CALL, str(process.pid), script]
    code = subprocess.run(command, capture_output=True, timeout=30, check=False).returncode
    if code:
        os.unlink(script)
        if code == _DENIED:
            raise target.denial(process.pid)
        if code == _FREE_THREADED:
            raise errors.UnsupportedPython(process.pid, "a free-threaded build of Python")
        raise errors.CannotInject(process.pid, why_not_ptrace)
