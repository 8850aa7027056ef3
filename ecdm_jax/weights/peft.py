"""What PEFT's config says of an adapter. diffusers puts the same options into a file's header."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ecdm_jax.errors import InputError

USED = {"r", "lora_alpha", "alpha", "rank_pattern", "alpha_pattern", "use_rslora"}
SHOWN_BY_THE_TENSORS = {
    "target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "use_dora", "use_effective_conv2d",
    "decompose_both", "decompose_factor",
}  # fmt: skip
WITHOUT_EFFECT = {  # on a merged adapter. The configs of an initialisation count only through init_lora_weights
    "base_model_name_or_path", "revision", "task_type", "inference_mode", "auto_mapping", "peft_version",
    "lora_dropout", "rank_dropout", "module_dropout", "rank_dropout_scale", "init_weights", "megatron_core",
    "runtime_config", "qalora_group_size", "eva_config", "corda_config", "loftq_config", "lora_ga_config",
}  # fmt: skip
IMPLEMENTED = {
    "peft_type": ("LORA", "LOHA", "LOKR"),
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}


def require_implemented(config: Mapping[str, Any], source: object) -> None:
    """Any other option must be off."""
    for option, value in config.items():
        if not value or option in USED | SHOWN_BY_THE_TENSORS | WITHOUT_EFFECT or value in IMPLEMENTED.get(option, ()):
            continue
        if option == "init_lora_weights":
            raise InputError(
                f"{source} was initialised with {value!r}, which changes the base weights too, so it is no plain LoRA. "
                "Convert it with PEFT's save_pretrained(..., path_initial_model_for_weight_conversion=...)."
            )
        raise InputError(
            f"{source} sets {option}={value!r}, which is not implemented. Merge it into the model with PEFT."
        )


def gain(config: Mapping[str, Any], module: str, rank: int | None, source: object) -> float:
    """alpha / rank, for a module as PyTorch names it. `rank` is None where the tensors do not show it."""

    def own(patterns: str, usual: Any) -> Any:
        try:
            matching = (x for key, x in (config.get(patterns) or {}).items() if re.match(rf"(.*\.)?({key})$", module))
            return next(matching, usual)
        except re.error as error:
            raise InputError(f"{source}: a key of {patterns} is no regular expression ({error}).") from error

    alpha = own("alpha_pattern", config.get("lora_alpha", config.get("alpha")))
    rank = rank or own("rank_pattern", config.get("r"))
    if not (isinstance(alpha, int | float) and rank):
        raise InputError(f"{source} does not state its alpha and its rank, so its strength is unknown.")
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
