import numpy as np

from mlwatch.recording import Recording, RecordingWriter, every_record, open_recording
from mlwatch.recording import records as r
from mlwatch.recording.retention import MOST_STACKS, limit
from tests.recording.samples import HEADER, SITE, contents


def filled(records):
    recording = Recording(HEADER)
    for record in records:
        recording.add(record)
    return recording


def test_records_that_arrive_late_take_their_place_in_time():
    recording = filled(r.Note(t=t, text="") for t in (1, 3, 2, 5, 4))
    assert [note.t for note in recording.records(r.Note, 2, 4)] == [2, 3, 4]
    assert (recording.latest(r.Note).t, recording.latest(r.End)) == (5, None)


def test_censuses_keep_the_first_the_recent_and_an_even_spread():
    recording = filled(r.Census(t=60.0 * n, holders=[]) for n in range(10_000))
    minutes = [census.t / 60 for census in recording.records(r.Census)]
    assert len(minutes) <= limit(r.Census)
    assert minutes[0] == 0
    assert minutes[-50:] == list(range(9950, 10_000))
    assert np.diff(minutes).max() < 10_000 / 10


def test_the_latest_about_a_quiet_subject_outlasts_a_busy_one():
    quiet = r.Blame(t=5, scope="main", path="cache", sites=[SITE])
    busy = (r.Blame(t=n, scope="main", path="log", sites=[]) for n in range(20_000))
    assert quiet in filled([next(busy), quiet, *busy]).records(r.Blame)


def test_workers_that_come_and_go_do_not_push_out_the_job_itself():
    censuses = (r.Census(t=n, holders=[], worker=n if n % 5 else None) for n in range(5000))
    kept = filled(censuses).records(r.Census)
    assert len(kept) <= limit(r.Census)
    assert any(census.worker is None and 0 < census.t < 4800 for census in kept)


def test_merged_activities_keep_their_totals_and_their_first_date():
    def activity(n):
        what = "trace" if n >= 7000 and n % 2 else "ops"
        return r.Activity(t=n, what=what, site=SITE, count=3, subject=f"function {n}")

    kept = filled(map(activity, range(30_000))).records(r.Activity)
    traces = [activity for activity in kept if activity.what == "trace"]
    assert len(kept) <= limit(r.Activity)
    assert sum(activity.count for activity in kept) == 90_000
    assert (traces[0].t, sum(activity.count for activity in traces)) == (7001, 34_500)


def test_merged_profiles_keep_samples_spans_and_the_largest_rise():
    def profile(n):
        row = r.ProfileRow(site=SITE, samples=10, dispatching=4, rise=999 if n == 77 else 1)
        return r.Profile(t=10.0 * n, span_s=10, rows=[row])

    kept = filled(map(profile, range(5000))).records(r.Profile)
    rows = [row for profile in kept for row in profile.rows]
    assert len(kept) <= limit(r.Profile)
    assert sum(profile.span_s for profile in kept) == 50_000
    assert sum(row.samples for row in rows) == 50_000
    assert sum(row.dispatching for row in rows) == 20_000
    assert max(row.rise for row in rows) == 999


def test_merged_profiles_keep_few_stacks_and_the_share_of_rare_ones():
    random = np.random.default_rng(0)

    def profile(n):
        rare = random.choice(np.arange(2, 50_000), 30, replace=False).tolist()
        return r.Profile(t=10.0 * n, span_s=10, rows=[], calls={1: 10, **dict.fromkeys(rare, 1)})

    kept = filled(map(profile, range(5000))).records(r.Profile)
    merged = [profile.calls for profile in kept if profile.span_s > 200]
    assert merged
    for calls in merged:
        assert len(calls) <= MOST_STACKS
        assert abs(calls[1] / sum(calls.values()) - 0.25) < 0.01


def test_a_long_file_reopens_as_it_was_live_and_still_holds_every_record(tmp_path):
    holders = [r.Holder(path=f"model.layers[{n}]", scope="main", type="list") for n in range(50)]
    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        for n in range(1500):
            writer.add(r.Census(t=n, holders=holders))
            writer.add(r.Activity(t=n, what="ops"))
            writer.flush()
    reopened = open_recording(writer.path)
    assert contents(reopened) == contents(writer.recording)
    assert len(reopened.records(r.Census)) <= limit(r.Census)
    assert sum(isinstance(record, r.Census) for record in every_record(reopened)) == 1500


def test_an_opened_recording_holds_what_censuses_repeat_only_once(tmp_path):
    def census(n):
        steady = r.Holder(path="model.weights", scope="main", type="Tensor", bytes=4096)
        return r.Census(t=n, holders=[steady, r.Holder(path="log", scope="f", type="x", items=n)])

    with RecordingWriter(tmp_path / "run", HEADER) as writer:
        for n in range(5):
            writer.add(census(n))
    for recording in (writer.recording, open_recording(writer.path)):
        found = recording.records(r.Census)
        assert found == [census(n) for n in range(5)]
        assert len({id(each.holders[0]) for each in found}) == 1
        assert len({id(each.holders[1].path) for each in found}) == 1
