"""The loss, the learning rate, logged metrics and the plan, from real jobs."""

import importlib.util
from itertools import dropwhile, pairwise

import pytest

from mlwatch.diagnosis.finish import plan_of
from mlwatch.probes.core import values
from mlwatch.recording import names, open_recording
from mlwatch.recording.records import Epoch, NonFiniteLoss, Notice
from tests.helpers import line_of, mlwatch, wait_until

JOB = "logged_training"
LOSS, RATE, EPOCHS, STEPS, STEP_S = 2.5, 3e-7, 500, 10_000, 0.01
BATCHES = 20


def values_of(recording, name):
    return [value for _, values in recording.series(name).chunks() for value in values]


def notices_of(recording):
    return [notice.text for notice in recording.records(Notice)]


def lost_loss(session):
    return next((f for f in session.diagnosis.findings if f.kind == "non-finite-loss"), None)


def slow(*case, needs="torch"):
    missing = pytest.mark.skipif(not importlib.util.find_spec(needs), reason=f"needs {needs}")
    return pytest.param(*case, marks=[pytest.mark.slow, missing], id=case[0])


@pytest.mark.framework
@pytest.mark.parametrize(
    ("loop", "epochs", "logged"),
    [
        slow("plain", EPOCHS, {"=odd,\n<b>name_s": LOSS}),
        slow("scaled_and_accumulated", EPOCHS, {"val/accuracy": 0.75, "Loss/train": 7}),
        slow("lightning", EPOCHS, {"accuracy": 0.75}, needs="lightning"),
        slow("trainer", EPOCHS, {"logged_loss": LOSS, "grad_norm": 0}, needs="transformers"),
        slow("zero", EPOCHS, {}, needs="deepspeed"),
        slow("keras_fit", EPOCHS, {"val_loss": LOSS}, needs="keras"),
        slow("tape", None, {}, needs="tensorflow"),
    ],
)
def test_a_loop_is_followed_until_its_loss_is_lost(
    start_job, watch, tmp_path, loop, epochs, logged
):
    job = start_job(JOB, loop, tmp_path)
    session = watch(job)
    recording = session.recording
    expected = {"loss": LOSS, "learning_rate": RATE} | logged
    for name, value in expected.items():
        found = wait_until(lambda n=name: values_of(recording, names.metric(n)), name, 20)
        assert found == pytest.approx([value] * len(found), rel=1e-6), name
    plan = wait_until(lambda: (p := plan_of(recording)) and p.seconds_left and p, "a plan", 20)
    assert plan.epochs == epochs
    assert 0.7 * STEPS * STEP_S < plan.seconds_left < 20 * STEPS * STEP_S
    job.tell("nan")
    finding = wait_until(lambda: lost_loss(session), "the alarm", 20)
    assert finding.severity == "critical"
    assert "NaN" in finding.summary
    if loop == "plain":
        assert finding.line == line_of(JOB, "# the loss")
    assert not notices_of(recording)


@pytest.mark.slow
@pytest.mark.framework
def test_a_function_gives_the_loss_of_its_training_alone(start_job, watch, tmp_path):
    job = start_job(JOB, "function", tmp_path)
    session = watch(job)
    recording = session.recording
    wait_until(lambda: len(recording.series("metric/test/loss")) > 5)
    wait_until(lambda: values_of(recording, names.LOSS).count(LOSS) > 2)
    # The logged one may stand in, but only until the step's own has been read.
    losses = values_of(recording, names.LOSS)
    assert set(dropwhile(lambda value: value == 7, losses)) == {LOSS}
    assert set(values_of(recording, "metric/test/loss")) == {9}
    assert set(wait_until(lambda: values_of(recording, "metric/logged_loss"), seconds=20)) == {7}
    assert not notices_of(recording)


@pytest.mark.slow
@pytest.mark.framework
def test_the_first_new_epoch_is_marked_once(start_job, watch):
    recording = watch(start_job(JOB, "plain", "slowly")).recording
    wait_until(lambda: len(recording.records(Epoch)) >= 3)
    times = [each.t for each in recording.records(Epoch)]
    assert all(later - earlier > BATCHES * 0.25 / 2 for earlier, later in pairwise(times))


@pytest.mark.framework
def test_a_plain_loop_gives_its_loss_and_rate_with_no_edit(start_job, watch):
    recording = watch(start_job(JOB, "plain")).recording
    assert wait_until(lambda: recording.series(names.LEARNING_RATE).last)[1] == RATE
    assert wait_until(lambda: recording.series(names.LOSS).last)[1] == LOSS


@pytest.mark.slow
@pytest.mark.framework
def test_compiled_code_gives_its_loss_and_is_not_compiled_again(start_job, watch, tmp_path):
    job = start_job(JOB, "compiled", tmp_path)
    session = watch(job)
    wait_until(lambda: len(session.recording.series(names.LOSS)) > 2, seconds=20)
    assert set(values_of(session.recording, names.LOSS)) == {LOSS}
    session.close()
    assert job.finish() == 0, job.errors
    assert not notices_of(session.recording)


@pytest.mark.slow
def test_a_logged_loss_is_dated_to_its_step_and_may_recover(start_job, watch):
    job = start_job(JOB, "marked")
    session = watch(job)
    wait_until(lambda: session.recording.series(names.LOSS).last)
    job.tell("inf")
    finding = wait_until(lambda: lost_loss(session))
    (steps,) = job.wait_for("spoilt")
    assert "since step " in finding.summary
    assert f"the job had step = {int(steps) - 1}." in finding.summary
    job.tell("1")
    wait_until(lambda: not lost_loss(session))


@pytest.mark.framework
@pytest.mark.parametrize(
    "loop",
    [
        *map(slow, ("plain", "tape", "function", "keras_fit")),
        slow("trainer", needs="transformers"),
        slow("lightning", needs="lightning"),
    ],
)
def test_a_loss_of_slow_steps_is_dated_to_its_step(start_job, watch, tmp_path, loop):
    job = start_job(JOB, loop, tmp_path, "slowly")
    session = watch(job)
    wait_until(lambda: len(session.recording.series(names.LOSS)) > 2)
    job.tell("nan")
    finding = wait_until(lambda: lost_loss(session))
    assert "since step " in finding.summary
    spoilt = int(job.wait_for("spoilt")[0]) - 1
    own = {
        "plain": f"epoch = {spoilt // BATCHES + 1}, batch_idx = {spoilt % BATCHES}",
        "tape": f"step = {spoilt}",
        "function": f"step = {spoilt}",
        "keras_fit": f"epoch = {spoilt // BATCHES + 1}",
        "trainer": f"global_step = {spoilt // 2}",
        "lightning": f"global_step = {spoilt // 2}",
    }
    assert f"the job had {own[loop]}." in finding.summary


def test_ten_thousand_names_meet_a_limit_that_spares_the_loss(start_job, watch):
    job = start_job(JOB, "many_names")
    recording = watch(job).recording
    wait_until(lambda: len(recording.series(names.LOSS)) > 1 and notices_of(recording))
    assert sum(map(names.is_metric, recording.names())) == 63  # one is kept for the learning rate
    assert "more than 64 metrics" in notices_of(recording)[0]
    assert job.process.poll() is None


@pytest.mark.slow
def test_no_values_leaves_them_out_even_beside_a_monitor_that_takes_them(
    start_job, watch, tmp_path
):
    job, path = start_job(JOB, "marked"), tmp_path / "run.mlwatch"
    session = watch(job)
    wait_until(lambda: session.recording.series(names.LOSS).last)
    job.tell("nan")
    done = mlwatch("record", "--pid", job.pid, "-o", path, "--duration", 3, "--no-values")
    assert done.returncode == 0, done.stderr
    recording = open_recording(path)
    assert len(recording.series(names.STEP))
    assert not any(map(names.is_metric, recording.names()))
    assert session.recording.latest(NonFiniteLoss)
    assert not recording.latest(NonFiniteLoss)


def test_long_names_with_the_same_start_stay_apart():
    first, second = (values._short_name("layer." * 20 + end) for end in ("mean", "std"))
    assert first != second and len(first) == len(second) == 100
