"""Energy-Based Conceptual Diffusion Models in JAX.

The public interface is the names below, `ecdm_jax.config` and the command line. Most of them import JAX, so they are
loaded on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ecdm_jax.errors import InputError

if TYPE_CHECKING:
    from ecdm_jax.api.audit import Audit, save_junit
    from ecdm_jax.api.check import check
    from ecdm_jax.api.ecbm import ECBM
    from ecdm_jax.api.ecdm import ECDM
    from ecdm_jax.api.generate import generate
    from ecdm_jax.api.reader import Reader
    from ecdm_jax.api.train import train
    from ecdm_jax.encoders.inception_file import fetch_inception
    from ecdm_jax.runtime.progress import show_progress
    from ecdm_jax.weights.pickles import convert

__version__ = "0.1.0"
__all__ = [
    "ECBM",
    "ECDM",
    "Audit",
    "InputError",
    "Reader",
    "check",
    "convert",
    "fetch_inception",
    "generate",
    "save_junit",
    "show_progress",
    "train",
]

_HOMES = {
    "Audit": "ecdm_jax.api.audit",
    "ECBM": "ecdm_jax.api.ecbm",
    "ECDM": "ecdm_jax.api.ecdm",
    "Reader": "ecdm_jax.api.reader",
    "check": "ecdm_jax.api.check",
    "convert": "ecdm_jax.weights.pickles",
    "fetch_inception": "ecdm_jax.encoders.inception_file",
    "generate": "ecdm_jax.api.generate",
    "save_junit": "ecdm_jax.api.audit",
    "show_progress": "ecdm_jax.runtime.progress",
    "train": "ecdm_jax.api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
