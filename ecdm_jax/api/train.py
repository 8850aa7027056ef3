"""`train`, for either kind of run."""

import functools
from dataclasses import replace
from pathlib import Path

from ecdm_jax.config import Config, Drawn, ECBMConfig
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.ecbm.training import ECBMRecipe
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.drawing_data import with_drawn_images
from ecdm_jax.training.ecdm import ECDMRecipe
from ecdm_jax.training.loss_term import LossTerm, term_name
from ecdm_jax.training.recipe import Recipe
from ecdm_jax.training.train import require_trainable, train_run


def train(
    config: Config | ECBMConfig, out: str | Path, *, init_from: str | Path | None = None, loss: LossTerm | None = None
) -> Run:
    """Train a run, and then calibrate its reader.

    The same call continues an interrupted run, and leaves a finished one as it is. More `steps` train it further.

    Args:
        config: A `Config` for ECDM, or an `ECBMConfig`.
        out: The run folder, which is also the result's `folder`.
        init_from: An ECDM run on the same backbone. Training starts from what it has learned for each concept of the
            same name, so that a corrected label or a new column needs fewer steps.
        loss: A term to add to ECDM's loss: `loss(energies, examples, key)` returns a number, or one for each image.
            `energies` has the parameters that are being trained. The run's `variant` is then "custom".

    Example:
        ```python
        train(Config(data=Folder(path="photos")), "runs/mine")
        ```
    """
    if isinstance(config, Config) and (loss or config.method.loss_term):
        if not loss:
            raise InputError(
                f"This config was trained with the term {config.method.loss_term}. Give it to train as loss."
            )
        config = replace(config, method=replace(config.method, loss_term=term_name(loss)))
    elif loss:
        raise InputError("`loss` adds to ECDM's loss, and this config is ECBM's.")
    start = None if init_from is None else Run.open(init_from)
    if isinstance(config, Config) and isinstance(config.data, Drawn):
        require_trainable(config, Path(out))
        config = with_drawn_images(config, config.data, Path(out))
    return train_run(functools.partial(recipe_for, loss=loss), config, Path(out), start)


def recipe_for(config: Config | ECBMConfig, dataset: Dataset, loss: LossTerm | None = None) -> Recipe:
    return ECDMRecipe(config, dataset, loss) if isinstance(config, Config) else ECBMRecipe(config, dataset)
