"""The messages of a remote session: a greeting line, then length-prefixed MessagePack.

Both ends must be of the same version. Only the greeting keeps its form, so that any two versions
can tell the user that they differ.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Literal, TypeVar

import msgspec

from mlwatch import __version__
from mlwatch.inspections import Arguments
from mlwatch.recording.records import Header, RemedyEvent
from mlwatch.recording.storage.codec import storable
from mlwatch.remedies import Options, Preview
from mlwatch.session.options import WatchOptions
from mlwatch.system.processes import JobInfo

T = TypeVar("T")

GREETING = f"\nmlwatch-serve 2 {__version__}\n".encode()
ANY_GREETING = re.compile(rb"mlwatch-serve \d{1,9} ([\w.+!-]{1,40})\n")
MAX_BYTES = 64 * 2**20
PULSE_S = 1.0  # each end speaks at least this often

_LENGTH = struct.Struct("<I")


class GarbledError(ValueError):
    """The bytes received are not what any mlwatch would have sent."""


class Message(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    pass


class ListJobs(Message, frozen=True, kw_only=True):
    pass


class Jobs(Message, frozen=True, kw_only=True):
    jobs: list[JobInfo]


class Refusal(Message, frozen=True, kw_only=True):
    message: str
    hint: str
    job_is_gone: bool = False


class Attached(Message, frozen=True, kw_only=True):
    """The server's reply that it is watching the job.

    `socket` names the session on the server, and is where a later connection finds it.
    """

    header: Header
    machine: str
    socket: str
    path: str  # of the recording there, or empty if none is kept


class Attach(Message, frozen=True, kw_only=True):
    """The client's request to watch process `pid`.

    With `earlier`, the server resumes that session after `received` messages, or starts another.
    """

    pid: int
    grace_s: float
    options: WatchOptions
    earlier: Attached | None = None
    received: int = 0


class Pulse(Message, frozen=True, kw_only=True):
    received: int


class Call(Message, frozen=True, kw_only=True):
    """A request that gets one `Answer`."""

    number: int = 0  # given as it is sent


class AwaitProbe(Call, frozen=True, kw_only=True):
    pass


class AddNote(Call, frozen=True, kw_only=True):
    text: str


class Inspect(Call, frozen=True, kw_only=True):
    name: str
    pid: int | None
    arguments: Arguments


class RemedyCall(Call, frozen=True, kw_only=True):
    action: Literal["preview", "apply", "undo"]
    remedy: str
    options: Options = Options()
    measure_s: float | None = None
    this_machine: bool = False


class Cancel(Message, frozen=True, kw_only=True):
    number: int


class Leave(Message, frozen=True, kw_only=True):
    pass


class UpToDate(Message, frozen=True, kw_only=True):
    """The server's heartbeat, sent after any waiting messages: the client has now caught up."""


class Counted(Message, frozen=True, kw_only=True):
    """A message that the server keeps until the client's `Pulse` confirms that it arrived.

    It is sent again after a dropped connection.
    """


class Data(Counted, frozen=True, kw_only=True):
    records: list[msgspec.Raw]
    points: dict[str, tuple[bytes, bytes]]  # times and values, as little-endian doubles
    in_force: dict[str, str]


class Said(Counted, frozen=True, kw_only=True):
    number: int
    text: str


class Answer(Counted, frozen=True, kw_only=True):
    number: int
    preview: Preview | None = None
    event: RemedyEvent | None = None
    refusal: Refusal | None = None
    t: float = 0.0  # of the recording there, as it was sent


class Ended(Counted, frozen=True, kw_only=True):
    pass


FromClient = (
    ListJobs | Attach | Pulse | AwaitProbe | AddNote | Inspect | RemedyCall | Cancel | Leave
)
FromServer = Jobs | Refusal | Attached | UpToDate | Data | Said | Answer | Ended
from_client: Callable[[bytes], FromClient] = msgspec.msgpack.Decoder(FromClient).decode
from_server: Callable[[bytes], FromServer] = msgspec.msgpack.Decoder(FromServer).decode


def pack(message: Message) -> bytes:
    try:
        body = msgspec.msgpack.encode(message)
    except UnicodeEncodeError:
        body = msgspec.msgpack.encode(storable(message))
    return _LENGTH.pack(len(body)) + body


def receive(read: Callable[[int], bytes], decode: Callable[[bytes], T]) -> T:
    """Read and decode one message, and no byte beyond it. Raises EOFError if the stream ends."""
    (length,) = _LENGTH.unpack(_exactly(read, _LENGTH.size))
    if length > MAX_BYTES:
        raise GarbledError("a message is too long")
    try:
        return decode(_exactly(read, length))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GarbledError(str(error)[:200]) from error


def _exactly(read: Callable[[int], bytes], size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (piece := read(min(size - len(data), 2**20))):
            raise EOFError
        data += piece
    return bytes(data)
