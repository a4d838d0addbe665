import pytest

from tests.episodes import Trial, running
from tests.helpers import mlwatch_json, wait_until

SMALL_BUDGET = 2**20
pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("torch_episodes")]


@pytest.fixture(scope="module")
def job():
    with running("torch_episodes") as job:
        yield job


@pytest.mark.parametrize(
    "case",
    [
        "dropout_and_batch_norm",
        "mixed_precision",
        "gradient_accumulation",
        "mode_switched_before_backward",
        "flat_layers_in_place",
        "python_side_effects",
    ],
)
def test_recomputed_blocks_train_exactly_as_before(job, case):
    with Trial(job, case, "chunk") as trial:
        assert trial.apply(budget=SMALL_BUDGET).state == "applied"
        wait_until(lambda: "recomputes" in trial.notices(), "blocks to be chosen", 30)
        trial.check_results(rounding=0)
        assert "chunk" in trial.session.in_force


@pytest.mark.parametrize(
    ("case", "rounding"),
    [
        ("bmm", 1e-4),
        ("bound_earlier", 1e-4),
        ("broadcast", 1e-4),
        ("einsum", 1e-4),
        ("reversed_gradient", 1e-4),
        ("bmm_mixed_precision", 2e-2),
    ],
)
def test_products_without_the_expansion_agree_to_rounding(job, case, rounding):
    with Trial(job, case, "chunk") as trial:
        assert trial.apply(budget=2**16).state == "applied"
        wait_until(
            lambda: "without building the expanded tensor" in trial.notices(), "a rewrite", 30
        )
        trial.check_results(rounding)


def test_trim_outlives_the_monitor_and_can_be_applied_twice_and_undone(job):
    with Trial(job, "dropout_and_batch_norm", "trim") as trial:
        trial.session.close()
        first = mlwatch_json("apply", job.pid, "trim")
        assert (first["state"], first["after"]) == ("applied", None)
        assert first["before"]["rss"] > 0
        assert mlwatch_json("apply", job.pid, "trim")["detail"].startswith(
            "This remedy is already active"
        )
        trial.check_results(rounding=0)
        assert "original code" in mlwatch_json("apply", job.pid, "trim", "--undo")["detail"]
        assert "not active" in mlwatch_json("apply", job.pid, "trim", "--undo")["detail"]


@pytest.mark.parametrize("remedy", ["clear-session", "reuse-ops", "compile-step"])
def test_a_remedy_for_another_framework_is_refused_with_the_reason(job, remedy):
    answer = mlwatch_json("apply", job.pid, remedy, exits=4)
    assert answer["state"] == "refused"
    assert "does not use" in answer["detail"]
