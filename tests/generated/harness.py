"""The child's side: runs each program under the remedy, then without it, and compares the two.

It is copied into a `site-packages`, so that mlwatch takes only the programs for the user's code.
"""

import argparse
import collections
import contextlib
import copy
import gc
import importlib
import importlib.util
import io
import json
import queue
import re
import sys
import threading
import traceback
import types
from pathlib import Path

import numpy as np

# While the remedy has not answered, steps are paced, so that there are few to replay.
PACE_S = 0.01
NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?)")
_messages = queue.SimpleQueue()
_run = None


def steps():
    return _run.steps()


def since_answer():
    return 0 if _run.answered_at is None else max(_run.taken - _run.answered_at, 0)


def keep(*values):
    _run.results.update(flatten(values, f"kept[{_run.kept}] at step {_run.taken - 1}"))
    _run.kept += 1


def say(word, **fields):
    print(word, json.dumps(fields), file=sys.__stdout__, flush=True)


class Run:
    def __init__(self, order):
        self.order, self.results = order, {}
        self.taken, self.kept, self.answered_at, self.error = 0, 0, None, None

    def take(self, count):
        for _ in range(count):
            self.taken += 1
            yield self.taken - 1

    def execute(self):
        global _run
        _run, path = self, Path(self.order["path"])
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                spec.loader.exec_module(module)
            except Exception as error:
                self.results["exception"] = type(error).__name__
                self.error = traceback.format_exc()
        pieces = NUMBER.split(output.getvalue())
        self.results["output"] = "#".join(pieces[::2])
        self.results["numbers in the output"] = np.array(pieces[1::2], "float64")
        self.results["steps"] = self.taken
        for name, value in vars(module).items():
            if not name.startswith("_"):
                self.results.update(flatten(value, name))
        del sys.modules[path.stem]


class Treated(Run):
    def steps(self):
        yield from self.take(self.order["steps_before"])
        say("stepping")
        while self.answered_at is None:
            try:
                _messages.get(timeout=PACE_S)
                self.answered_at = self.taken
            except queue.Empty:
                yield from self.take(1)
        yield from self.take(self.order["more_steps"])
        if self.order["steps_after_undo"]:
            say("paused")
            _messages.get()
            yield from self.take(self.order["steps_after_undo"])


class Plain(Run):
    def __init__(self, treated):
        super().__init__(treated.order)
        self.answered_at, self._count = treated.answered_at, treated.taken

    def steps(self):
        return self.take(self._count)


def is_a(value, package, name):
    return any(
        base.__name__ == name and base.__module__.startswith(package)
        for base in type(value).__mro__
    )


def parts_of(value):
    """What counts of an object, by name."""
    if isinstance(value, dict):
        keys = [key if isinstance(key, (str, int)) else n for n, key in enumerate(value)]
        return {f"[{key!r}]": item for key, item in zip(keys, value.values(), strict=True)}
    if isinstance(value, (list, tuple, collections.deque)):
        return {f"[{number}]": item for number, item in enumerate(value)}
    if isinstance(value, (set, frozenset)):
        return {" members": sorted(each for each in value if isinstance(each, (str, int)))}
    if is_a(value, "torch", "Tensor"):
        dense = value.detach().to_dense().cpu()
        parts = {" value": (dense.double() if dense.is_floating_point() else dense).numpy()}
        if value.is_leaf and value.grad is not None:
            parts[".grad"] = value.grad
        return parts | {".dtype": str(value.dtype)}
    if is_a(value, "torch", "Optimizer"):
        return {".state": value.state_dict()}
    if is_a(value, "tensorflow", "IndexedSlices"):
        return {" dense": sys.modules["tensorflow"].convert_to_tensor(value)}
    if is_a(value, ("tensorflow", "keras"), "Variable") or is_a(value, "tensorflow", "EagerTensor"):
        in_graph = getattr(value, "_in_graph_mode", False)
        return {} if in_graph else {" value": value.numpy()}
    if isinstance(value, (np.random.Generator, np.random.RandomState)):
        return {" next draw": copy.deepcopy(value).random()}
    parts = {}
    is_own = type(value).__module__.startswith("program_")
    if is_own or isinstance(value, (types.SimpleNamespace, argparse.Namespace)):
        own = getattr(value, "__dict__", {})
        names = [*own, *getattr(type(value), "__slots__", ())]
        # Keras numbers its names anew for each run.
        names = [name for name in names if not name.startswith("_") and name != "name"]
        parts = {f".{name}": getattr(value, name, None) for name in names}
    if is_a(value, "torch", "Module"):
        parts[".parameters"] = dict(value.named_parameters())
        parts[".buffers"] = dict(value.named_buffers())
        parts[".trained"] = [each.requires_grad for each in value.parameters()]
    elif any(is_a(value, "keras", kind) for kind in ("Layer", "Metric", "BaseOptimizer")):
        parts[".variables"] = list(value.variables)
    return parts


def flatten(value, path, above=()):
    """Pairs of a path and a plain copy of what is there."""
    if isinstance(value, (np.ndarray, np.generic, float)):
        yield f"{path} type", f"{type(value).__name__} {np.asarray(value).dtype}"
        yield path, np.array(value)
    elif value is None or isinstance(value, (int, str, bytes)):
        yield path, value
    elif id(value) not in above and not isinstance(value, (type, types.ModuleType)):
        yield f"{path} type", type(value).__name__
        for name, part in parts_of(value).items():
            yield from flatten(part, path + name, (*above, id(value)))


def agree(ours, theirs, rounding):
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return type(ours) is type(theirs) and ours == theirs
    if ours.shape != theirs.shape or ours.dtype.kind in "biuOSU":
        return np.array_equal(ours, theirs)
    ours, theirs = ours.astype("complex128"), theirs.astype("complex128")
    # The floor is for sums that cancel, whose rounding is that of their terms.
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0.01)
    return np.allclose(ours, theirs, rtol=0, atol=rounding * scale, equal_nan=True)


def differences(plain, treated, rounding):
    for path in {**plain, **treated}:
        ours, theirs = plain.get(path, "missing"), treated.get(path, "missing")
        if not agree(ours, theirs, rounding):
            yield f"{path} is {str(theirs)[:300]}, and without the remedy {str(ours)[:300]}"


def serve():
    for name in sys.argv[1:]:
        importlib.import_module(name)
    threading.Thread(target=lambda: [*map(_messages.put, sys.stdin)], daemon=True).start()
    say("ready")
    while True:
        gc.collect()
        gc.freeze()  # so that the next collections take no time
        treated = Treated(json.loads(_messages.get()))
        treated.execute()
        say("ended")
        while _messages.get().strip() != "replay":
            pass
        gc.collect()
        plain = Plain(treated)
        plain.execute()
        found = list(differences(plain.results, treated.results, plain.order["rounding"]))
        say("compared", differences=found[:8], error=treated.error, plain_error=plain.error)
