"""Tell from one stack which phase of a step the job is in."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from ..frames import (
    Site,
    imported,
    is_user_file,
    line_mentions,
    locals_of,
    outward,
    site_of,
    user_site,
)

_GENERATOR = 0x20
_SLEEP = frozenset({"sleep"})
# Part of the file's path, the functions in it (none: all), and the phase.
_MARKS = (
    ("/torch/utils/data/", (), "input"),
    ("/tensorflow/python/data/", (), "input"),
    ("/trainers/data_adapters/", (), "input"),
    ("/trainers/epoch_iterator.py", (), "input"),
    ("/engine/data_adapter.py", (), "input"),
    ("/accelerate/data_loader.py", (), "input"),
    ("/queue.py", ("get",), "input"),
    ("/multiprocessing/queues.py", ("get",), "input"),
    ("/torch/autograd/__init__.py", ("backward", "grad"), "backward"),
    ("/python/eager/backprop.py", ("gradient", "jacobian", "batch_jacobian"), "backward"),
    ("/torch/optim/", (), "optimizer"),
    ("keras/src/optimizers/", (), "optimizer"),
    ("/torch/nn/modules/module.py", ("_call_impl", "_wrapped_call_impl"), "forward"),
    ("/torch/nn/functional.py", (), "forward"),
    ("keras/src/layers/layer.py", ("__call__",), "forward"),
    ("keras/src/engine/base_layer.py", ("__call__",), "forward"),
    ("keras/src/losses/", (), "forward"),
)
# Library code that runs whole models, where a memory peak is no single call's doing.
_RUNNERS = (
    *("/torch/nn/modules/", "/torch/optim/", "/torch/_dynamo/", "/torch/serialization.py"),
    *("/polymorphic_function/", "/client/session.py", "keras/", "lightning", "/transformers/"),
)
_COLLECTIVES = (
    ("/torch/distributed/distributed_c10d.py", ()),
    ("/torch/distributed/c10d_logger.py", ()),
    ("/torch/nn/parallel/distributed.py", ("_pre_forward", "_sync_buffers")),
)


class Reading(NamedTuple):
    site: Site | None
    phase: str
    in_model: bool
    in_tensorflow: bool
    waiting: bool  # for other ranks


@functools.lru_cache(maxsize=4096)
def _mark(file: str, function: str) -> tuple[str | None, bool, bool, bool]:
    phases = (
        phase for part, names, phase in _MARKS if part in file and (not names or function in names)
    )
    runs_model = any(part in file for part in _RUNNERS)
    waits = any(part in file and (not names or function in names) for part, names in _COLLECTIVES)
    return next(phases, None), runs_model, "/tensorflow/" in file or "keras/" in file, waits


def read_stack(top: FrameType) -> Reading:
    site = phase = None
    in_model = in_tensorflow = in_generator = waiting = False
    for frame in outward(top):
        code = frame.f_code
        if is_user_file(code.co_filename):
            site = site or site_of(frame)
            in_generator = in_generator or (
                bool(code.co_flags & _GENERATOR) and code.co_name != "<genexpr>"
            )
            if code.co_name in ("__getitem__", "__next__") and phase is None:
                in_generator = True
            continue
        found, runs_model, is_tensorflow, waits = _mark(code.co_filename, code.co_name)
        waiting = waiting or waits
        # The outer mark wins, since a loader may run a model and a backward pass may recompute.
        # Only an optimizer gives way, to the closure that it calls.
        if found and not (found == "optimizer" and phase):
            phase = found
        if site is None:
            in_model, in_tensorflow = in_model or runs_model, in_tensorflow or is_tensorflow
    # A generator that sleeps sets the pace on purpose.
    if phase is None and in_generator and not line_mentions(top.f_code, top.f_lasti, _SLEEP):
        phase = "input"
    return Reading(site, phase or "other", in_model, in_tensorflow, waiting)


def feeding_site(tops: Iterable[FrameType]) -> Site | None:
    """The user's line that one of TensorFlow's own threads is running, as tf.data's do."""
    for top in tops:
        *_, outermost = outward(top)
        if outermost.f_code.co_filename.endswith("/ops/script_ops.py") and user_site(top):
            return user_site(top)
    return None


def model_input(top: FrameType) -> tuple[Site | None, list[int]] | None:
    """The calling line, and the shape of the first plain tensor, of the outermost model call."""
    stack = list(outward(top))
    calls = [
        depth
        for depth, frame in enumerate(stack)
        if frame.f_code.co_name in ("_call_impl", "__call__")
        and _mark(frame.f_code.co_filename, frame.f_code.co_name)[0] == "forward"
    ]
    if not calls:
        return None
    frame = stack[calls[-1]]
    variables, torch = locals_of(frame, stack[calls[-1] - 1]), imported("torch")
    args, kwargs = variables.get("args"), variables.get("kwargs")
    values = [*(args if type(args) is tuple else ()), *(kwargs.values() if kwargs else ())]
    for value in values:
        if type(value).__name__ == "EagerTensor":
            return user_site(frame), list(value._shape_tuple())
        # Up to five sizes are kept in the tensor itself, where reading them follows no pointer.
        if torch and type(value) is torch.Tensor and not value.is_nested and value.dim() <= 5:
            return user_site(frame), list(value.shape)
    return None
