"""Prints each signal that it gets, and each line of input. `exit` ends it, with 9."""

import os
import select
import signal
import sys

NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
if "own-group" in sys.argv:
    os.setpgid(0, 0)
# Python would run one handler for two signals in a row, but it writes a byte for each.
signals, inlet = os.pipe()
os.set_blocking(inlet, False)
signal.set_wakeup_fd(inlet)
for name in NAMES:
    signal.signal(getattr(signal, name), lambda *_: None)
print("ready", os.getpid(), flush=True)
while True:
    if signals in select.select([signals, 0], [], [])[0]:
        print("got", signal.Signals(os.read(signals, 1)[0]).name, flush=True)
    elif (line := os.read(0, 100).decode().strip()) in ("exit", ""):
        sys.exit(9)
    else:
        print("read", line, flush=True)
