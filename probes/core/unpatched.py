"""Provide real threads, locks, sleeps and sockets, even if the job turns to greenlets.

It may do so before or after the probe starts. Their green versions would run the probe inside the
job's event loop, or wait for one for ever.
"""

from __future__ import annotations

import _thread
import os
import select as _select
import socket
import time
from collections.abc import Callable

from ..bootstrap import original

get_ident: Callable[[], int] = original(_thread, "get_ident")
start_new_thread = original(_thread, "start_new_thread")
allocate_lock = original(_thread, "allocate_lock")
RLock = original(_thread, "RLock")
sleep = original(time, "sleep")
close = original(os, "close")
poll, select = original(_select, "poll"), original(_select, "select")
Socket: type[socket.socket] = original(socket, "socket")
