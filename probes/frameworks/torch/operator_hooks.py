"""See each PyTorch operator that a thread runs, without changing what it computes.

PyTorch's own modes cannot do this. While a dispatch mode exists, operators take other formulas,
and lose track of conjugates and of autocast. While a function mode exists, attention leaves its
fast path, and some functions drop an argument.

So the probe registers kernels under a dispatch key that nothing else looks at, and a thread
switches that key on for itself. A kernel hands its call on to the next key, just as the dispatcher
would have. An operator with no such kernel never comes to Python: PyTorch passes it by.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...bootstrap import PACKAGE
from ...census import in_slices
from ...core.context import Task
from ...core.frames import imported
from ...core.unpatched import get_ident

torch = imported("torch")
_C = torch._C
# PyTorch keeps this key for the torchdistx package. It comes before autocast and autograd, and is
# off while a tensor is built from data, where a call into Python would break `Subclass([1.0])`.
_KEY_NAME = "DeferredInit"
_KEY = _C._dispatch_key_parse(_KEY_NAME)
_ONLY_KEY = _C.DispatchKeySet(_KEY)
# The types that come back from Python as they went in.
_PLAIN_TYPES = {"Tensor", "int", "float", "bool", "number", "str", "Generator", "Device"}
_PLAIN_TYPES |= {"ScalarType", "Layout", "MemoryFormat", "List", "Optional", ""}
# `Subclass(2, 3)` and `Subclass(array)` give their class to the tensor that these operators make,
# and fail if Python has seen it first.
_PASSED_BY = {"aten::empty.memory_format", "aten::empty_strided", "aten::_to_copy", "aten::copy_"}
# So casts are seen by these, which those constructors do not call.
_CASTS = {"aten::to.dtype", "aten::to.dtype_layout", "aten::to.other"}
# Other composite operators are seen as their parts only. A hook may replace these as a whole.
_SEEN_WHOLE = {"aten::matmul"}
_NUMBERS = (bool, int, float, complex)

_hooks: list[OperatorHook] = []
# `chunk` replays operators past every hook. These are told of each one's inputs and outputs.
replay_watchers: list[Callable[[Any, Any], None]] = []


class OperatorHook:
    """The base class of hooks that see PyTorch operators while a `with` block is open.

    A hook applies to the thread that entered the block, and to autograd's threads that serve it.
    """

    def serves_this_thread(self) -> bool:
        raise NotImplementedError

    def replace(self, operator: Any, args: Any) -> Any:
        """Return a result to use in place of running the operator, or None to run it."""

    def before_operator(self, operator: Any, args: Any, kwargs: Any) -> None:
        pass

    def after_operator(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        pass

    def __enter__(self) -> None:
        _hooks.append(self)
        switch_on()

    def __exit__(self, *_: object) -> None:
        if self in _hooks:
            _hooks.remove(self)
        if not _hooks_of_thread():
            _C._dispatch_tls_set_dispatch_key_included(_KEY, False)


def switch_on() -> None:
    """Turn operator hooks on for this thread.

    Call it again after a block such as `inference_mode` has restored the thread's dispatch keys.
    """
    _C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def unseen() -> Any:
    """A context in which no hook sees the thread's operators."""
    return _C._ExcludeDispatchKeyGuard(_ONLY_KEY)


def _hooks_of_thread() -> list[OperatorHook]:
    return [hook for hook in _hooks[:] if hook.serves_this_thread()]


class _Kernel:
    def __init__(self, schema: Any) -> None:
        self._name, self._overload = schema.name.partition("::")[2], schema.overload_name
        self._is_composite = schema.name in _SEEN_WHOLE
        types = (
            str(argument.real_type) for argument in schema.arguments if not argument.kwarg_only
        )
        self._tensor_places = [place for place, kind in enumerate(types) if kind == "Tensor"]

    @functools.cached_property
    def _operator(self) -> Any:
        return getattr(getattr(torch.ops.aten, self._name), self._overload or "default")

    def run(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        operator, hooks = self._operator, _hooks_of_thread()
        if not hooks:  # a block has put the key back after the last hook left
            _C._dispatch_tls_set_dispatch_key_included(_KEY, False)
        # In `x + 2`, PyTorch has wrapped the 2 as a tensor, and gives Python the number again.
        has_number = any(type(args[place]) in _NUMBERS for place in self._tensor_places)
        keys = keys.remove(_KEY)
        if not has_number and "Autocast" in str(keys.highestPriorityTypeId()):
            return operator.redispatch(keys, *args, **kwargs)  # which casts, and calls it again
        for hook in hooks:
            if (result := hook.replace(operator, args)) is not None:
                return result
        if self._is_composite:
            return operator.redispatch(keys, *args, **kwargs)
        with unseen():
            for hook in hooks:
                hook.before_operator(operator, args, kwargs)
            if has_number:
                result = self._call_with_number(args, kwargs)
            else:
                result = operator.redispatch(keys, *args, **kwargs)
            for hook in hooks:
                hook.after_operator(operator, args, kwargs, result)
        return result

    def _call_with_number(self, args: Any, kwargs: Any) -> Any:
        """Call the operator when one of its tensor arguments has arrived as a Python number.

        A few operators wrap the number again. The others have an overload that takes one.
        """
        is_fit = _C._should_allow_numbers_as_tensors(self._name)
        with _C.DisableTorchFunction():
            result = (self._operator if is_fit else self._operator.overloadpacket)(*args, **kwargs)
            if type(result) in _NUMBERS:  # a cast of a number to its own type
                return torch.tensor(result, dtype=type(result), device="cpu")
        return result


def _is_hooked(name: str, schema: Any) -> bool:
    """Return whether an operator gets a hook, as those that compute something do.

    Views only rename memory, and most composite operators are seen through their parts.
    """
    if name in _SEEN_WHOLE or name in _CASTS:
        return True
    is_composite = _C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    is_view = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
    types = " ".join(str(each.real_type) for each in (*schema.arguments, *schema.returns))
    is_plain = _PLAIN_TYPES.issuperset(types.replace("[", " ").replace("]", "").split(" "))
    makes_tensor = any("Tensor" in str(each.type) for each in schema.returns) or any(
        each.alias_info and each.alias_info.is_write for each in schema.arguments
    )
    return is_plain and makes_tensor and not (is_composite or is_view or name in _PASSED_BY)


def hooked_operators() -> Iterator[tuple[str, Any]]:
    for name in _C._dispatch_get_all_op_names():
        if name.startswith("aten::"):
            base, _, overload = name.partition(".")
            schema = _C._dispatch_find_schema_or_throw(base, overload).schema()
            if _is_hooked(name, schema):
                yield name, schema


class _SelfTest(OperatorHook):
    def __init__(self) -> None:
        self.seen: list[str] = []
        self._thread = get_ident()

    def serves_this_thread(self) -> bool:
        return get_ident() == self._thread

    def after_operator(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        self.seen.append(operator.overloadpacket.__name__)


def _works() -> bool:
    """Return whether hooks work in this PyTorch as in the tested ones, by trying small tensors."""
    values, test = torch.ones(2, 2, dtype=torch.complex64, device="cpu") * 1j, _SelfTest()
    with contextlib.suppress(RuntimeError, TypeError, AttributeError), test:
        result = torch.mm(values.conj(), values) + 2
        seen = test.seen[:]
        return bool(seen == ["mm", "add"] and result.tolist() == [[4, 4], [4, 4]])
    return False


class _Registration:
    """Registers the kernels that call the hooks, once for the process.

    They are never removed, since a thread may be inside one. With the key off they cost nothing.
    """

    def __init__(self) -> None:
        self._libraries: list[Any] = []
        self.problem: str | None = f"mlwatch cannot trace PyTorch {torch.__version__}'s operators."
        self.work = self._register()

    def _register(self) -> Iterator[None]:
        if "with_keyset" not in _C._DispatchModule.impl.__doc__:
            self.problem = "mlwatch needs PyTorch 2.4 or later to follow a job's operators."
            return
        if _C._dispatch_has_backend_fallback(_KEY):
            self.problem = (
                "A package such as torchdistx, or another release of mlwatch, already intercepts "
                "the job's operators."
            )
            return
        others, aten = (_C._dispatch_library("IMPL", space, _KEY_NAME) for space in ("_", "aten"))
        self._libraries += others, aten
        others.fallback_fallthrough()
        for name, schema in hooked_operators():
            aten.impl(name, _KEY, _Kernel(schema).run, with_keyset=True)
            yield None
        if _works():
            self.problem = None


# A process can register the key only once, so the probes of all releases share the first one's
# kernels. A release that changes how kernels call hooks must change this name.
_SHARED_NAME = "operator_hooks_1"
_registration: _Registration
_registration, _hooks, replay_watchers = vars(sys.modules[PACKAGE]).setdefault(
    _SHARED_NAME, (_Registration(), _hooks, replay_watchers)
)


def prepare() -> Task:
    """Return a task that registers the kernels. Run it and check `problem` before using a hook."""
    return in_slices(_registration.work, {"cpu_s": 0.0})


def problem() -> str | None:
    return _registration.problem


def _leave_all() -> None:
    _hooks.clear()
    _C._dispatch_tls_set_dispatch_key_included(_KEY, False)


atexit.register(_leave_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hooks.clear)
