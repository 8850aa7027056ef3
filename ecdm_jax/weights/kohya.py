"""Writes a LoRA in kohya's naming, which ComfyUI, AUTOMATIC1111 and diffusers all read."""

from collections.abc import Mapping

import numpy as np
from safetensors.numpy import save

from ecdm_jax.weights.lora import LoraParams


def kohya_tensors(lora: LoraParams) -> dict[str, np.ndarray]:
    """For a UNet's linear layers. Alpha equals the rank, so that a strength of 1 adds up @ down in every tool."""
    tensors = {}
    for layer, (down, up) in lora.items():
        name = "lora_unet_" + layer.replace(".", "_")
        tensors[f"{name}.lora_down.weight"] = np.ascontiguousarray(np.asarray(down).T, np.float16)
        tensors[f"{name}.lora_up.weight"] = np.ascontiguousarray(np.asarray(up).T, np.float16)
        tensors[f"{name}.alpha"] = np.array(len(up), np.float16)
    return tensors


def kohya_file(lora: LoraParams, base_model: str, header: Mapping[str, str]) -> bytes:
    """The `ss_` keys are those that the web UIs show."""
    rank = str(max(len(up) for _, up in lora.values()))
    usual = {"ss_network_module": "networks.lora", "ss_network_dim": rank, "ss_network_alpha": rank}
    return save(kohya_tensors(lora), usual | {"ss_sd_model_name": base_model, **header})
