"""From a config to its data set's dataset."""

from collections.abc import Callable
from typing import Any

from ecdm_jax.config import Data
from ecdm_jax.data.datasets import awa2, celeba_hq, cub, drawn, folder, synthetic
from ecdm_jax.data.datasets.dataset import Dataset

READERS: dict[str, Callable[[Any], Dataset]] = {
    "sketchbirds": synthetic.dataset,
    "folder": folder.dataset,
    "drawn": drawn.dataset,
    "cub": cub.dataset,
    "awa2": awa2.dataset,
    "celeba_hq": celeba_hq.dataset,
}


def load_dataset(config: Data) -> Dataset:
    return READERS[config.source](config)
