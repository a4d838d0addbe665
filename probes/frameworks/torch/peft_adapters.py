"""Write a PEFT model's adapters as PEFT loads them, and leave its frozen base out."""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
from typing import Any

from ...core.frames import imported

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def adapted_parts(model: Any) -> list[tuple[str, Any]]:
    """The outermost modules that have adapters, each with the prefix of its keys."""
    parts: list[tuple[str, Any]] = []
    for path, module in model.named_modules() if imported("peft") else ():
        prefix = f"{path}." if path else ""
        is_outermost = not any(prefix.startswith(outer) for outer, _ in parts)
        is_peft_model = isinstance(module, imported("peft").PeftModel)
        if is_outermost and (is_peft_model or vars(module).get("peft_config")):
            parts.append((prefix, module))
    return parts


def base_of(module: Any) -> str | None:
    """Return the name or folder from which the base model was loaded, if it is known."""
    return getattr(getattr(module, "config", None), "name_or_path", None) or None


def frozen_keys(module: Any, trained: set[int]) -> set[str]:
    """Return the `state_dict` keys of the frozen weights, which loading the base model restores.

    `trained` holds the ids of the parameters that an optimizer trains.
    """
    state = module.state_dict(keep_vars=True) if base_of(module) else {}
    return {
        key
        for key, value in state.items()
        if not (getattr(value, "requires_grad", False) or id(value) in trained)
        and not key.endswith(_STATISTICS)
    }


def _has_other_embeddings(module: Any, config: Any) -> bool:
    """Return whether the embeddings may differ from the base model's, and so must be saved.

    Left to decide this, PEFT would ask the Hub while the job stands still.
    """
    targets = getattr(config, "target_modules", None) or ()
    if not hasattr(module, "get_input_embeddings"):
        return False
    if any(name in targets for name in ("embed_tokens", "lm_head")):
        return True
    if base := base_of(module):
        with contextlib.suppress(OSError, AttributeError):
            loaded = type(module.config).from_pretrained(base, local_files_only=True)
            return bool(loaded.vocab_size != module.config.vocab_size)
    return False


def adapter_states(module: Any) -> dict[str, dict[str, Any]]:
    """Return the state dict of each of the module's PEFT adapters, by the adapter's name."""
    peft = imported("peft")
    # Adapters that were added to a model in place lack the prefix that PEFT's files have.
    prefix = "" if isinstance(module, peft.PeftModel) else "base_model.model."
    states = {}
    for name, config in module.peft_config.items():
        embeddings = _has_other_embeddings(module, config)
        state = peft.get_peft_model_state_dict(
            module, adapter_name=name, save_embedding_layers=embeddings
        )
        states[name] = {prefix + key: value for key, value in state.items()}
    return states


def write_adapters(module: Any, states: dict[str, dict[str, Any]], folder: str) -> None:
    save_file = importlib.import_module("safetensors.torch").save_file
    for name, state in states.items():
        place = folder if name == "default" else os.path.join(folder, name)
        config = copy.deepcopy(module.peft_config[name])
        config.inference_mode = True
        config.base_model_name_or_path = config.base_model_name_or_path or base_of(module)
        config.save_pretrained(place)
        # On the host, and each with memory of its own, since safetensors refuses tied ones.
        copies = {
            key: each.detach().to("cpu", copy=True).contiguous() for key, each in state.items()
        }
        save_file(copies, os.path.join(place, "adapter_model.safetensors"), {"format": "pt"})
