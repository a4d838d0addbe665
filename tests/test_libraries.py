"""Code that was not written for mlwatch. The first run downloads distilbert/distilgpt2."""

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Census
from tests.helpers import line_of, raised_alarms, wait_for_alarms, wait_for_health, wait_until

pytestmark = pytest.mark.slow
HOLDERS = {
    "hugging_face": ("tensor-accumulation", ".snapshots"),
    "lightning": ("tensor-accumulation", ".seen"),
    "keras-tensorflow": ("object-accumulation", ".by_batch"),
    "keras-torch": ("object-accumulation", ".by_batch"),
}


@pytest.mark.parametrize("library", HOLDERS)
def test_a_healthy_run_gets_steps_and_no_alarm(start_job, watch, library):
    session = watch(start_job("library_training", library, "healthy"))
    wait_until(lambda: session.diagnosis.checked and session.recording.duration_s > 25)
    wait_for_health(session)
    assert len(session.recording.series(names.STEP)) > 5


@pytest.mark.parametrize("library", HOLDERS)
def test_a_leaking_callback_is_blamed_rather_than_the_library(start_job, watch, library):
    kind, holder = HOLDERS[library]
    line = line_of("library_training", f"  # {library.partition('-')[0]}")
    (alarm,) = wait_for_alarms(
        watch(start_job("library_training", library, "leaking")), [(kind, line)]
    )
    assert alarm.holder.endswith(holder)


KEPT_BY_A_LIBRARY = {
    "metric": ("tensor-accumulation", "model.curve.", "model.curve.reset()"),
    "figures": ("object-accumulation", "matplotlib._pylab_helpers.Gcf.figs", "plt.close"),
}


@pytest.mark.parametrize("name", KEPT_BY_A_LIBRARY)
def test_what_a_library_keeps_gets_the_users_line_and_that_librarys_fix(start_job, watch, name):
    kind, holder, fix = KEPT_BY_A_LIBRARY[name]
    session = watch(start_job("library_holders", name, "leaking"))
    (alarm,) = wait_for_alarms(session, [(kind, line_of("library_holders", f"  # {name}"))])
    assert alarm.holder.startswith(holder)
    assert fix in alarm.fix


@pytest.mark.parametrize("name", KEPT_BY_A_LIBRARY)
def test_with_that_fix_there_is_never_an_alarm(start_job, watch, name):
    session = watch(start_job("library_holders", name, "healthy"))
    wait_until(lambda: session.diagnosis.checked and session.recording.duration_s > 25)
    session.close()
    assert raised_alarms(session.recording) == []
    assert len(session.recording.records(Census)) >= 3


OTHERS = {
    "ppo": ("object-accumulation", ".frames", "agent"),
    "dqn": ("object-accumulation", ".frames", "agent"),
    "search": ("model-accumulation", "finished", "search"),
    "server": ("tensor-accumulation", "answers", "server"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_a_healthy_agent_search_or_server_never_has_an_alarm(start_job, watch, name):
    session = watch(start_job("other_libraries", name, "healthy"))
    wait_until(lambda: session.recording.duration_s > 35)
    wait_for_health(session)


@pytest.mark.parametrize("name", OTHERS)
def test_a_leaking_agent_search_or_server_gets_its_line_and_holder(start_job, watch, name):
    kind, holder, marker = OTHERS[name]
    session = watch(start_job("other_libraries", name, "leaking"))
    (alarm,) = wait_for_alarms(session, [(kind, line_of("other_libraries", f"  # {marker}"))])
    assert alarm.holder.endswith(holder)
    assert {each.kind for each in wait_until(lambda: raised_alarms(session.recording))} == {kind}
