"""Every setting of a run, as frozen dataclasses. Each field is also a flag of `train.py`."""

from ecdm_jax.config.data import AWA2, CUB, CelebAHQ, Data, Drawn, Folder, Sketchbirds
from ecdm_jax.config.ecbm import Bottleneck, ECBMConfig
from ecdm_jax.config.ecdm import Calibration, Config, Inference, Method, Model, Sampling
from ecdm_jax.config.reading import ENCODERS
from ecdm_jax.config.repair import RepairConfig
from ecdm_jax.config.training import Optimiser

__all__ = [
    "AWA2",
    "CUB",
    "ENCODERS",
    "Bottleneck",
    "Calibration",
    "CelebAHQ",
    "Config",
    "Data",
    "Drawn",
    "ECBMConfig",
    "Folder",
    "Inference",
    "Method",
    "Model",
    "Optimiser",
    "RepairConfig",
    "Sampling",
    "Sketchbirds",
]
