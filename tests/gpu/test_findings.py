"""Each fault that a GPU can have, found on its device."""

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import GpuSegments
from mlwatch.remedies import Options
from mlwatch.units import GIB, MIB
from tests.gpu.bench import Checks, gpu_series, wait_for_alarm
from tests.helpers import line_of, wait_until

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
checks = Checks()


def found(bench, script, case, kind):
    session = bench.watch(bench.start(script, case, bench.device))
    return wait_for_alarm(session, kind, line_of(script, f"  # {case}"))


@checks.add
def hang(bench):
    job = bench.start("gpu_faults", "endless_kernel", bench.device)
    session = bench.watch(job)
    wait_until(lambda: len(session.recording.series(names.STEP)) > 100, "steps")
    job.tell()
    alarm = wait_for_alarm(session, "hang", line_of("gpu_faults", "# endless_kernel"))
    assert alarm.severity == "critical"


@checks.add
def tensor_accumulation(bench):
    alarm = found(bench, "torch_faults", "hook_keeps_outputs", "tensor-accumulation")
    assert (alarm.device, alarm.forecast.limit == "gpu") == (bench.label, bench.is_gpu)


@checks.add
def memory_spike(bench):
    """Its line comes from hooks that run in autograd's thread."""
    assert found(bench, "torch_faults", "expanded_product", "memory-spike").device == bench.label


@checks.add
def input_stall(bench):
    alarm = found(bench, "torch_faults", "slow_generator", "input-stall")
    assert "waiting for input" in alarm.summary


@checks.add
def cyclic_garbage(bench):
    assert "Node" in found(bench, "gpu_faults", "in_cycles", "cyclic-garbage").summary


@checks.add
def fragmentation(bench):
    bench.needs_gpu()
    job = bench.start("gpu_faults", "ever_larger", bench.device)
    session = bench.watch(job)
    alarm = wait_for_alarm(session, "fragmentation")
    assert (alarm.device, alarm.remedy) == (bench.label, "trim")
    session.inspect("segments", job.pid)
    unused = sum(pool.free_in_unused for pool in session.recording.latest(GpuSegments).pools)
    assert unused > 400 * MIB
    reserved = gpu_series(session, "reserved")
    before = reserved.last[1]
    assert session.apply("trim", Options()).state == "applied"
    wait_until(lambda: reserved.last[1] < before - unused / 2, "the cache to shrink", 20)


@checks.add
def low_headroom(bench):
    bench.needs_gpu()
    session = bench.watch(bench.start("gpu_faults", "near_its_limit", bench.device))
    assert wait_for_alarm(session, "low-headroom").device == bench.label
    assert gpu_series(session, "allocated").last[1] > 2 * GIB


@checks.add
def tensorflow_accumulation(bench):
    label = bench.tensorflow_label()
    session = bench.watch(bench.start("tf_faults", "kept_predictions"))
    line = line_of("tf_faults", "# kept_predictions")
    assert wait_for_alarm(session, "tensor-accumulation", line).device == label


@checks.each
def test_it_is_found(outcome):
    outcome.result()
