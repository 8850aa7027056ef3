"""A strict loader of tensors into Flax parameters, and a model's fingerprint."""

import dataclasses
import hashlib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from ecdm_jax.errors import InputError
from ecdm_jax.runtime import hosts
from ecdm_jax.weights.tensors import Tensors, parameter_name

FINGERPRINT_VALUES = 16_384  # read from the start of each tensor, so that a fingerprint takes well under a second

Update = Callable[[np.ndarray], np.ndarray]  # from a tensor to what is added to it
Updates = Mapping[str, Sequence[Update]]


def load_params(tensors: Tensors, template: Any, dtype: Any, where: object, updates: Updates | None = None) -> Any:
    """Fill a Flax module's parameter shapes. A missing, spare or misshapen tensor is an error."""
    params, spare = {}, dict(tensors)
    for key, expected in traverse_util.flatten_dict(template).items():
        if (name := parameter_name(key)) not in spare:
            spelling = re.sub(r"(?<!linear)_(\d+)\.", r".\1.", name)
            raise InputError(f"{where} lacks the tensor {spelling}.")
        tensor = spare.pop(name)
        values = stored = tensor.read()
        for update in (updates or {}).get(name, ()):
            values = values.astype(np.float32)
            values = values + update(values)
        if key[-1] == "kernel":
            values = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
        if values.shape != expected.shape or not jnp.issubdtype(stored.dtype, jnp.floating):
            raise InputError(
                f"{tensor.path}: the tensor {tensor.name} is {stored.dtype}{list(tensor.shape)}, "
                "which does not fit the model's config."
            )
        params[key] = hosts.replicated(np.ascontiguousarray(values, dtype))
    if spare:
        tensor = spare[min(spare)]
        raise InputError(f"{tensor.path} holds the tensor {tensor.name}, which the model's config has no place for.")
    return traverse_util.unflatten_dict(params)


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Identifies weights in any format and precision: rounding keeps every sign, while any fine-tuning flips some."""

    signs: str
    log_scale: float

    @classmethod
    def of(cls, parts: Iterable[Tensors]) -> "Fingerprint":
        signs, log_scale = hashlib.sha256(), 0.0
        for tensors in parts:
            for _, tensor in sorted(tensors.items()):
                head = tensor.read(math.ceil(FINGERPRINT_VALUES / math.prod(tensor.shape[1:]))).astype(np.float32)
                signs.update(np.packbits(np.signbit(head)).tobytes())
                log_scale += math.log(np.nan_to_num(np.abs(head).mean()) + 1e-3)  # unused layers may hold NaN
        return cls(signs.hexdigest()[:32], round(log_scale, 4))

    def matches(self, other: "Fingerprint") -> bool:
        return self.signs == other.signs and abs(self.log_scale - other.log_scale) < 0.05
