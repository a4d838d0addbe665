"""Read a PyTorch loop's loss as it enters the backward pass, which is never compiled."""

from __future__ import annotations

from collections import deque
from sys import _getframe
from time import monotonic
from typing import Any, NamedTuple

from ...core.frames import Site, imported, outward, user_site
from ...core.values import MEASURED
from ...observers.losses import MAX_TERMS, StepLoss
from .clocks import DEEPSPEED
from .internals import (
    backward_entry,
    grad_scaler_class,
    is_within_backward,
    learning_rate_of,
    nodes_behind,
)
from .scalars import Reading

MAX_AWAITED = 64


class _Term(NamedTuple):
    scaled: Reading
    scale: Reading | float = 1.0

    def numbers(self, torch: Any) -> tuple[float | None, float | None]:
        scale = self.scale.number(torch) if isinstance(self.scale, Reading) else self.scale
        return self.scaled.number(torch), scale


def _scaler_classes() -> list[type]:
    """Return the GradScaler class, followed by its subclasses, such as FSDP's."""
    base = grad_scaler_class()
    found: list[type] = [base] if base else []
    for kind in found:
        found += type.__subclasses__(kind)
    return found


class TorchLoss(StepLoss):
    """Reads the loss that each step passes to `backward`, and undoes a GradScaler's scaling.

    A loss counts as scaled only if a GradScaler was seen to multiply it. Dynamo traces no scaler.
    """

    needs = "torch.optim"

    def install(self, module: Any) -> None:
        self._torch = imported("torch")
        self._terms: list[_Term] | None = None  # None where a part of the step cannot be read
        # By the number of the autograd node that applied it: the scaler's id, and its scale.
        self._scales: dict[int, tuple[int, Reading]] = {}
        self._has_unscaled = False
        self._site: Site | None = None
        self._awaited: deque[tuple[float, Site | None, list[_Term]]] = deque(maxlen=MAX_AWAITED)

    @property
    def can_read(self) -> bool:
        return super().can_read and self.steps.clock != DEEPSPEED

    def hook(self) -> None:
        self.temporary_patches.add(*backward_entry(), self.preceding(self._differentiating))
        for kind in _scaler_classes():
            if "scale" in vars(kind):
                self.temporary_patches.add(kind, "scale", self.with_result(self._scaled))
            if "_unscale_grads_" in vars(kind):
                self.temporary_patches.add(kind, "_unscale_grads_", self.preceding(self._unscaling))

    def begin(self) -> None:
        self._terms, self._scales, self._has_unscaled = [], {}, False

    def _scaled(self, result: Any, scaler: Any = None, *_: Any) -> None:
        torch, fields = self._torch, vars(scaler)
        if self._terms is None or not fields.get("_enabled"):
            return
        with torch._C.DisableTorchFunction():
            scale = fields.get("_scale")
            if len(self._scales) >= MAX_TERMS or not Reading.can_take(torch, scale):
                self._terms = None
                return
            reading = Reading(torch, scale)
            for each in result if type(result) in (tuple, list) else (result,):
                if not issubclass(type(each), torch.Tensor):
                    self._terms = None
                elif each.grad_fn is not None:
                    self._scales[each.grad_fn._sequence_nr()] = id(scaler), reading

    def _unscaling(self, *_: Any, **__: Any) -> None:
        self._has_unscaled = True

    def _differentiating(self, roots: Any = None, *_: Any, **options: Any) -> None:
        terms, torch = self._terms, self._torch
        if terms is None or options.get("accumulate_grad") is False or is_within_backward():
            return
        if terms and any(f.f_code.co_filename.endswith("lbfgs.py") for f in outward(_getframe())):
            return  # it tries the same loss at other weights
        self._site = user_site()
        with torch._C.DisableTorchFunction():
            for root in roots if type(roots) in (tuple, list) else (roots,):
                term = self._term_of(root) if len(terms) < MAX_TERMS else None
                if term is None:
                    self._terms = None
                    return
                terms.append(term)

    def _term_of(self, root: Any) -> _Term | None:
        torch = self._torch
        if not Reading.can_take(torch, root):
            return None
        scales = self._scales_behind(root.grad_fn) if self._scales else []
        if len(scales) > 1:
            return None
        return _Term(Reading(torch, root), *scales)

    def _scales_behind(self, head: Any) -> list[Reading]:
        """Return the scale of each GradScaler that was applied in the graph behind `head`.

        The graph is searched because the job may have divided or added up its scaled losses.
        """
        found: dict[int, Reading] = {}
        first = min(self._scales)

        def is_far_enough(node: Any) -> bool:
            number = node._sequence_nr()
            if number in self._scales:
                found.update([self._scales[number]])
            return bool(number in self._scales or number < first)

        deque(nodes_behind([head], is_far_enough), maxlen=0)
        return list(found.values())

    def finish(self) -> None:
        now, terms, self._terms = monotonic(), self._terms, None
        if self._has_unscaled and not self._scales:
            terms = None  # the job has scaled its loss out of sight, as by a saved bound method
        if terms:
            self._awaited.append((now, self._site, terms))
        while self._awaited:
            at, site, terms = self._awaited[0]
            pairs = [term.numbers(self._torch) for term in terms]
            known = [(top, scale) for top, scale in pairs if top is not None and scale is not None]
            if len(known) < len(pairs):
                return
            self._awaited.popleft()
            # After many overflows the scale is 0, which hides a finite loss but not the others.
            if all(scale or top for top, scale in known):
                loss = sum(top / (scale or 1.0) for top, scale in known)
                self.context.values.loss(loss, MEASURED, None if at == now else at, site=site)


class DeepSpeedLoss(TorchLoss):
    """Reads the loss as it is passed to the DeepSpeed engine's `backward`.

    By the time it reaches autograd, it has been scaled by a factor that cannot be found.
    """

    needs = "deepspeed.runtime.engine"

    def install(self, module: Any) -> None:
        super().install(module)
        self._engine = module.DeepSpeedEngine

    @property
    def can_read(self) -> bool:
        return self.steps.clock == DEEPSPEED

    def hook(self) -> None:
        self.temporary_patches.add(self._engine, "backward", self.preceding(self._handed_over))

    def _handed_over(self, engine: Any, loss: Any = None, *more: Any, **options: Any) -> None:
        terms, torch, fields = self._terms, self._torch, vars(engine)
        if terms is None or id(engine) != self.steps.source:
            return
        self._site = user_site()
        self.context.values.learning_rate(learning_rate_of(fields.get("basic_optimizer")))
        # Accelerate has divided it already, and says so.
        is_divided = options.get("scale_wrt_gas") is False
        parts = 1 if is_divided else vars(fields["_config"]).get("gradient_accumulation_steps")
        with torch._C.DisableTorchFunction():
            # Versions differ in what the further arguments are, so none is guessed at.
            is_plain = not more and type(parts) is int and len(terms) < MAX_TERMS
            if is_plain and Reading.can_take(torch, loss):
                terms.append(_Term(Reading(torch, loss), float(parts or 1)))
            else:
                self._terms = None
