"""`check`: what training would find in a config's data."""

from typing import TYPE_CHECKING

from ecdm_jax.config import Config, ECBMConfig
from ecdm_jax.config.data import WithWords
from ecdm_jax.data.datasets.diagnosis import DataReport, unreadable
from ecdm_jax.data.datasets.sources import load_dataset

if TYPE_CHECKING:
    from ecdm_jax.training.trial import Trial


def check(config: Config | ECBMConfig, *, device: bool = False) -> tuple[DataReport, "Trial | None"]:
    """Report on a config's images and labels. With `device`, also time a few training steps and measure their memory.

    It loads a network only to label images from words, or for those steps.
    """
    dataset = load_dataset(config.data)
    if isinstance(config.data, WithWords) and config.data.concept and not unreadable(dataset):
        from ecdm_jax.training.labelling import labelled_dataset

        dataset = labelled_dataset(config.data)
    report = DataReport.of(dataset)
    if not device or report.unreadable:
        return report, None
    from ecdm_jax.api.train import recipe_for
    from ecdm_jax.training.trial import try_training

    return report, try_training(recipe_for(config, dataset), dataset)
