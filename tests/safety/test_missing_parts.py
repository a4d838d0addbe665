"""A framework version that lacks a private API costs one observer, and says so."""

import pytest

from mlwatch.recording import names
from mlwatch.recording.records import Census, Notice, Profile
from tests.helpers import wait_until


@pytest.mark.framework
@pytest.mark.parametrize(
    ("framework", "removals", "lost"),
    [
        ("torch", ["torch._dynamo.convert_frame:_compile"], ["torch.compile"]),
        ("torch", ["torch._C._dynamo.eval_frame:_FrameAction"], []),
        ("torch", ["torch._C:_TensorBase"], ["PyTorch's tensors"]),
        ("tensorflow", ["tensorflow.python.eager.backprop:GradientTape.reset"], ["gradient tapes"]),
    ],
    ids=["compiler", "frame actions", "tensor class", "tape method"],
)
def test_all_else_goes_on(start_job, watch, framework, removals, lost):
    job = start_job("invisible", framework, "nothing")
    weights = job.ask("weights()")
    for removal in removals:
        module, _, name = removal.partition(":")
        job.ask(f"exec({f'del sys.modules[{module!r}].{name}'!r})")
    recording = watch(job).recording

    def is_all_seen():
        assert job.ask("weights()") == weights
        steps, samples = recording.series(names.STEP), recording.records(Profile)
        return len(steps) > 30 and samples and len(recording.records(Census)) >= 2

    wait_until(is_all_seen, "steps, samples and censuses", 60)
    notices = [notice.text.partition(":")[0] for notice in recording.records(Notice)]
    assert notices == [f"Stopped watching {title}" for title in lost]
    assert job.finish() == 0
