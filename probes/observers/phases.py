"""Tell from one stack which phase of a step the job is in."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from ..core.atomic import MOVED_ON, Query, ask, bound, choose, each, read, type_key
from ..core.frames import (
    FrameCopy,
    Site,
    imported,
    is_probe_file,
    is_user_file,
    line_mentions,
    live_frame,
    outward,
    site_of,
    user_site,
)
from ..core.variables import Variables
from ..frameworks.tensorflow.internals import OPS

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


def read_stack(top: FrameCopy) -> Reading:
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
        if is_probe_file(code.co_filename):  # its folders are named after the frameworks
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


def feeding_site(tops: Iterable[FrameCopy]) -> Site | None:
    """The user's line that one of TensorFlow's own threads is running, as tf.data's do."""
    for top in tops:
        *_, outermost = outward(top)
        if outermost.f_code.co_filename.endswith("/ops/script_ops.py") and user_site(top):
            return user_site(top)
    return None


def _shape_if_plain(value: Query) -> Query:
    shapes, ops, torch = {}, imported(OPS), imported("torch")
    if ops:
        shapes[id(ops.EagerTensor)] = ask(ops.EagerTensor._shape_tuple, value)
    if torch:
        # Up to five sizes are kept in the tensor itself, where reading them follows no pointer.
        shape = ask(list, ask(getattr, value, "shape"))
        by_rank = choose(ask(torch.Tensor.dim, value), dict.fromkeys(range(6), shape))
        shapes[id(torch.Tensor)] = choose(ask(getattr, value, "is_nested"), {False: by_rank})
    return choose(type_key(value), shapes)


def model_input(top: FrameCopy) -> tuple[Site | None, list[int]] | None:
    """The calling line, and the shape of the first plain tensor, of the outermost model call."""
    calls = [
        frame
        for frame in outward(top)
        if frame.f_code.co_name in ("_call_impl", "__call__")
        and _mark(frame.f_code.co_filename, frame.f_code.co_name)[0] == "forward"
    ]
    if not calls:
        return None
    variables = Variables(live_frame(calls[-1]), calls[-1].f_code)
    try:
        given = ask(tuple.__iter__, variables["args"]), ask(dict.values, variables["kwargs"])
        shapes = read(each("value", ask(chain, *given), _shape_if_plain(bound("value"))))
    except MOVED_ON:
        return None
    return next(((user_site(calls[-1]), list(s)) for s in shapes if s is not None), None)
