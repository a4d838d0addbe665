import ast
import socket
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlwatch.attach import Link, LinkClosed, ProbeError, connect, find_process
from mlwatch.attach.link import dial
from mlwatch.attach.payload import probe_sources
from mlwatch.probes import wire

messages = st.fixed_dictionaries({"type": st.text(), "value": st.lists(st.integers() | st.text())})


@settings(derandomize=True, max_examples=50)
@given(st.lists(messages), st.integers(1, 50))
def test_messages_survive_any_splitting(sent, size):
    data, decoder = b"".join(map(wire.encode, sent)), wire.Decoder(wire.MAX_REPORT)
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [message for piece in pieces for message in decoder.feed(piece)] == sent


def frame(body):
    return struct.pack(">I", len(body)) + body


BAD_FRAMES = {
    "oversized": b"\xff\xff\xff\xff",
    "text": frame(b"not json"),
    "no object": frame(b"[]"),
    "deep": frame(b"[" * 60_000),
    "not UTF-8": frame(b"\xff"),
}


@pytest.mark.parametrize("kind", [*BAD_FRAMES, "never finished"])
def test_the_probe_hangs_up_on_a_bad_frame_and_serves_the_next_monitor(start_job, kind):
    job = start_job("plain_python")
    job.ask("sys.setrecursionlimit(10**7)")
    link = connect(process := find_process(job.pid))
    with dial(process) as rude:
        rude.settimeout(60)
        rude.sendall(BAD_FRAMES.get(kind, frame(b"{}")[:-1]))
        assert rude.recv(1) == b""
    assert link.ask("hello")["pid"] == process.pid


@pytest.mark.parametrize("command", ["hello", "memory", "preview"])
def test_the_probe_hangs_up_on_endless_commands(start_job, command):
    job = start_job("plain_python")
    link = connect(process := find_process(job.pid))
    commands = wire.encode({"type": command, "remedy": "trim"}) * 100
    with dial(process) as rude, pytest.raises(ConnectionError):
        rude.settimeout(60)
        for _ in range(1000):
            rude.sendall(commands)
    assert job.ask("len(probe()._tasks)") <= 64
    assert link.ask("hello")["pid"] == process.pid


@pytest.mark.parametrize(
    "data", [*BAD_FRAMES.values(), frame(b"[]," * 10**6)], ids=[*BAD_FRAMES, "wide"]
)
def test_the_monitor_hangs_up_on_a_bad_frame(data):
    near, far = socket.socketpair()
    link = Link(near)
    answer = link.send("hello")[1]
    with far:
        far.sendall(data)
        assert link.closed.wait(60)
    assert isinstance(answer.exception(), LinkClosed)


def test_a_frame_is_refused_by_its_length_before_any_of_it_is_kept():
    with pytest.raises(wire.ProtocolError, match="over the limit"):
        wire.Decoder(wire.MAX_REPORT).feed(struct.pack(">I", wire.MAX_REPORT + 1))


def test_the_probe_knows_only_its_own_commands_and_serves_only_the_jobs_code(start_job):
    link = connect(find_process(start_job("plain_python").pid))
    with pytest.raises(ProbeError, match="does not know"):
        link.ask("exec", code="1")
    assert link.ask("source", file=__file__)["text"] is None


def test_the_probe_imports_only_the_standard_library():
    imported = set()
    for source in probe_sources().values():
        for node in ast.walk(ast.parse(source, feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "socket" in imported
    assert imported <= sys.stdlib_module_names - {"threading", "random", "logging"}
