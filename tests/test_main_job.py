"""The main job from the command line. `make test-lowest` runs it on the oldest dependencies."""

import pytest

from tests.helpers import mlwatch, mlwatch_json, wait_until


@pytest.mark.slow
def test_it_attaches_diagnoses_repairs_and_exports(start_job, tmp_path):
    job, path = start_job("running_loss"), tmp_path / "run.mlwatch"

    def holders():
        mlwatch("record", "--pid", job.pid, "--duration", 20, "-o", path, "--overwrite", check=True)
        return [finding["holder"] for finding in mlwatch_json("report", path)["findings"]]

    assert wait_until(holders, "a finding") == ["trainer.running_loss"]
    assert mlwatch_json("apply", job.pid, "release-tapes")["state"] == "applied"
    mlwatch("export", path, "-o", tmp_path / "run.html", check=True)
    assert "trainer.running_loss" in (tmp_path / "run.html").read_text()
    assert (job.process.poll(), job.errors) == (None, "")
