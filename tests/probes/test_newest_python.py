"""What Python 3.15 has added to the language, in a watched job."""

import pytest

from mlwatch.recording.records import Census, Course
from mlwatch.units import MIB
from tests.helpers import wait_until
from tests.pythons import every_build

JOB = """
import sys, time
lazy import wave
table = frozendict(rows=[bytes(2**20) + bytes([n]) for n in range(30)])
print("ready", flush=True)
for epoch in range(1, 11):
    for batch in [1] * 10**5:
        if probe := getattr(sys.modules.get("_mlwatch_probe.probe"), "current", lambda: None)():
            probe.mark_step()
        assert "wave" not in sys.modules
        time.sleep(0.01)
"""


@pytest.mark.parametrize("python", every_build(["3.15"]))
def test_a_frozendict_is_counted_and_a_lazy_import_stays_lazy(start_job, watch, python, tmp_path):
    (tmp_path / "newest.py").write_text(JOB)
    job = start_job(tmp_path / "newest.py", python=python)
    recording = watch(job).recording
    holder = wait_until(lambda: recording.latest(Census)).holders[0]
    assert (holder.path.startswith("table"), round(holder.bytes / MIB)) == (True, 30)
    course = wait_until(lambda: recording.latest(Course))
    assert (course.epoch, course.epochs, job.process.poll()) == (1, 10, None)
