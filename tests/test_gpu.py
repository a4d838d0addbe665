"""PyTorch on a real NVIDIA GPU. These need no Qt."""

import shutil
import subprocess

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Gpu, NoGpu, Notice
from mlwatch.remedies import Options
from mlwatch.report import build_report
from mlwatch.system import nvml
from mlwatch.system.gpu_backend import memory_by_process
from tests.episodes import Trial, running
from tests.helpers import alarms_of, line_of, mlwatch_json, wait_for_alarms, wait_until

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(bool(nvml.why_unavailable()), reason=str(nvml.why_unavailable())),
]


def gpu_series(session, figure):
    gpu = wait_until(lambda: session.recording.latest(Gpu), "a GPU")
    return session.recording.series(names.gpu(gpu.key, figure))


def test_nvml_and_the_framework_describe_one_device(start_job, watch):
    job = start_job("torch_faults", "healthy_logging", "cuda")
    session = watch(job)
    wait_until(lambda: session.diagnosis.checked and session.recording.duration_s > 20)
    allocated, reserved, process, used = (
        gpu_series(session, figure).last[1]
        for figure in ("allocated", "reserved", "process", "used")
    )
    assert 0 < allocated <= reserved < process <= used
    assert {gpu.key for gpu in session.recording.records(Gpu)} <= {
        d.uuid for d in nvml.survey().devices
    }
    assert session.recording.latest(Gpu).label == "cuda:0"
    assert alarms_of(session) == []
    assert not session.recording.records(Notice)
    assert next(each for each in mlwatch_json("ps") if each["pid"] == job.pid)["gpu"] == process


@pytest.fixture
def busy(start_job, watch):
    """The job's latest figures of its own, and its report after 15 s."""
    job = start_job("gpu_training")
    session = watch(job)
    wait_until(lambda: session.recording.duration_s > 15)
    assert job.process.poll() is None, job.errors
    assert not session.recording.records(Notice)
    return [*map(float, job.wait_for("own")[-1].split())], build_report(session.recording)


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="nvidia-smi is the reference")
def test_the_load_agrees_with_nvidia_smi(busy):
    (gpu,) = busy[1].gpus
    if gpu.key.startswith("MIG-"):
        pytest.skip("NVML has no utilisation for a MIG instance")
    query = "--query-gpu=power.draw,enforced.power.limit,temperature.gpu"
    command = ["nvidia-smi", f"--id={gpu.key}", query, "--format=csv,noheader,nounits"]
    power, limit, temperature = map(float, subprocess.check_output(command, text=True).split(","))
    assert gpu.unavailable.keys() <= {"process"}
    assert 50 < gpu.utilisation_mean <= 100
    assert gpu.power_peak_w == pytest.approx(power, rel=0.3)
    assert gpu.power_limit_w == pytest.approx(limit, abs=1)
    assert gpu.temperature_peak_c == pytest.approx(temperature, abs=10)
    assert (gpu.throttled_share > 0) == bool(gpu.throttled_by)


def test_the_pace_and_the_counters_are_the_jobs_own_with_no_sync_or_reset(busy):
    (step_s, peak, retries), report = busy
    (gpu,) = report.gpus
    assert report.steps.typical_s == pytest.approx(step_s, rel=0.25)
    assert gpu.allocated_peak == peak >= 1300 * 2**20
    assert gpu.retries == retries >= 1


def test_a_job_on_the_cpu_is_not_made_to_start_cuda(start_job, watch):
    job = start_job("torch_faults", "hook_keeps_outputs")
    session = watch(job)
    wait_until(lambda: session.recording.duration_s > 5)
    assert session.recording.latest(NoGpu).reason == "The job is not using a GPU."
    assert job.pid not in memory_by_process(nvml)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("listed_losses", "unreleased-tape"),
        ("hook_keeps_outputs", "tensor-accumulation"),
        ("expanded_product", "memory-spike"),
    ],
)
def test_a_fault_is_found_on_its_device(start_job, watch, name, kind):
    session = watch(start_job("torch_faults", name, "cuda"))
    (alarm,) = wait_for_alarms(session, [(kind, line_of("torch_faults", f"  # {name}"))], 40)
    assert alarm.device == "cuda:0"
    assert kind == "memory-spike" or alarm.forecast.limit == "gpu"


def test_releasing_graphs_frees_gpu_memory(start_job, watch):
    session = watch(start_job("torch_faults", "listed_losses", "cuda"))
    event = session.apply("release-tapes", Options(force=True), measure_s=6)
    assert event.state == "applied", event.detail
    assert event.after.gpu < event.before.gpu
    assert event.after.growth_per_step < event.before.growth_per_step / 5


def test_after_chunk_the_cache_can_be_trimmed_for_good(start_job, watch):
    session = watch(start_job("torch_faults", "expanded_product", "cuda"))
    before = wait_until(lambda: gpu_series(session, "reserved").last)[1]
    assert session.apply("chunk", Options(budget=2**26)).state == "applied"
    assert session.apply("trim", Options(once=True), measure_s=3).state == "applied"
    assert gpu_series(session, "reserved").last[1] < before - 250 * 2**20


@pytest.mark.parametrize(
    ("case", "said", "rounding"),
    [
        ("dropout_and_batch_norm", "recomputes", 1e-5),
        ("mixed_precision", "recomputes", 1e-5),
        ("bmm", "expansion", 1e-4),
    ],
)
def test_chunk_leaves_results_on_the_gpu_unchanged(case, said, rounding):
    with running("torch_episodes", "cuda") as job, Trial(job, case, "chunk") as trial:
        assert trial.apply(budget=2**16).state == "applied"
        wait_until(lambda: said in trial.notices(), "chunk to act", 30)
        trial.check_results(rounding)
