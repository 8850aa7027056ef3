"""A strict reader of PyTorch safetensors into Flax parameters, and a model's fingerprint."""

import contextlib
import dataclasses
import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from safetensors import SafetensorError, safe_open

from ecdm_jax.errors import InputError, first_line

# diffusers' Flax VAE, like older checkpoints, uses the names on the right.
VAE_ATTENTION = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out_0": "proj_attn"}
FINGERPRINT_VALUES = 16_384  # read from the start of each tensor, so that a fingerprint takes well under a second


def flax_name(tensor: str) -> str:
    """One spelling for a PyTorch tensor's name, whichever library version saved it."""
    name = re.sub(r"\.(\d+)(?=\.)", r"_\1", tensor.removeprefix("text_model."))
    return re.sub(r"(?<=attentions_0\.)(to_[qkv]|to_out_0)", lambda match: VAE_ATTENTION[match[1]], name)


@contextlib.contextmanager
def _open_tensors(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    """The open file, and the name under which it stores each of its weights."""
    try:
        with safe_open(path, framework="numpy") as file:
            stored = file.keys()
            yield file, {flax_name(name): name for name in stored if not name.endswith("position_ids")}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or incomplete ({first_line(error)}). Download it again.") from error


def load_params(path: Path, template: Any, dtype: Any) -> Any:
    """Fill a Flax module's parameter shapes from a file. A missing, spare or misshapen tensor is an error."""
    params = {}
    with _open_tensors(path) as (file, stored):
        for key, expected in traverse_util.flatten_dict(template).items():
            name = ".".join([*key[:-1], "bias" if key[-1] == "bias" else "weight"])
            if name not in stored:
                spelling = re.sub(r"(?<!linear)_(\d+)\.", r".\1.", name)
                raise InputError(f"{path} lacks the tensor {spelling}.")
            name = stored.pop(name)
            tensor = original = file.get_tensor(name)
            if key[-1] == "kernel":
                tensor = tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
            if tensor.shape != expected.shape or not jnp.issubdtype(tensor.dtype, jnp.floating):
                raise InputError(
                    f"{path}: the tensor {name} is {original.dtype}{list(original.shape)}, "
                    "which does not fit the config.json beside it."
                )
            params[key] = jnp.asarray(tensor.astype(dtype))
    if stored:
        raise InputError(f"{path} holds the tensor {min(stored.values())}, which its config.json has no place for.")
    return traverse_util.unflatten_dict(params)


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Identifies weights in any precision: rounding keeps every sign, while any fine-tuning flips some."""

    signs: str
    log_scale: float

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Fingerprint":
        signs, log_scale = hashlib.sha256(), 0.0
        for path in paths:
            with _open_tensors(path) as (file, stored):
                for name in sorted(stored):
                    tensor = file.get_slice(stored[name])
                    rows, *rest = tensor.get_shape()
                    head = tensor[: min(rows, math.ceil(FINGERPRINT_VALUES / math.prod(rest)))].astype(np.float64)
                    signs.update(np.packbits(np.signbit(head)).tobytes())
                    log_scale += math.log(np.abs(head).mean() + 1e-3)
        return cls(signs.hexdigest()[:32], round(log_scale, 4))

    def matches(self, other: "Fingerprint") -> bool:
        return self.signs == other.signs and abs(self.log_scale - other.log_scale) < 0.05
