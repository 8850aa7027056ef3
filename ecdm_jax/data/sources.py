"""From a config to its data set's catalogue."""

from collections.abc import Callable
from typing import Any

from ecdm_jax.config import Data
from ecdm_jax.data import awa2, celeba_hq, cub, folder, synthetic
from ecdm_jax.data.dataset import Catalogue

READERS: dict[str, Callable[[Any], Catalogue]] = {
    "sketchbirds": synthetic.catalogue,
    "folder": folder.catalogue,
    "cub": cub.catalogue,
    "awa2": awa2.catalogue,
    "celeba_hq": celeba_hq.catalogue,
}


def load_catalogue(config: Data) -> Catalogue:
    return READERS[config.source](config)
