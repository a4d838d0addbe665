"""A job that resumes from a save goes on as the original does."""

import resource
import sys

import pytest

from mlwatch import load
from mlwatch.errors import InputError
from tests.helpers import line_of, mlwatch, mlwatch_json, wait_until

pytestmark = pytest.mark.framework


def check_resumes(start_job, original, case, folder, step):
    resumed = start_job("resumable", case, folder).wait_for("step", 5)[:5]
    assert resumed == original.wait_for("step", step + 5)[step : step + 5]


@pytest.mark.parametrize(
    "case", ["pytorch", "tensorflow", pytest.param("fit", marks=pytest.mark.slow)]
)
def test_a_resumed_job_continues_bit_for_bit(start_job, tmp_path, case):
    job, folder = start_job("resumable", case), tmp_path / "new" / "weights"
    saved = mlwatch_json("save", job.pid, "-o", folder)
    assert (saved["moment"], saved["update_under_way"]) == ("between steps", False)
    assert "model" in [each["holder"] for each in saved["files"]]
    check_resumes(start_job, job, case, folder, saved["step"])


def test_nothing_is_replaced_unasked_and_a_failed_write_leaves_no_file(start_job, watch, tmp_path):
    job = start_job("resumable", "pytorch")
    (tmp_path / "optimizer.pt").write_text("mine")
    done = mlwatch("save", job.pid, "-o", tmp_path)
    assert done.returncode and "optimizer.pt exists" in done.stderr
    session, limits = watch(job), resource.prlimit(job.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (9000, limits[1]))
    with pytest.raises(InputError, match="File too large"):
        session.inspect("save", job.pid, folder=str(tmp_path), overwrite=True)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"optimizer.pt": "mine"}
    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, limits)
    saved = mlwatch_json("save", job.pid, "-o", tmp_path, "--overwrite")
    check_resumes(start_job, job, "pytorch", tmp_path, saved["step"])


@pytest.mark.parametrize("where", ["lock", pytest.param("update", marks=pytest.mark.slow)])
def test_a_hung_job_is_saved_and_says_whether_it_was_updating(start_job, tmp_path, where):
    job = start_job("resumable", "pytorch")
    job.tell(where)
    job.wait_for("hanging")
    saved = mlwatch_json("save", job.pid, "-o", tmp_path)
    assert (saved["moment"], saved["update_under_way"]) == ("stopped", where == "update")
    assert saved["site"]["line"] == line_of("resumable", "# hang")
    assert saved["step"] == len(job.wait_for("step"))
    if where == "lock":
        check_resumes(
            start_job, start_job("resumable", "pytorch"), "pytorch", tmp_path, saved["step"]
        )


@pytest.mark.slow
def test_under_auto_an_out_of_memory_error_leaves_the_weights(start_job, watch, tmp_path):
    job = start_job("resumable", "pytorch", cwd=tmp_path)
    session = watch(job, auto=True)
    wait_until(lambda: session.diagnosis.checked, "a first diagnosis")
    job.tell("oom")
    assert session.wait(120)
    report = load(session.recording.path).report
    (saved,), (folder,) = report.saves, tmp_path.iterdir()
    assert (report.ended, saved.why, saved.folder) == (
        "out-of-memory",
        "out-of-memory",
        str(folder),
    )
    check_resumes(start_job, start_job("resumable", "pytorch"), "pytorch", folder, saved.step)


RANK = """
import os, sys, time, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
model = torch.nn.Linear(8, 8)
if sys.argv[1] == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
elif sys.argv[1] == "fsdp":
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
optimizer = torch.optim.Adam(model.parameters())
for step in range(10**6):
    model(torch.randn(4, 8)).sum().backward()
    optimizer.step()
    dist.barrier()
    os.write(1, b"ready\\n")
    time.sleep(0.02)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "refusal"), [("ddp", ""), ("fsdp", "only a part"), ("own", "each rank may")]
)
def test_ranks_are_saved_only_where_each_has_the_whole_model(start_job, tmp_path, how, refusal):
    import torch

    (rank := tmp_path / "rank.py").write_text(RANK)
    (launcher := tmp_path / "launch.py").write_text(
        "import os, sys\nos.execv(sys.executable, [sys.executable, '-m', 'torch.distributed.run', "
        f"'--standalone', '--nproc-per-node=2', {str(rank)!r}, {how!r}])"
    )
    job = start_job(launcher, python=sys.executable)
    try:
        done = mlwatch("save", job.pid, "-o", tmp_path / "out")
        assert refusal in done.stderr and bool(done.returncode) == bool(refusal)
        job.wait_for("ready", len(job.lines) + 6)
    finally:
        job.process.terminate()  # its ranks have sessions of their own
        job.process.wait(60)
    if refusal:
        assert not (tmp_path / "out").exists()
    else:
        assert list(torch.load(tmp_path / "out/model.pt", weights_only=True)) == ["weight", "bias"]


CALLED_BACK = """
import time, lightning, torch
class Learner(lightning.LightningModule):
    def training_step(self, batch, index):
        if index == 2:
            print("ready", flush=True)
        time.sleep(0.2)
        return self.net(batch).square().mean()
    def configure_optimizers(self):
        self.net = torch.nn.Linear(4, 4)
        return torch.optim.SGD(self.parameters(), 0.01)
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer = lightning.Trainer(max_epochs=1, enable_model_summary=False, **quiet)
trainer.fit(Learner(), torch.utils.data.DataLoader(torch.ones(9000, 4)))
"""


@pytest.mark.slow
def test_a_model_that_only_a_library_keeps_is_saved_with_its_step(start_job, tmp_path):
    (script := tmp_path / "learn.py").write_text(CALLED_BACK)
    saved = mlwatch_json("save", start_job(script).pid, "-o", tmp_path / "out")
    assert {each["holder"] for each in saved["files"]} == {"model", "SGD", "random state"}
    assert saved["step"] > 2
