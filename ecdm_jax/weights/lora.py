"""LoRAs: as files in the namings of diffusers, PEFT and kohya, and as an argument of a network."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import file_digest
from ecdm_jax.weights.files import read_config
from ecdm_jax.weights.tensors import Tensors, open_safetensors

KEY = re.compile(
    r"(?:base_model\.model\.)?(?:(?P<unet>unet\.|lora_unet_)|(?P<text>text_encoder\.|lora_te_))?(?P<layer>.+?)[._]"
    r"(?:lora(?:_linear_layer)?[._](?P<role>A|B|down|up)(?:\.\w+)?\.weight|(?P<alpha>alpha))"
)
FOLDER_FILES = ("pytorch_lora_weights", "adapter_model")

# From a layer's path among the Flax parameters, joined by dots, to its two float32 factors: [inputs, rank] and
# [rank, outputs]. A convolution's inputs are its kernel's rows, columns and channels.
LoraParams = dict[str, tuple[Any, Any]]


def with_lora(params: Any, lora: LoraParams) -> Any:
    """`params` with down @ up added to each adapted kernel. Gradients reach both factors, so a LoRA can be trained."""
    flat = traverse_util.flatten_dict(params, sep=".")
    for layer, (down, up) in lora.items():
        kernel = flat[f"{layer}.kernel"]
        flat[f"{layer}.kernel"] = (kernel + (down @ up).reshape(kernel.shape)).astype(kernel.dtype)
    return traverse_util.unflatten_dict(flat, sep=".")


@dataclasses.dataclass(frozen=True)
class Lora:
    path: Path
    scale: float

    @classmethod
    def parse(cls, text: str) -> "Lora":
        """From FILE or FILE:SCALE. A folder that diffusers or PEFT saved stands for the file in it."""
        name, _, scale = text.rpartition(":")
        if not (name and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e-?\d+)?", scale)):
            name, scale = text, "1"
        path = Path(name).expanduser().resolve()
        inside = (path / (stem + suffix) for suffix in (".safetensors", ".bin") for stem in FOLDER_FILES)
        return cls(next(filter(Path.is_file, inside), path), float(scale))

    def __str__(self) -> str:
        return f"{self.path}:{self.scale:g}"

    @property
    def identity(self) -> str:
        """Stays the same when the file moves."""
        return f"{file_digest(self.path)[:32]}:{self.scale:g}"

    def updates(self, parts: Mapping[str, Tensors]) -> Iterator[tuple[str, str, Callable[[], np.ndarray]]]:
        """For each adapted layer: its network, its tensor, and a function for scale * alpha / rank * up @ down."""
        file = open_safetensors(self.path)
        weights = {(part, _plain(name.removesuffix(".weight"))): name for part in parts for name in parts[part]}
        layers: dict[tuple[str, str], dict[str, str]] = {}
        for key in file.keys():  # noqa: SIM118 - not a dict
            if not (match := KEY.fullmatch(key)):
                raise InputError(f"{self.path} holds {key}, which is no part of a plain LoRA and would go unused.")
            layer = _plain(match["layer"])
            part = "text_encoder" if match["text"] or layer.startswith("encoder_layers") else "unet"
            if (part, layer) not in weights:
                raise InputError(f"{self.path} holds {key}, but the model has no such layer, so it would go unused.")
            role = match["alpha"] or {"A": "down", "B": "up"}.get(match["role"], match["role"])
            layers.setdefault((part, weights[part, layer]), {})[role] = key
        if not layers:
            raise InputError(f"{self.path} holds no LoRA weights.")
        for (part, name), keys in layers.items():
            if not {"down", "up"} <= keys.keys():
                raise InputError(f"{self.path} holds {min(keys.values())} without the other half of its pair.")
            down, up = (file.get_tensor(keys[role]) for role in ("down", "up"))
            shape = parts[part][name].shape
            self._require_fit(keys["down"], down, up, shape)
            gain = float(file.get_tensor(keys["alpha"]).item()) / len(down) if "alpha" in keys else None
            gain = self._peft_gain(file, part, name, len(down)) if gain is None else gain
            yield part, name, functools.partial(_product, self.scale * gain, up, down, shape)

    def _require_fit(self, key: str, down: np.ndarray, up: np.ndarray, shape: tuple[int, ...]) -> None:
        for theirs, ours in ((down[0].size, math.prod(shape[1:])), (len(up), shape[0]), (up[0].size, len(down))):
            if theirs != ours:
                raise InputError(
                    f"{self.path} was made for another model: at {key} it has width {theirs}, and the model {ours}."
                )

    def _peft_gain(self, file: Any, part: str, name: str, rank: int) -> float:
        """alpha / rank by PEFT's config: diffusers puts it in the file's metadata, and PEFT beside the file."""
        stored = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
        config = {key.removeprefix(f"{part}."): value for key, value in stored.items()}
        if not config and self.path.stem == "adapter_model":
            config = read_config(self.path.with_name("adapter_config.json"))
        layer, patterns = _plain(name.removesuffix(".weight")), config.get("alpha_pattern") or {}
        own = (alpha for pattern, alpha in patterns.items() if f"_{layer}".endswith(f"_{_plain(pattern)}"))
        return next(own, config.get("lora_alpha", rank)) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _plain(layer: str) -> str:
    """A layer's name with underscores only, which is all that kohya's naming keeps."""
    name = layer.replace(".", "_").removeprefix("text_model_").replace("_processor", "")
    return re.sub(r"to_out$", "to_out_0", name)


def _product(factor: float, up: np.ndarray, down: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    up, down = (matrix.reshape(len(matrix), -1).astype(np.float32) for matrix in (up, down))
    return (factor * up @ down).reshape(shape)
