from __future__ import annotations

from time import monotonic
from typing import Any

from .. import dynamo
from ..frames import imported, user_site
from ..patching import Patches
from ..steps import GRADIENT, MODEL, OPTIMIZER
from .base import Observer

MAX_OPTIMIZERS = 4


class TorchSteps(Observer):
    """Optimizer steps; without them, top-level model calls.

    Compiled code holds guards on what it has traced, so hooks there would cause recompiles, on
    attaching and again on leaving. Once a job compiles, only untraced places are hooked.
    """

    title = "PyTorch steps"
    needs = "torch.optim"
    finds_steps = True
    interval_s = 0.25

    def install(self, module: Any) -> None:
        self._torch = imported("torch")
        self._optimizer_hook, self._model_hook = Patches(), Patches()
        self._compiled = self._awaits_compiler = False
        self._optimizer = module.Optimizer
        self._hook_optimizer()

    def _hook_optimizer(self) -> None:
        def layer(proceed: Any, optimizer: Any) -> None:
            proceed(optimizer)
            self.guarded(self._optimizer_stepped, optimizer)

        # Every optimizer calls this empty method after a step, however `step` was bound.
        if not dynamo.has_compiled_optimizer():
            self._optimizer_hook.add(self._optimizer, "_optimizer_step_code", layer)

    def poll(self, now: float) -> None:
        compiler = imported("torch._dynamo.convert_frame")
        if compiler and not self._awaits_compiler and imported("torch._dynamo"):
            self._awaits_compiler = True
            self.patches.add(compiler, "_compile", self._before_compiling)
        if dynamo.has_compiled() and not self._compiled:
            self._compiled = True
            self._model_hook.remove()
            self.after(self._torch.autograd, "_engine_run_backward", self._backward_done)
        if self.steps.clock < MODEL and not self.steps.is_silent(monotonic()):
            # This hook runs for every submodule, so it stays only while it is needed.
            self._model_hook.remove()
        elif not self._model_hook:
            self._hook_models()

    def _hook_models(self) -> None:
        layer = self.outermost(self._model_called)
        if self._compiled:
            compiled_module = imported("torch._dynamo.eval_frame").OptimizedModule
            self._model_hook.add(compiled_module, "__call__", layer)
        else:
            self._model_hook.add(self._torch.nn.Module, "__call__", layer)

    def _before_compiling(self, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.guarded(self._make_way, args[0] if args else kwargs.get("code"))
        return proceed(*args, **kwargs)

    def _make_way(self, code: Any) -> None:
        if not self._compiled:
            self._model_hook.remove()
        if dynamo.is_optimizer_code(code):
            self._optimizer_hook.remove()

    def _optimizer_stepped(self, optimizer: Any) -> None:
        self.steps.tick(OPTIMIZER, id(optimizer))
        measured = self.probe.censuses.gradient_bytes
        if id(optimizer) not in measured and len(measured) < MAX_OPTIMIZERS:
            measured[id(optimizer)] = self._gradient_bytes(optimizer)

    def _gradient_bytes(self, optimizer: Any) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for group in optimizer.param_groups:
            for gradient in (parameter.grad for parameter in group["params"]):
                if type(gradient) is self._torch.Tensor and not gradient.is_sparse:
                    device = str(gradient.device)
                    sizes[device] = (
                        sizes.get(device, 0) + gradient.numel() * gradient.element_size()
                    )
        return sizes

    def _backward_done(self, *_: Any) -> None:
        self.steps.tick(GRADIENT, user_site() if self.steps.clock >= GRADIENT else None)

    def _model_called(self, module: Any, *_: Any) -> None:
        self.steps.tick(MODEL, (type(module).__name__, user_site()))

    def remove(self) -> None:
        super().remove()
        self._optimizer_hook.remove()
        self._model_hook.remove()
