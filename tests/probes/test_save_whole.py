"""A save holds everything or fails, and takes nothing from the job: no signal, and no disk."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlwatch.probes.core.component import Refusal
from mlwatch.probes.core.context import Context
from mlwatch.probes.remedies import disk
from mlwatch.probes.saving import room
from tests.helpers import mlwatch, mlwatch_json

GIB = 2**30


def read(path, **options):
    import torch

    return torch.load(path, **{"weights_only": True} | options)


@pytest.mark.framework
def test_every_model_is_saved_under_its_own_name(start_job, tmp_path):
    saved = mlwatch_json("save", start_job("hard_to_save", "crowd").pid, "-o", tmp_path)
    paths = {each["holder"]: each["path"] for each in saved["files"]}
    numbers = {f"members[{n}]": n for n in range(1, 100)}
    numbers |= {f"trials['trial {n}']['model']": n for n in range(100, 170)}
    assert {name: read(paths[name])["bias"].item() for name in numbers} == numbers
    assert paths.keys() - numbers.keys() == {"members[0]", "Lost", "optimizer", "random state"}


@pytest.mark.framework
def test_what_a_signal_handler_raises_during_a_save_reaches_the_job(start_job, tmp_path):
    job = start_job("hard_to_save", "alarmed")
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(mlwatch_json, "save", job.pid, "-o", tmp_path)
        job.wait_for("saving")
        job.process.send_signal(signal.SIGUSR1)
        job.wait_for("caught")
        assert saving.result()["moment"] == "between steps"
    assert len(job.wait_for("saving")) == 2
    assert list(read(tmp_path / "model.pt")) == ["weight", "bias"]


@pytest.mark.framework
def test_a_save_that_lacks_something_names_it_and_fails(start_job, tmp_path):
    done = mlwatch("save", start_job("hard_to_save", "extras").pid, "-o", tmp_path)
    assert done.returncode == 2 and "model['_extra_state']['lock'] (a lock)" in done.stderr
    assert len(json.loads((tmp_path / "mlwatch.json").read_text())["missing"]) == 1
    assert read(tmp_path / "model.pt")["weight"].shape == (1, 4)
    others = read(tmp_path / "other_objects.pt", weights_only=False)
    assert others == {"model['_extra_state']['steps']": range(7)}


@pytest.mark.slow
def test_peft_loads_the_saved_adapter_and_the_base_is_left_out(start_job, tmp_path):
    import peft
    import torch
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "base")
    job, folder = start_job("hard_to_save", "adapted", tmp_path / "base"), tmp_path / "out"
    step = mlwatch_json("save", job.pid, "-o", folder)["step"]

    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model = peft.PeftModel.from_pretrained(base, folder / "model_adapter")
    trained = read(folder / "model.pt")
    outside = {key: value for key, value in trained.items() if "lora_" not in key}
    assert list(outside) == ["base_model.model.model.norm.weight"]
    model.load_state_dict(outside, strict=False)
    expected = float(job.wait_for("logits", step + 2)[step + 1])
    assert model(torch.arange(8)[None]).logits.sum().item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("free", "written", "whole", "is_precaution", "fits"),
    [
        (15, 10, 10, False, False),
        (20, 10, 10, False, True),
        (45, 10, 10, True, False),
        (50, 10, 10, True, True),
        (1.05, 0.1, 0.1, True, False),
        (14.05, 0.1, 14, False, False),  # an adapter, beside a checkpoint of the whole model
        (10, 0.1, 14, True, True),  # which would not have fitted anyway
    ],
)
def test_a_save_leaves_room_for_the_jobs_checkpoints(
    monkeypatch, tmp_path, free, written, whole, is_precaution, fits
):
    monkeypatch.setattr(room, "free_bytes", lambda folder: int(free * GIB))
    monkeypatch.setattr(room, "file_system", lambda folder: "ext4")
    sizes, folder = room.Sizes(int(written * GIB), int(whole * GIB)), str(tmp_path / "new")
    if fits:
        assert room.choose_folder(folder, sizes, is_precaution=is_precaution) == folder
    else:
        with pytest.raises(Refusal, match="for the job's own checkpoints"):
            room.choose_folder(folder, sizes, is_precaution=is_precaution)


def test_an_automatic_save_goes_home_from_a_working_folder_in_memory(monkeypatch, tmp_path):
    if room.file_system(str(tmp_path)) == "tmpfs" or shutil.disk_usage(tmp_path).free < 2 * GIB:
        pytest.skip("the temporary folder is in memory, or nearly full")
    monkeypatch.chdir("/dev/shm")
    monkeypatch.setenv("HOME", str(tmp_path))
    chosen = room.choose_folder("weights", room.Sizes(1000, 1000), is_precaution=True)
    assert chosen == str(tmp_path / "weights")


def test_what_a_remedy_moves_to_disk_leaves_room_for_two_checkpoints(monkeypatch, tmp_path):
    monkeypatch.setattr(disk, "free_bytes", lambda folder: 30 * GIB)
    monkeypatch.setattr(disk, "file_system", lambda folder: "ext4")
    context = Context()
    context.checkpoint_bytes = 12 * GIB
    place = disk.Disk(context, None, str(tmp_path))
    place.check_room(0, 5 * GIB)
    with pytest.raises(disk.DiskFull, match="kept for the job's checkpoints"):
        place.check_room(0, 6 * GIB)
