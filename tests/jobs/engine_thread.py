"""Has autograd run each backward pass in a thread of its own, as it does for a GPU.

On the CPU it does that only for a pass that is nested too deeply, so each is nested that deeply.
The thread is the engine's, has no Python frames of its own, and gets the caller's modes.
"""

import os
import threading

import torch
from torch.autograd import Variable

DEEPEST = 61  # one more than MAX_DEPTH, in torch/csrc/autograd/engine.h
_engine = Variable._execution_engine


class _Nest(torch.autograd.Function):
    @staticmethod
    def forward(context, seed, work):
        context.work = work
        return seed.view(())

    @staticmethod
    def backward(context, _):
        context.work()
        return None, None


def _within_backward(work):
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        head = _Nest.apply(_SEED, work)
    options = {"allow_unreachable": True, "accumulate_grad": True}
    _engine.run_backward((head,), (_SEED.detach(),), False, False, (), **options)


class _Engine:
    def __getattr__(self, name):
        return getattr(_engine, name)

    def run_backward(self, *args, **kwargs):
        if torch._C._current_graph_task_id() != -1:
            return _engine.run_backward(*args, **kwargs)
        results = []

        def descend(depth):
            if depth:
                _within_backward(lambda: descend(depth - 1))
            else:
                results.append(_engine.run_backward(*args, **kwargs))

        descend(DEEPEST)
        return results.pop()


_SEED = torch.ones((), device="cpu", requires_grad=True)


def install():
    Variable._execution_engine, threads = _Engine(), []
    loss = _SEED * 2
    loss.register_hook(lambda _: threads.append(threading.get_ident()))
    loss.backward()
    if threads == [threading.get_ident()]:
        os._exit(73)
