"""Labelled images that a run draws itself, so that it need not keep any of its training images."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from ecdm_jax.concepts import Labels
from ecdm_jax.config import Sampling
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.readers.calibration import LabelledLatents
from ecdm_jax.runtime.storage import cached, digest
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.prior import ConceptPrior, Instruction

SEED = 2**31 - 1
SAMPLING = Sampling(steps=10, guidance=1.0)  # guidance would make concepts clearer than they are in real images


def drawn_examples(prior: ConceptPrior, generator: ConceptGenerator, key: str, count: int) -> LabelledLatents:
    """They are cached under `key`, which changes with the run."""
    indices = np.arange(count)
    vectors, classes = prior.infer(Instruction(), prior.vocabulary.settings()).draw(
        example_keys(SEED, jnp.asarray(indices))
    )

    def write(path: Path) -> None:
        sampler = dataclasses.replace(generator.sampler(SAMPLING, SEED), across_hosts=False)  # the others wait for it
        with path.open("wb") as file:
            np.save(file, generator.latents_with(sampler, vectors, indices).astype(np.float16))

    latents = np.load(cached("examples", digest([key, repr(SAMPLING), count]), write))
    return LabelledLatents(latents, classes.clip(0), Labels(vectors, np.ones(vectors.shape, bool)))
