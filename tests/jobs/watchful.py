"""Loops that notice anything else that refers to their objects. Its argument names one."""

import os
import sys
import threading
import types


class Payload:
    pass


def memory_that_must_close():
    # Any thread that holds the GIL has to give it up almost at once, wherever it is.
    sys.setswitchinterval(1e-6)
    shelf = types.SimpleNamespace(rows=[{"key": None}], table={})
    crowd = {number: [{"id": [number]} for _ in range(20)] for number in range(20)}

    def use(argument):
        enclosed = argument
        return (lambda: enclosed)() is not None

    while running():
        memory = bytearray(64)
        local = Payload()
        local.view = memoryview(memory)
        shelf.rows[0]["key"] = shelf.table[local] = local
        for _ in range(20):
            use(local)
        shelf.rows[0]["key"] = None
        shelf.table.clear()
        del local
        memory.clear()  # raises BufferError while the view is alive
    return len(crowd)


def variables_under_a_profiler():
    def count(a, b, c):  # no parameter has the usual name
        calls.append(b)
        del calls[:-5]

    def scale(value, factor):
        return value * factor

    calls, total, rounds = [], 0, 0
    sys.setswitchinterval(1e-6)
    sys.setprofile(count)
    sys.settrace(count)
    while running():
        total, rounds = total + scale(2, 3), rounds + 1
    assert total == 6 * rounds


def tensors_that_notice():
    import torch

    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(
                cls, inner.shape, dispatch_sizes_strides_policy="sizes", dispatch_device=True
            )

        @classmethod
        def __torch_dispatch__(cls, operator, *_):
            touched.append(operator)

    class Loud(torch.nn.Parameter):
        @classmethod
        def __torch_function__(cls, function, kinds, args=(), kwargs=None):
            touched.append(function)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))

    class Idle(torch.optim.Optimizer):
        def step(self):
            pass

    touched, wrapper = [], Wrapper(torch.ones(4))
    wrapper.inner = torch.ones(2**18)
    first, second = torch.zeros(2000), torch.ones(2000)
    optimizer = Idle([Loud(torch.ones(2))], {})
    touched.clear()
    while running():
        optimizer.step()
        for _ in range(20):
            torch.utils.swap_tensors(first, second)  # refuses tensors that have weak references
    assert not touched, touched


def recursion_near_the_limit():
    import torch

    class Tree(torch.nn.Module):
        def forward(self, depth):
            return self(depth - 1) + 1 if depth else 0

    def fits(depth):
        try:
            return tree(depth) == depth
        except RecursionError:
            return False

    tree = Tree()
    deepest = next(depth for depth in range(1000, 0, -1) if fits(depth))
    while running():
        tree(deepest - 5)


def closed_streams():
    running()
    os.closerange(1, 3)
    waiter.join()


class Tidy:
    def __init__(self):
        self.itself = self

    def __del__(self):
        if threading.get_ident() != threading.main_thread().ident:
            os.write(2, b"finalized in another thread")


def finalizers_in_their_own_thread():
    crowd = [{"id": [number], number: {}} for number in range(40)]
    while running():
        probe = getattr(sys.modules.get("_mlwatch_probe.probe"), "_probe", None)
        if probe and probe.listeners:  # while the probe loads, collections are not put off
            Tidy()
        waiter.join(0.005)
    return crowd


def greenlets():
    from gevent import monkey

    monkey.patch_all()
    import time

    import gevent

    import mlwatch

    kept.append(bytearray(2**20))
    print("ready", flush=True)
    while True:
        gevent.joinall([gevent.spawn(time.sleep, 0.005) for _ in kept])
        mlwatch.step()


def running():
    if not waiter.ident:
        waiter.start()
        print("ready", flush=True)
    return waiter.is_alive()


kept = []
waiter = threading.Thread(target=sys.stdin.read, daemon=True)
globals()[sys.argv[1]]()
