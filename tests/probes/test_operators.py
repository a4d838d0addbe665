"""The frameworks' own profilers, switched on in a running job."""

import pytest

from mlwatch.errors import MlwatchError
from mlwatch.recording import names
from mlwatch.recording.records import Notice, OperatorTrace
from mlwatch.views.operators import operator_rows
from tests.episodes import Trial, running
from tests.helpers import wait_until

pytestmark = pytest.mark.framework


def traced(session, job):
    wait_until(lambda: len(session.recording.series(names.STEP)) > 5)
    session.trace_operators(job.pid)
    rows = operator_rows(session.recording.latest(OperatorTrace))
    assert sum(row.share for row in rows) == pytest.approx(1)
    assert not session.recording.records(Notice)
    return rows


def test_pytorch_is_traced_by_module_but_not_beside_its_own_profiler(start_job, watch):
    job = start_job("slow_torch", "steady")
    session = watch(job)
    calls = {(row.operator, row.module): row.calls for row in traced(session, job)}
    assert calls["aten::addmm", "Sequential.0"] == calls["aten::gelu", "Sequential.1"] == 1
    assert calls["aten::gelu_backward", "Sequential.1"] == 1
    job.ask("profile")
    with pytest.raises(MlwatchError, match="own profiler is running"):
        session.trace_operators(job.pid)
    assert job.ask("stop")["events"] > 0
    assert traced(session, job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "case", "operator"),
    [
        ("torch_episodes", "dropout_and_batch_norm", "aten::addmm"),
        ("tf_episodes", "dropout_and_batch_norm", "MatMul"),
    ],
)
def test_a_traced_job_gives_the_same_results(script, case, operator):
    with running(script) as job, Trial(job, case, "trim") as trial:
        assert any(operator in row.operator for row in traced(trial.session, job))
        trial.check_results(rounding=0)


@pytest.mark.slow
def test_a_compiled_keras_step_is_traced_by_layer(start_job, watch):
    job = start_job("tf_faults", "healthy_fit")
    rows = traced(watch(job), job)
    assert any("MatMul" in row.operator and "dense" in row.module for row in rows)
