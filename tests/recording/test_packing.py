"""What makes the file small must lose nothing, and must never turn damage into wrong numbers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlwatch.recording import RecordingWriter, every_record, open_recording
from mlwatch.recording import records as r
from mlwatch.recording.storage import blocks
from mlwatch.recording.storage.blocks import Block, CorruptError, Kind
from mlwatch.recording.storage.columns import as_stored
from mlwatch.recording.storage.deltas import Packer, Unpacker
from mlwatch.recording.storage.similar import MOST_USES
from tests.recording.samples import HEADER, SITE, points, steps, write_live
from tests.recording.test_opening import FORMATS, blocks_of

quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)
numbers = (
    st.floats(-1e9, 1e9)
    | st.integers(-(2**60), 2**60)
    | st.integers(0, 3).map(lambda pages: 4096 * pages)
    | st.sampled_from([0, 0.001, 0.1, 1, 2**33])
)


@st.composite
def runs(draw):
    """Few shapes, so that neighbouring series often have a column in common."""
    count = draw(st.integers(1, 3))
    column = st.lists(numbers, min_size=count, max_size=count) | st.just([0.1] * count)
    times, values = (as_stored(np.array(draw(column), float)) for _ in range(2))
    # Beside a very large number, the format keeps no decimals.
    return tuple(x.round() if abs(x).max() >= 2**32 else x for x in (times, values))


def as_block(payload):
    return Block(0, 0, Kind.DELTAS, payload)


@quick
@given(flushes=st.lists(st.dictionaries(st.sampled_from([0, 1, 2, 300]), runs()), max_size=5))
def test_any_points_come_back_exactly_block_by_block(flushes):
    packer, unpacker = Packer(), Unpacker()
    for flush in flushes:
        assert unpacker.add(as_block(packer.pack(flush)))
        np.testing.assert_equal(unpacker.take(), flush)


@quick
@given(payload=st.binary(max_size=40) | st.lists(st.integers(0, 60), max_size=12).map(bytes))
def test_nonsense_is_refused_or_gives_finite_points(payload):
    unpacker = Unpacker()
    try:
        unpacker.add(as_block(b"\0" + payload))
        found = unpacker.take()
    except CorruptError:
        return
    assert all(np.isfinite(np.array(each)).all() for each in found.values())


def test_a_small_block_cannot_unpack_to_millions_of_points():
    first = bytes([0, 2 * 7 + 5, 0x80 | 80, 15]) + bytes(2000)  # 2,000 times, values unchanged
    unpacker = Unpacker()
    unpacker.add(as_block(first + bytes([4 * 7 + 5]) * 2000))  # 2,000 series that share them
    with pytest.raises(CorruptError, match="too many points"):
        unpacker.take()


def test_a_whole_block_cut_out_shifts_no_later_value(tmp_path):
    times, values = steps(2000, 0.1)
    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        write_live(writer, {"step_s": (times, values)})
    data, block = writer.path.read_bytes(), blocks_of(writer.path, Kind.DELTAS)[5]
    (tmp_path / "cut").write_bytes(data[: block.offset] + data[block.end :])
    recording = open_recording(tmp_path / "cut")
    found = points(recording, "step_s")
    assert recording.damage and 1000 < len(found[0]) < 2000
    np.testing.assert_array_equal(found[1], values[times.searchsorted(found[0])])


def test_similar_records_are_small_and_damage_to_their_model_costs_only_a_few(tmp_path):
    holders = [r.Holder(path=f"net.layer{n * 7919}", scope="main", type="Conv") for n in range(99)]
    written = [r.Census(t=t, holders=holders, cpu_s=t / 7) for t in range(40)]
    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        for record in [*written, r.End(t=41, how="crashed", stack=[SITE])]:
            writer.add(record)
            writer.flush()
    assert list(every_record(open_recording(writer.path)))[:-1] == written
    model = blocks_of(writer.path, Kind.RECORDS)[0]
    assert writer.path.stat().st_size < len(written) * len(model.packed) / 2
    data = bytearray(writer.path.read_bytes())
    data[model.offset + 30] ^= 1
    (tmp_path / "spoiled").write_bytes(data)
    recording = open_recording(tmp_path / "spoiled")
    assert recording.records(r.Census) == written[MOST_USES + 1 :]
    assert recording.latest(r.End) and recording.damage


def test_the_sample_of_this_format_has_every_kind_of_block_that_it_adds():
    kinds = {block.kind for block in blocks_of(FORMATS / f"v{blocks.VERSION}.mlwatch")}
    assert kinds >= {Kind.DELTAS, Kind.DEFLATED_DELTAS, Kind.SIMILAR_RECORDS, Kind.NODE}
