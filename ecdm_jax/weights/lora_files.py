"""Reads LoRA, DoRA and LyCORIS files, in the namings of diffusers, PEFT, kohya, LyCORIS and ComfyUI."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import digest, file_digest
from ecdm_jax.weights import lora_algebra, peft
from ecdm_jax.weights.embeddings import BUNDLED
from ecdm_jax.weights.files import read_config
from ecdm_jax.weights.loading import Update
from ecdm_jax.weights.single_file import diffusers_unet_name
from ecdm_jax.weights.tensors import Tensors, open_safetensors

PREFIXES = {
    "unet": r"unet\.|lora_unet_|(?:model\.)?diffusion_model\.|lycoris_",
    "text_encoder": r"text_encoder\.|lora_te1?_|text_encoders\.clip_[lh]\.transformer\.",
    "text_encoder_2": r"text_encoder_2\.|lora_te2_|text_encoders\.clip_g\.transformer\.",
}
KEY = re.compile(
    rf"(?:base_model\.model\.)?(?:{'|'.join(f'(?P<{part}>{prefix})' for part, prefix in PREFIXES.items())})?"
    r"(?P<layer>.+?)[._](?:lora(?:_linear_layer)?[._](?P<half>A|B|down|up|mid)(?:\.\w+)?\.weight"
    r"|(?P<role>alpha|dora_scale|lora_magnitude_vector|(?:hada|lokr)_[wt][12](?:_[ab])?|diff(?:_b)?|[wb]_norm)"
    r"(?:\.default)?(?:\.weight)?)"
)
ROLES = {"A": "down", "B": "up", "lora_magnitude_vector": "dora_rows", "w_norm": "diff"}
BIAS_ROLES = ("diff_b", "b_norm")
ORIGINAL_NAMING = re.compile(r"(?:(?:in|out)put_blocks|middle_block|time_embed|label_emb|out)_\d")
FOLDER_FILES = ("pytorch_lora_weights", "adapter_model")

Layers = dict[tuple[str, str], dict[str, str]]  # from a network and one of its tensors, to the file's key for each role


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

    @property
    def config_digest(self) -> str | None:
        """Of PEFT's config, which sets the strength from outside the file."""
        return digest([self.identity, sorted(self._peft_config.items())])[:16] if self._peft_config else None

    @property
    def clip_skip(self) -> int | None:
        """What it was trained with, where kohya's header says."""
        stated = (open_safetensors(self.path).metadata() or {}).get("ss_clip_skip", "")
        return int(stated) or None if stated.isdecimal() else None

    @property
    def context_width(self) -> int | None:
        """The width of the text that its cross-attention reads, which tells the families apart."""
        file = open_safetensors(self.path)
        pattern = re.compile(r"attn2[._](processor\.)?to_[kv].*(lora[._](A|down)|hada_w1_b)")
        return next((file.get_slice(key).get_shape()[1] for key in filter(pattern.search, file.keys())), None)

    def updates(self, parts: Mapping[str, Tensors]) -> Iterator[tuple[str, str, Update]]:
        """For each adapted tensor: its network, its name, and the function that gives its change."""
        file = open_safetensors(self.path)
        checked = set()
        for (part, name), keys in self._layers(file, parts).items():
            factors = {role: file.get_tensor(key) for role, key in keys.items()}
            shape = parts[part][name].shape
            if (shapes := (shape, *((role, factor.shape) for role, factor in factors.items()))) not in checked:
                self._require_fit(min(keys.values()), factors, shape)
                checked.add(shapes)
            gain = self._gain(file, part, min(keys.values()), factors)
            yield part, name, functools.partial(_change, factors, gain, self.scale)

    def _layers(self, file: Any, parts: Mapping[str, Tensors]) -> Layers:
        tensors = {(part, _plain(name)): name for part in parts for name in parts[part]}
        per_level = sum(bool(re.fullmatch(r"up_blocks_0\.resnets_\d+\.conv1\.weight", x)) for x in parts["unet"])
        layers: Layers = {}
        for key in file.keys():  # noqa: SIM118 - not a dict
            if key.startswith(BUNDLED):
                continue
            if not (match := KEY.fullmatch(key)):
                raise InputError(
                    f"{self.path} holds {key}, which is no part of a LoRA, DoRA, LoHa or LoKr, and would go unused."
                )
            role, layer = match["half"] or match["role"], _plain(match["layer"])
            part = next(filter(match.group, PREFIXES), "text_encoder" if layer.startswith("encoder_") else "unet")
            if (part, layer) == ("text_encoder", "text_projection"):  # ComfyUI keeps it, and no model here reads it
                continue
            name = f"{layer}.{'bias' if role in BIAS_ROLES else 'weight'}"
            if part == "unet" and ORIGINAL_NAMING.match(name):  # as in kohya's LoRAs for SDXL
                name = diffusers_unet_name(re.sub(r"(?<=_\d)_|(?<=_\d\d)_|_(?=\d)", ".", name), per_level)
            if (part, name := _plain(name)) not in tensors:
                raise InputError(f"{self.path} holds {key}, but the model has no such layer, so it would go unused.")
            role = "diff" if role in BIAS_ROLES else ROLES.get(role, role)
            layers.setdefault((part, tensors[part, name]), {})[role] = key
        if not layers:
            raise InputError(f"{self.path} holds no LoRA weights.")
        return layers

    def _require_fit(self, key: str, factors: lora_algebra.Factors, shape: tuple[int, ...]) -> None:
        try:
            rows, columns = lora_algebra.product(_float32(factors)).shape
            for theirs, ours in ((columns, math.prod(shape[1:])), (rows, shape[0])):
                if theirs != ours:
                    raise InputError(
                        f"{self.path} was made for another model: at {key} it has width {theirs}, and the model {ours}."
                    )
            _change(factors, 1, 1, np.ones(shape, np.float32))
        except KeyError:
            raise InputError(f"{self.path} holds {key} without the other half of its pair.") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{self.path} is damaged: {key} does not fit the layer's other factors.") from error

    def _gain(self, file: Any, part: str, key: str, factors: lora_algebra.Factors) -> float:
        """alpha / rank. kohya stores alpha as a tensor, diffusers in the header, and PEFT beside the file."""
        rank = lora_algebra.rank_of(factors)
        if "alpha" in factors:
            return float(factors["alpha"].item()) / rank if rank else 1.0
        stored = json.loads((file.metadata() or {}).get("lora_adapter_metadata", "{}"))
        config = {
            name.removeprefix(f"{part}."): x for name, x in stored.items() if name.partition(".")[0] in (part, name)
        }
        if not (config := config or self._peft_config):
            return 1.0
        peft.require_implemented(config, self.path)
        return peft.gain(config, cast(re.Match[str], KEY.fullmatch(key))["layer"], rank, self.path)

    @functools.cached_property
    def _peft_config(self) -> dict[str, Any]:
        """A file that PEFT wrote is known by its keys, whatever it has been renamed to."""
        beside = self.path.with_name("adapter_config.json")
        by_peft = any(key.startswith("base_model.") for key in open_safetensors(self.path).keys())  # noqa: SIM118
        if not (by_peft or self.path.stem == "adapter_model"):
            return {}
        if not (beside.is_file() and (config := read_config(beside))):
            raise InputError(f"{self.path} is PEFT's, and its alpha is unknown. Put its adapter_config.json beside it.")
        return config


def has_same_loras(stored: Mapping[str, Any], record: Mapping[str, Any]) -> bool:
    """For two records of a backbone. A run of format 1 or 2 does not record PEFT's configs."""
    return all(stored[name] == record.get(name) for name in ("loras", "lora_configs") if name in stored)


def _plain(layer: str) -> str:
    """A layer's name with underscores only, which is all that kohya's naming keeps."""
    name = layer.replace(".", "_").removeprefix("text_model_").replace("_processor", "")
    return re.sub(r"to_out$", "to_out_0", name)


def _float32(factors: lora_algebra.Factors) -> lora_algebra.Factors:
    return {role: factor.astype(np.float32) for role, factor in factors.items()}


def _change(factors: lora_algebra.Factors, gain: float, strength: float, weight: np.ndarray) -> np.ndarray:
    return lora_algebra.change(_float32(factors), gain, strength, weight)
