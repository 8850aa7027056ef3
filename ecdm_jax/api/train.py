"""`train`, for either kind of run."""

from pathlib import Path

from ecdm_jax.config import Config, Drawn, ECBMConfig
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.ecbm.training import ECBMRecipe
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.drawing_data import with_drawn_images
from ecdm_jax.training.ecdm import ECDMRecipe
from ecdm_jax.training.recipe import Recipe
from ecdm_jax.training.train import require_trainable, train_run


def train(config: Config | ECBMConfig, out: str | Path, *, init_from: str | Path | None = None) -> Run:
    """Train a run, and then calibrate its reader.

    The same call continues an interrupted run, and leaves a finished one as it is. More `steps` train it further.

    Args:
        config: A `Config` for ECDM, or an `ECBMConfig`.
        out: The run folder, which is also the result's `folder`.
        init_from: An ECDM run on the same backbone. Training starts from what it has learned for each concept of the
            same name, so that a corrected label or a new column needs fewer steps.

    Example:
        ```python
        train(Config(data=Folder(path="photos")), "runs/mine")
        ```
    """
    start = None if init_from is None else Run.open(init_from)
    if isinstance(config, Config) and isinstance(config.data, Drawn):
        require_trainable(config, Path(out))
        config = with_drawn_images(config, config.data, Path(out))
    return train_run(recipe_for, config, Path(out), start)


def recipe_for(config: Config | ECBMConfig, dataset: Dataset) -> Recipe:
    return ECDMRecipe(config, dataset) if isinstance(config, Config) else ECBMRecipe(config, dataset)
