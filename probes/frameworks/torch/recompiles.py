from __future__ import annotations

from typing import Any

from ...core.frames import imported, is_user_file, user_site
from ...observers.base import Observer
from . import dynamo


class TorchCompile(Observer):
    """Counts each time that torch.compile compiles a frame that it has compiled before."""

    title = "torch.compile"

    @classmethod
    def module(cls) -> Any:
        return dynamo.compiler()

    def install(self, module: Any) -> None:
        self._config = module.config

        def layer(proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return proceed(*args, **kwargs)
            finally:
                self.guarded(self._compiled, args[0] if args else kwargs.get("code"))

        self.patches.add(module, "_compile", layer)

    def _compiled(self, code: Any) -> None:
        failures = imported("torch._dynamo.utils").guard_failures.get(code, ())
        if not failures:
            return
        site = user_site()
        if site is None and is_user_file(code.co_filename):
            site = (code.co_filename, code.co_firstlineno, code.co_name)
        versions = imported("torch._dynamo.eval_frame")._debug_get_cache_entry_list(code)
        reason = (
            str(getattr(failures[-1], "reason", failures[-1]))
            .splitlines()[0]
            .partition("  #")[0][:200]
        )
        limit = self._config.cache_size_limit
        self.outbox.activity(
            "compile", site, code.co_name, reason, compiled=len(versions), limit=limit
        )
