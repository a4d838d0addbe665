"""Snapshots of PyTorch's CUDA allocator, from a stand-in for it, and PyTorch's own reader."""

import json
import pickletools
import subprocess

import msgspec
import pytest

from mlwatch.errors import InputError
from mlwatch.recording import open_recording
from mlwatch.recording.records import GpuSegments
from mlwatch.units import MIB
from mlwatch.views.segments import report_of
from tests.episodes import running
from tests.helpers import JOB_PYTHON, mlwatch, mlwatch_json, wait_until

pytestmark = pytest.mark.xdist_group("segments")
framework, slow = pytest.mark.framework, pytest.mark.slow
# Only what is plain data, and what the viewer's own unpickler knows.
OPCODES = {"PROTO", "FRAME", "MARK", "STOP", "MEMOIZE", "BINGET", "LONG_BINGET", "NEWFALSE"}
OPCODES |= {"EMPTY_DICT", "EMPTY_LIST", "TUPLE2", "APPEND", "APPENDS", "SETITEMS", "NEWTRUE"}
OPCODES |= {"SHORT_BINUNICODE", "BININT", "BININT1", "BININT2", "LONG1"}
READER = """
import pickle, sys
from torch.cuda import _memory_viz as viz
snapshot = pickle.load(open(sys.argv[1], "rb"))
print(viz.segsum(snapshot), viz.trace(snapshot), viz.segments(snapshot, str))
assert "Allocator State History" in viz.segment_plot(snapshot)
"""


@pytest.fixture(scope="module")
def shared_job():
    with running("pretend_cache", "busy") as job:
        yield job


@pytest.fixture
def job(shared_job):
    shared_job.ask("{}")
    yield shared_job
    assert shared_job.process.poll() is None


def read_by_pytorch(path):
    assert {opcode.name for opcode, *_ in pickletools.genops(path.read_bytes())} <= OPCODES
    return subprocess.check_output([JOB_PYTHON, "-c", READER, path], text=True)


@framework
def test_the_gaps_are_counted_by_pool_and_exported_for_pytorch(job, watch, tmp_path):
    other, path = watch(job), tmp_path / "now.pickle"
    report = mlwatch_json("segments", job.pid, "-o", path)
    assert job.ask("{}")["calls"] == [[[0, 0, False]]]  # once, and with no traces
    assert (report["is_after_step"], report["notes"]) == (True, [])
    first, second = report["devices"]
    sizes = "reserved", "allocated", "pending", "free_in_split", "free_in_unused", "largest_gap"
    assert [first[name] / MIB for name in sizes] == [468, 186.5, 4, 149.5, 128, 128]
    assert (second["device"], second["largest_gap"]) == ("cuda:1", 12 * MIB)
    assert {pool["name"]: pool["largest_gap"] / MIB for pool in first["pools"]} == {
        "Large blocks, default stream": 128,
        "Large blocks, stream 0x55d0c0de": 30,
        "Large blocks, default stream, private pool (1, 0)": 2,
        "Small blocks, default stream": 1.5,
    }
    gaps = [
        (gap["offset"] / MIB, gap["bytes"] / MIB) for gap in first["pools"][0]["map"][0]["gaps"]
    ]
    assert gaps == [(100, 60), (200, 56)]

    said = read_by_pytorch(path)
    assert "segments: 7\ntotal_reserved: 488.0MiB\ntotal_allocated: 194.5MiB" in said
    assert f"seg_{0x7F0000000000};active_allocated;<gaps> 100\n" in said
    assert f"active_pending_free;<non-python> {4 * MIB - 100}\n" in said
    assert "Device 1" in said

    wait_until(lambda: other.recording.latest(GpuSegments), "the other monitor to hear of it")
    other.close()
    later = tmp_path / "later.pickle"
    assert mlwatch("export", other.recording.path, "-o", later).returncode == 0
    assert later.read_bytes() == path.read_bytes()
    too_early = mlwatch("export", other.recording.path, "-o", tmp_path / "a.pkl", "--end", 0)
    assert (too_early.returncode, "no snapshot" in too_early.stderr) == (2, True)
    assert not (tmp_path / "a.pkl").exists()


@framework
def test_each_release_is_asked_in_its_own_way_and_what_could_harm_is_refused(job, watch):
    session = watch(job, investigate=False)
    for release, arguments in (("2.1", []), ("2.8", [None])):
        job.ask(json.dumps({"release": release}))
        session.inspect("segments", job.pid)
        assert job.ask("{}")["calls"] == [arguments]
    for setting, reason in (
        ({"started": False}, "not using PyTorch on a GPU"),
        ({"backend": "cudaMallocAsync"}, "the cudaMallocAsync allocator"),
        ({"backend": "pluggable"}, "the pluggable allocator"),
        ({"history": True}, "records its own memory history"),
        ({"claimed_blocks": 3_000_000}, "about 6,000,007 blocks"),
    ):
        job.ask(json.dumps(setting))
        with pytest.raises(InputError, match=reason):
            session.inspect("segments", job.pid)
        assert job.ask("{}")["calls"] == []
    job.ask('{"layout": "empty"}')
    with pytest.raises(InputError, match="holds no memory"):
        session.inspect("segments", job.pid)
    assert len(session.recording.records(GpuSegments)) == 2


@slow
def test_nothing_is_asked_while_another_thread_may_be_in_the_allocator(start_job):
    job = start_job("pretend_cache")
    job.ask('{"allocating": true}')
    done = mlwatch("segments", job.pid)
    assert (done.returncode, "could deadlock" in done.stderr) == (2, True)
    assert job.process.poll() is None


@slow
def test_a_huge_cache_gives_a_bounded_record_with_exact_totals(job, watch, tmp_path):
    free = job.ask('{"layout": "huge"}')["free"]
    session = watch(job, investigate=False)
    session.inspect("segments", job.pid)
    session.close()
    recording = open_recording(session.recording.path, verify=True)
    snapshot = recording.latest(GpuSegments)
    assert sum(len(each.sizes) for each in snapshot.segments) <= 50_000
    assert recording.path.stat().st_size < MIB / 2
    report = report_of(snapshot)
    (device,) = report.devices
    assert (device.segments, device.free_in_split + device.free_in_unused) == (12_000, free)
    assert "shown as one" in report.notes[0] and "of the 12,000 segments" in report.notes[1]
    mlwatch("export", recording.path, "-o", tmp_path / "huge.pickle")
    assert f"segments: {len(snapshot.segments)}\n" in read_by_pytorch(tmp_path / "huge.pickle")


@slow
def test_the_text_names_each_pool_and_no_file_is_replaced_unasked(job, tmp_path):
    said = mlwatch("segments", job.pid).stdout
    assert (
        "cuda:0 reserves 468 MiB, of which 150 MiB is free inside segments that are partly in use."
        in said
    )
    assert "stream 0x55d0c0de" in said
    (taken := tmp_path / "a.pickle").write_text("mine")
    assert mlwatch("segments", job.pid, "-o", taken).returncode == 2
    assert taken.read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["plain_python"], "does not use PyTorch"),
        pytest.param(["peak_steps", "tensorflow"], "does not use PyTorch", marks=slow),
        pytest.param(["peak_steps", "pytorch"], "not using PyTorch on a GPU", marks=slow),
    ],
)
def test_a_job_with_no_such_cache_is_refused(start_job, command, reason):
    done = mlwatch("segments", start_job(*command).pid, "--json")
    assert (done.returncode, done.stdout, reason in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    "segment",
    [
        [1, 0, False, [512], [0], "a"],
        [0, 0, False, [512, 512], [0, 0], "a"],
        [0, 0, False, [0], [0], "f"],
        [0, 0, False, [512], [513], "a"],
        [0, 0, False, [512], [0], "?"],
        [0, 2**70, False, [512], [0], "a"],
        [0, 0, False, [], [], ""],
    ],
)
def test_a_segment_that_makes_no_sense_is_not_taken_in(segment):
    fields = {"t": 0, "pools": [{"device": 0, "segments": 1}]}
    msgspec.convert(fields | {"segments": [[0, 0, False, [512], [0], "a"]]}, GpuSegments)
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(fields | {"segments": [segment]}, GpuSegments)
