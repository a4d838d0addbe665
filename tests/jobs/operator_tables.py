"""Runs PyTorch's own tables of operators and modules alone, under `chunk`, and under `peak`.

`python operator_tables.py op_db|module_db SAMPLES EVERY [NAME...]` takes each EVERY-th entry and
those named. It prints what it compared, and each case in which a single bit differed.
The probe's real parts run in this process, with budgets so small that they act on tiny tensors.
"""

import collections
import contextlib
import copy
import importlib
import itertools
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import mlwatch

warnings.simplefilter("ignore")
torch.set_num_threads(1)
mlwatch.listen()


def probe(name):
    return importlib.import_module(f".{name}", sys.modules["_mlwatch_probe.probe"].__package__)


hooks, peak = probe("frameworks.torch.operator_hooks"), probe("frameworks.torch.peak")
activations = probe("frameworks.torch.remedies.chunk_activations")
products = probe("frameworks.torch.remedies.chunk_products")
activations.LEAST_BYTES = 1
collections.deque(hooks.prepare())
assert hooks.problem() is None


@contextlib.contextmanager
def autocast_inference():
    with torch.autocast("cpu"), torch.inference_mode():
        yield


WAYS = {
    "plain": (torch.float32, contextlib.nullcontext),
    "double": (torch.float64, contextlib.nullcontext),
    "complex": (torch.complex64, contextlib.nullcontext),
    "autocast": (torch.float32, lambda: torch.autocast("cpu")),
    "inference_mode": (torch.float32, torch.inference_mode),
    "autocast and inference_mode": (torch.float32, autocast_inference),
    "checkpoint": (torch.float32, contextlib.nullcontext),
    "torch.func": (torch.float32, contextlib.nullcontext),
    "integer": (torch.int64, contextlib.nullcontext),
}


def tensors(value):
    return [each for each in pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


def size_of(result):
    needed = [each for each in tensors(result) if each.requires_grad and is_dense(each)]
    return sum((each * each.conj()).abs().sum() for each in needed)


class Model(torch.nn.Module):
    """The call comes between other operators, so that `chunk` has something to recompute."""

    def __init__(self, call, way):
        super().__init__()
        self.call, self.way = call, way

    def forward(self, args, kwargs):
        def made(each):
            return each.clone() if is_dense(each) and each.requires_grad else each

        def run():
            inputs = pytree.tree_map(made, (args, kwargs))
            return self.call(*inputs[0], **inputs[1])

        def scaled(first):
            return size_of(self.call(first * 2, *args[1:], **kwargs)) + first.sum()

        with WAYS[self.way][1]():
            if self.way == "checkpoint":
                result = checkpoint(run, use_reentrant=False)
            else:
                result = torch.func.grad(scaled)(args[0]) if self.way == "torch.func" else run()
        return result, size_of(result)


class Alone(contextlib.AbstractContextManager):
    acted = False

    def forward(self, model, inputs):
        return model(*inputs)

    def __exit__(self, *_):
        pass


class UnderChunk(Alone):
    def __enter__(self):
        options = probe("remedies.base").Options(budget=2**20)
        context = probe("core.context").Context()
        self.remedy = probe("remedies.chunk").Chunk(context, "chunk", options)
        collections.deque(self.remedy.prepare())
        return self

    def forward(self, model, inputs):
        recorder = activations.Recorder(self.remedy, activations.Trials(), "it", (1, 1), set())
        with products.Broadcasts(self.remedy), recorder:
            result = model(*inputs)
        self.remedy.guarded(recorder.finish, tensors(result))
        return result

    def __exit__(self, *_):
        self.acted = any("recomputes" in text for text in self.remedy._announced)
        self.problem = self.remedy.outcome


class UnderPeak(Alone):
    def __enter__(self):
        self.follower = peak.TorchFollower(probe("core.context").Context())
        self.follower.ledger.begin_moment("other")
        self.follower.begin()
        return self

    def __exit__(self, *_):
        self.follower.end()
        self.follower.remove()
        self.problem = self.follower.problem


class UnderBareMode(Alone):
    """The control: a dispatch mode that only passes calls on, which does change results."""

    problem = None

    class Bare(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator(*args, **(kwargs or {}))

    def forward(self, model, inputs):
        with self.Bare():
            return model(*inputs)


class Counting(hooks.OperatorHook):
    count = 0

    def serves_this_thread(self):
        return True

    def after_operator(self, *_):
        self.count += 1


def bits(value):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    dense = value.detach().to_dense().resolve_conj().resolve_neg()
    raw = dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    layout = value.stride() if is_dense(value) else value.layout
    node = type(value.grad_fn).__name__
    return type(value), value.dtype, value.shape, layout, node, raw.numpy().tobytes()


def fresh(value):
    """A copy that is laid out alike, since a call may write to its inputs."""
    if is_dense(value):
        return copy.deepcopy(value.detach()).requires_grad_(value.requires_grad)
    is_tensor = isinstance(value, torch.Tensor)
    return value.detach().clone().requires_grad_(value.requires_grad) if is_tensor else value


def outcome(call, inputs, way, under):
    model = Model(copy.deepcopy(call) if isinstance(call, torch.nn.Module) else call, way)
    inputs = pytree.tree_map(fresh, inputs)
    torch.manual_seed(0)
    found = []
    with under:
        try:
            result, loss = under.forward(model, inputs)
            found += pytree.tree_leaves(result)
            if torch.is_tensor(loss):
                loss.backward()
        except Exception as error:
            found.append(f"{type(error).__name__}: {str(error).splitlines()[:1]}")
    given = [*tensors(inputs), *model.parameters(), *model.buffers()]
    found += [*given, *(each.grad for each in given), torch.get_rng_state()]
    return [bits(each) for each in found]


def operator_cases(entry, dtype):
    if dtype in entry.supported_dtypes("cpu"):
        learns = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        for sample in entry.sample_inputs("cpu", dtype, requires_grad=learns):
            yield entry, ((sample.input, *sample.args), sample.kwargs)


def module_cases(entry, dtype):
    if dtype is torch.int64:
        return
    for training in (True, False) if entry.train_and_eval_differ else (True,):
        samples = []
        with contextlib.suppress(Exception):  # it has none of that type
            samples = entry.module_inputs_func(entry, "cpu", dtype, True, training)
        for sample in (each for each in samples if each.forward_input):
            given, inputs = sample.constructor_input, sample.forward_input
            module = entry.module_cls(*given.args, **given.kwargs).to(dtype).train(training)
            if entry.is_lazy:
                module(*inputs.args, **inputs.kwargs)
            yield module, (inputs.args, inputs.kwargs)


def spread(cases, count):
    cases = list(itertools.islice(cases, 200))
    return cases[:: max(len(cases) // count, 1)][:count]


def main(table, samples, every, *names):
    entries, cases_of = (op_db, operator_cases) if table == "op_db" else (module_db, module_cases)
    chosen = [e for n, e in enumerate(entries) if n % int(every) == 0 or e.name in names]
    found = {"entries": len(chosen), "cases": 0, "raising": 0, "differences": []}
    compared, seen, recomputed, control = set(), set(), set(), set()
    for entry, way in itertools.product(chosen, WAYS):
        name = getattr(entry, "full_name", None) or entry.name
        # These read memory that nothing has written, `rrelu` under a checkpoint. This fills it.
        reads_garbage = any(word in name for word in ("empty", "rrelu", "lstsq"))
        torch.use_deterministic_algorithms(reads_garbage, warn_only=True)
        torch.manual_seed(1)
        for call, inputs in spread(cases_of(entry, WAYS[way][0]), int(samples)):
            expected = outcome(call, inputs, way, Alone())
            if expected != outcome(call, inputs, way, Alone()):
                continue
            found["cases"] += 1
            found["raising"] += "Error: " in str(expected[0])[:40]
            compared.add(name)
            if name in names and outcome(call, inputs, way, UnderBareMode()) != expected:
                control.add(name)
            for under in UnderChunk(), UnderPeak():
                actual = outcome(call, inputs, way, under)
                if actual != expected or under.problem:
                    first = next((a for a, b in zip(actual, expected) if a != b), under.problem)
                    found["differences"].append([name, way, type(under).__name__, str(first)[:200]])
                if under.acted:
                    recomputed.add(name)
            copies = pytree.tree_map(fresh, inputs)
            with contextlib.suppress(Exception), contextlib.ExitStack() as stack:
                stack.enter_context(counting := Counting())
                call(*copies[0], **copies[1])
            if counting.count:
                seen.add(name)
    found.update(compared=len(compared), passed_by=len(compared - seen), recomputed=len(recomputed))
    found.update(control=sorted(control), hooked=len(list(hooks.hooked_operators())))
    print(json.dumps(found))


main(*sys.argv[1:])
