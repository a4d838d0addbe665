"""The loss of a PyTorch loop, taken as it enters the backward pass, which is never compiled."""

from __future__ import annotations

from collections import deque
from sys import _getframe
from time import monotonic
from typing import Any, NamedTuple

from ...core.frames import Site, imported, outward, user_site
from ...core.values import MEASURED
from ...observers.losses import MAX_TERMS, StepLoss
from .clocks import DEEPSPEED
from .internals import backward_entry, is_within_backward
from .scalars import Reading

MAX_AWAITED = 64


class _Term(NamedTuple):
    scaled: Reading
    scale: Reading | None


class TorchLoss(StepLoss):
    needs = "torch.optim"

    def install(self, module: Any) -> None:
        self._torch = imported("torch")
        self._terms: list[_Term] | None = None  # None where a part of the step cannot be read
        self._site: Site | None = None
        self._awaited: deque[tuple[float, Site | None, list[_Term]]] = deque(maxlen=MAX_AWAITED)

    def hook(self) -> None:
        self.temporary_patches.add(*backward_entry(), self.preceding(self._differentiating))

    def begin(self) -> None:
        # DeepSpeed scales by a plain number, which cannot be told from a part of the loss.
        self._terms = None if self.steps.clock == DEEPSPEED else []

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
        node = root.grad_fn
        if type(node).__name__ != "MulBackward0" or node.next_functions[1][0] is not None:
            return _Term(Reading(torch, root), None)
        # A GradScaler's last act is to multiply by a float32 tensor. Plain numbers are wider.
        if getattr(node._raw_saved_other, "unpack_hook", None) is not None:
            return None
        try:
            factor = node._saved_other
        except RuntimeError:  # as the job's own pass is about to say
            return None
        is_scale = Reading.can_take(torch, factor) and factor.dtype is torch.float32
        return _Term(Reading(torch, root), Reading(torch, factor) if is_scale else None)

    def finish(self) -> None:
        now, terms, self._terms = monotonic(), self._terms, None
        if terms:
            self._awaited.append((now, self._site, terms))
        while self._awaited:
            at, site, terms = self._awaited[0]
            pairs = [
                (scaled.number(self._torch), scale.number(self._torch) if scale else 1.0)
                for scaled, scale in terms
            ]
            known = [(top, scale) for top, scale in pairs if top is not None and scale is not None]
            if len(known) < len(pairs):
                return
            self._awaited.popleft()
            # After many overflows the scale is 0, which hides a finite loss but not the others.
            if all(scale or top for top, scale in known):
                loss = sum(top / (scale or 1.0) for top, scale in known)
                self.context.values.loss(loss, MEASURED, None if at == now else at, site=site)
