"""Following a job's operators and modules changes no bit of what it computes."""

import json
import subprocess
import sys

import pytest

from mlwatch.recording.records import Notice
from mlwatch.remedies import Options
from tests.helpers import script_path, wait_until
from tests.probes.test_peak import check_same_steps

pytestmark = pytest.mark.framework
# A dispatch mode that only passes calls on gets each of these wrong.
DELICATE = {
    "op_db": ["linalg.pinv", "nn.functional.ctc_loss"],
    "module_db": ["nn.GRU"],
}


def compare(table, samples, every):
    command = [sys.executable, script_path("operator_tables"), table, str(samples), str(every)]
    done = subprocess.run([*command, *DELICATE[table]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])
    print(found)
    assert found["differences"] == []
    return found


def test_a_part_of_pytorchs_table_of_operators():
    found = compare("op_db", 3, 40)
    assert found["control"] == sorted(DELICATE["op_db"])
    assert found["compared"] >= 18 and found["recomputed"] >= 10


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("table", "least"), [("op_db", 680), ("module_db", 100)])
def test_all_of_pytorchs_tables(table, least):
    found = compare(table, 5, 1)
    assert found["compared"] >= least and found["recomputed"] >= least / 2


def test_a_delicate_job_trains_as_before_under_peak_speed_and_chunk(start_job, watch):
    job, plain = start_job("delicate_steps", wait=False), start_job("delicate_steps")
    job.wait_for("ready")
    session = watch(job, investigate=False)
    session.inspect("peak", job.pid)
    session.inspect("speed", job.pid)
    assert not session.recording.records(Notice)
    assert session.apply("chunk", Options(budget=2**17)).state == "applied"
    wait_until(lambda: any("recomputes" in each.text for each in session.recording.records(Notice)))
    session.inspect("peak", job.pid)
    session.inspect("speed", job.pid)
    check_same_steps(job, plain)
    assert "chunk" in session.in_force


@pytest.mark.slow
@pytest.mark.parametrize("case", ["compiling", "inference"])
def test_a_followed_step_leaves_no_hook_behind(start_job, watch, case):
    job, plain = start_job("delicate_steps", case), start_job("delicate_steps", case)
    watch(job, investigate=False).inspect("peak", job.pid)
    check_same_steps(job, plain)
    assert job.wait_for("hooked")[-1] == "False"
