"""A model's own images as a data set. Its labels are what each image was asked to show, which a reader then checks."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Drawn
from ecdm_jax.data.datasets.dataset import Dataset, DatasetEntry, build_dataset
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.data.pictures.images import safe_name
from ecdm_jax.errors import InputError


class Requests(NamedTuple):
    """A row for each image."""

    files: list[Path]
    prompts: np.ndarray
    wanted: Bool[np.ndarray, "images concepts"]


def requests_of(config: Drawn, vocabulary: Vocabulary) -> Requests:
    """The prompts take turns. Each concept is asked for in half of the images, and those of a group equally often."""
    rng, prompts = np.random.default_rng(config.seed), np.resize(config.prompts, config.count)
    wanted = np.zeros((config.count, len(vocabulary.concepts)), bool)
    for group in vocabulary.traits:
        choices = rng.permutation(config.count) % max(len(group), 2)
        wanted[:, group] = choices[:, None] == np.arange(len(group))
    files = [Path(str(config.path)) / f"{row:05d}-{safe_name(prompt)}.png" for row, prompt in enumerate(prompts)]
    return Requests(files, prompts, wanted)


def dataset(config: Drawn) -> Dataset:
    if config.path is None:
        raise InputError("These images are drawn when an ECDM run trains. To use them, give RUN/images as `data.path`.")
    if (table := Path(config.path) / "labels.csv").exists():
        raise InputError(
            f"{table} holds labels, and drawn images are labelled by a model. To train on those labels, use the config "
            f"folder, with `data.path` {config.path} and `data.prompt_template` {config.template!r}."
        )
    words, classes = parse_concepts(config.concept), config.classes
    aliases = tuple((prompt, name) for prompt, name in classes.items() if prompt != name)
    vocabulary = Vocabulary(words.concepts, tuple(classes.values()), words.groups, aliases)
    files, prompts, wanted = requests_of(config, vocabulary)
    entries = [DatasetEntry(file, file.name, classes.get(prompt)) for file, prompt in zip(files, prompts, strict=True)]
    labels = Labels(wanted.astype(np.float32), np.ones_like(wanted))
    return build_dataset(config, vocabulary, entries, labels, root=Path(config.path))
