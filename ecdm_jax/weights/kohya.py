"""Writes a LoRA in kohya's naming, which ComfyUI, AUTOMATIC1111 and diffusers all read."""

from collections.abc import Mapping

import numpy as np
from safetensors.numpy import save

from ecdm_jax.weights.lora import LoraParams
from ecdm_jax.weights.single_file import original_attention_name


def kohya_tensors(lora: LoraParams, per_level: int | None = None) -> dict[str, np.ndarray]:
    """For a UNet's linear layers. Alpha equals the rank, so that a strength of 1 adds up @ down in every tool.

    For SDXL, kohya numbers the blocks as a single file does. `per_level` is then the number in one up block.
    """
    tensors = {}
    for layer, (down, up) in lora.items():
        plain = layer.replace(".", "_")
        name = "lora_unet_" + (original_attention_name(plain, per_level) if per_level else plain)
        tensors[f"{name}.lora_down.weight"] = np.ascontiguousarray(np.asarray(down).T, np.float16)
        tensors[f"{name}.lora_up.weight"] = np.ascontiguousarray(np.asarray(up).T, np.float16)
        tensors[f"{name}.alpha"] = np.array(len(up), np.float16)
    return tensors


def kohya_file(lora: LoraParams, base_model: str, header: Mapping[str, str], per_level: int | None = None) -> bytes:
    """The `ss_` keys are those that the web UIs show."""
    rank = str(max(len(up) for _, up in lora.values()))
    usual = {"ss_network_module": "networks.lora", "ss_network_dim": rank, "ss_network_alpha": rank}
    return save(kohya_tensors(lora, per_level), usual | {"ss_sd_model_name": base_model, **header})
