from mlwatch.diagnosis import LiveDiagnosis
from mlwatch.recording.records import Notice
from tests.helpers import wait_until


def test_a_diagnosis_that_fails_is_reported_and_tried_again(start_job, watch, monkeypatch):
    update, results = LiveDiagnosis.update, []

    def fail_once(self):
        results.append(update(self))
        if len(results) == 1:
            raise ZeroDivisionError
        return results[-1]

    monkeypatch.setattr(LiveDiagnosis, "update", fail_once)
    session = watch(start_job("plain_python"))
    wait_until(lambda: any(session.diagnosis is each for each in results[1:]), "a later diagnosis")
    notices = [notice.text for notice in session.recording.records(Notice)]
    assert notices == ["The diagnosis failed: ZeroDivisionError()"]
