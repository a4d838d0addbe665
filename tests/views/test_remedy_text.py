import re

import pytest

from mlwatch.recording.records import Activity, Runtime, Site
from mlwatch.remedies import Options
from mlwatch.views.remedy_text import remedy_for, site_for
from tests.views.generated import empty_recording, finding

OTHERS = {"torch": r"tensorflow|tf\.|\btapes?\b|jacobian", "tensorflow": r"torch|\.item|detach"}


def job_of(*frameworks):
    recording = empty_recording()
    recording.add(Runtime(t=0, frameworks=dict.fromkeys(frameworks, "2")))
    return recording


@pytest.mark.parametrize("name", ["chunk", "release-tapes", "trim"])
@pytest.mark.parametrize("framework", OTHERS)
def test_a_job_is_told_nothing_of_the_other_framework(name, framework):
    remedy = remedy_for(job_of(framework), name, Options())
    said = " ".join((remedy.change, remedy.rests_on, remedy.risk, remedy.edit))
    assert not re.search(OTHERS[framework], said, re.IGNORECASE)


def test_release_tapes_is_called_lossless_only_where_it_is():
    def safety(*frameworks, force=False):
        return remedy_for(job_of(*frameworks), "release-tapes", Options(force=force)).safety

    assert (safety("torch"), safety("torch", force=True)) == ("lossless", "unchecked")
    assert safety("tensorflow") == safety("torch", "tensorflow") == "checked"
    assert "for good" in remedy_for(job_of("tensorflow"), "release-tapes", Options()).risk


def test_the_edit_is_that_of_the_finding_on_the_line_that_is_shown():
    job, findings = job_of("torch"), [finding(line=5, fix="First."), finding(line=9, fix="Second.")]

    def edit_at(line):
        site = Site(file=findings[0].file, line=line)
        return remedy_for(job, "release-tapes", Options(), findings, site).edit

    assert (edit_at(5), edit_at(9)) == ("First.", "Second.")
    assert edit_at(7) == remedy_for(job, "release-tapes", Options()).edit


def test_with_no_finding_the_line_is_one_that_the_remedy_acts_on():
    job, site = job_of("tensorflow"), Site(file="sweep.py", line=3)
    job.add(Activity(t=1, what="model", site=site))
    assert (site_for(job, "clear-session", []), site_for(job, "chunk", [])) == (site, None)
