import ast
import socket
import struct
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlwatch.attach import ProbeError, connect, find_process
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


@pytest.mark.parametrize(
    "data",
    [b"\xff\xff\xff\xff", frame(b"not json"), frame(b"[]"), frame(b"[" * 60_000), frame(b"\xff")],
    ids=["oversized", "text", "no object", "deep", "not UTF-8"],
)
def test_the_probe_hangs_up_on_a_bad_frame_and_serves_the_next_monitor(start_job, data):
    process = find_process(start_job("plain_python").pid)
    link = connect(process)
    with dial(process) as rude:
        rude.sendall(data)
        assert rude.recv(1, socket.MSG_WAITALL) == b""
    assert link.ask("hello")["pid"] == process.pid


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
