import pytest

from mlwatch.recording.records import RemedyEvent
from tests.episodes import Trial, running
from tests.helpers import wait_until

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("tf_episodes")]


@pytest.fixture(scope="module")
def job():
    with running("tf_episodes") as job:
        yield job


@pytest.mark.parametrize(
    ("case", "budget"),
    [("batch_jacobian", 1), ("batch_jacobian", 600_000), ("jacobian_of_several", 150_000)],
)
def test_jacobians_in_pieces_agree(job, case, budget):
    with Trial(job, case, "chunk") as trial:
        assert trial.apply(budget=budget).state == "applied"
        wait_until(lambda: "in pieces" in trial.notices(), "a Jacobian in pieces", 30)
        trial.check_results()
        assert "chunk" in trial.session.in_force


def test_a_jacobian_that_is_differentiated_in_turn_keeps_its_gradient(job):
    with Trial(job, "jacobian_as_a_penalty", "chunk") as trial:
        assert trial.apply(budget=1).state == "applied"
        trial.check_results()


@pytest.mark.parametrize(
    ("case", "rounding"),
    [
        ("dropout_and_batch_norm", 1e-4),
        ("gradient_accumulation", 1e-4),
        ("mixed_precision", 2e-2),
        ("unseeded_noise", 0),
    ],
)
def test_a_compiled_step_trains_as_before(job, case, rounding):
    with Trial(job, case, "compile-step") as trial:
        event = trial.apply()
        assert event.state == "applied", event.detail
        trial.check_results(rounding)
        assert "compile-step" in trial.session.in_force
        assert trial.session.undo("compile-step").state == "undone"
        trial.check_results(rounding)


def test_a_signal_handler_runs_undisturbed_while_the_step_is_checked():
    with running("tf_episodes") as job, Trial(job, "interrupted", "compile-step") as trial:
        event = trial.apply()
        assert event.state == "applied", event.detail
        trial.check_results()


@pytest.mark.parametrize("case", ["changing_python_value", "changing_layer_setting"])
def test_a_value_that_the_job_changes_is_never_frozen(job, case):
    with Trial(job, case, "compile-step") as trial:
        assert trial.apply().state in ("applied", "refused")
        trial.check_results(more=3)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("python_counter", "changes self.count"),
        ("numpy_noise", "self.rng"),
        ("seeded_noise", "tf.random"),
        ("branch_on_a_tensor", "cannot be traced"),
    ],
)
def test_a_step_that_tracing_would_change_is_refused(job, case, reason):
    with Trial(job, case, "compile-step") as trial:
        event = trial.apply()
        assert event.state == "refused"
        assert reason in event.detail
        trial.check_results(rounding=0)


def test_when_the_compiled_step_raises_no_update_is_made_twice(job):
    with Trial(job, "one_bad_batch", "compile-step") as trial:
        trial.apply()
        events = trial.session.recording.records
        wait_until(lambda: any(event.state == "failed" for event in events(RemedyEvent)))
        trial.check_results()
        assert not trial.session.in_force


def test_reused_ops_stop_the_graph_growing_and_can_still_be_fed_apart(job):
    with Trial(job, "rebuilt_ops", "reuse-ops") as trial:
        event = trial.apply()
        assert event.state == "applied", event.detail
        trial.check_results(rounding=0, more=5)
        assert len(set(job.wait_for("ops")[-3:])) == 1
        trial.session.undo("reuse-ops")
        trial.check_results(rounding=0, more=4)
        assert len(set(job.wait_for("ops")[-3:])) == 3


def test_clearing_carries_over_the_policy_the_seeds_and_the_names(job):
    with Trial(job, "sweep", "clear-session") as trial:
        event = trial.apply()
        assert (event.state, event.detail[:7]) == ("applied", "Cleared")
        trial.check_results(rounding=0, more=3)
