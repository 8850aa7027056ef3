"""A fixed, seeded set of Sketchbirds."""

import functools

import numpy as np
from PIL import Image

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Sketchbirds
from ecdm_jax.data.datasets import sketchbirds
from ecdm_jax.data.datasets.dataset import Dataset, DatasetEntry, Procedural, build_dataset

VOCABULARY = Vocabulary(
    concepts=tuple(sketchbirds.CONCEPT_NAMES),
    classes=tuple(sketchbirds.SPECIES),
    groups=tuple(
        tuple(f"{value} {trait}" for value in values) for trait, values in sketchbirds.TRAITS.items() if len(values) > 2
    ),
)


def _draw(bird: sketchbirds.Bird, seed: tuple[int, int]) -> Image.Image:
    return sketchbirds.draw(bird, np.random.default_rng(seed))


def dataset(config: Sketchbirds) -> Dataset:
    rng, entries, vectors = np.random.default_rng(config.seed), [], []
    for index in range(config.count):
        species = VOCABULARY.classes[index % len(VOCABULARY.classes)]
        bird = sketchbirds.sample_bird(species, rng)
        key = f"sketchbird {config.seed} {index}: {' '.join(bird.values())}"
        entries.append(
            DatasetEntry(Procedural(key, functools.partial(_draw, bird, (config.seed, index + 1))), key, species)
        )
        vectors.append(sketchbirds.concept_vector(bird))
    values = np.stack(vectors)
    return build_dataset(config, VOCABULARY, entries, Labels(values, np.ones_like(values, bool)))
