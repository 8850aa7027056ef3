"""`Energies`: the paper's two energies, as a pytree to build on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.errors import InputError


class Energies(struct.PyTreeNode):
    """The concept energy and the mapping energy. Both are low for what goes together.

    It is a pytree, so pass it to a jitted function as an argument, and its weights are not compiled in. Its methods
    work under `jit`, `grad` and `vmap`, and `replace(params=...)` gives it other parameters.

    Attributes:
        params: What was trained, as a checkpoint holds it under "params".
    """

    params: Any
    model: ConceptModel = struct.field(repr=False)  # without its parameters
    diffusion: Diffusion = struct.field(repr=False)
    vocabulary: Vocabulary = struct.field(pytree_node=False)

    @classmethod
    def of(cls, model: ConceptModel, diffusion: Diffusion, vocabulary: Vocabulary) -> "Energies":
        return cls(model.params, model.replace(params=None), diffusion, vocabulary)

    def concept(self, latents: ArrayLike, concepts: ArrayLike, key: Array, samples: int = 8) -> Float[Array, " batch"]:
        """E_concept(x, c) (Eq. 6): the UNet's denoising error under D_c(c), as a mean over `samples` noise levels.

        All rows get the same levels and noise from `key`, so their energies compare.

        Args:
            latents: [batch, height, width, channels], from `ECDM.encode`.
            concepts: [batch, K], from 0 to 1, in the order of `concept_names`.
            key: A JAX random key.
            samples: Each takes one pass of the UNet, and they are spread evenly over the schedule.
        """
        images, vectors = jnp.asarray(latents), self._vectors(concepts)
        if images.ndim != 4 or len(images) != len(vectors):
            raise InputError(
                f"The latents have the shape {images.shape}. Give a batch of {len(vectors)}, from `encode`."
            )
        return _concept_energy(self.model.replace(params=self.params), self.diffusion, images, vectors, key, samples)

    def mapping(self, class_name: str | ArrayLike | None, concepts: ArrayLike) -> Float[Array, " batch"]:
        """E_map(y, c) (Eq. 8). Within a class, p(c | y) is proportional to exp(-E) over the valid vectors of 0 and 1.

        Args:
            class_name: A class's name or index, or an index for each row. None for a run without classes. A row
                whose index is -1, for unknown, has an energy of 0.
            concepts: [batch, K], from 0 to 1.
        """
        model, vectors = self.model.replace(params=self.params), self._vectors(concepts)
        if class_name is None and self.vocabulary.classes:
            raise InputError("The mapping energy is that of a class. Name one of the run's `class_names`.")
        label = self.vocabulary.class_index(class_name) if isinstance(class_name, str) else class_name
        labels = jnp.broadcast_to(jnp.asarray(0 if label is None else label), len(vectors))
        instructions = jnp.take(model.constants.instructions, labels, axis=0)  # NaN for an index that is too high
        return jnp.where(labels < 0, 0, jax.vmap(model.mapping_energy)(instructions, vectors[:, None])[:, 0])

    def _vectors(self, concepts: ArrayLike) -> Float[Array, "batch concepts"]:
        vectors, count = jnp.asarray(concepts, jnp.float32), len(self.vocabulary.concepts)
        if vectors.ndim != 2 or vectors.shape[1] != count:
            raise InputError(f"The concepts have the shape {vectors.shape}, and this run needs [batch, {count}].")
        return vectors


class Examples(NamedTuple):
    """Some of a training batch, as a loss term gets it.

    Attributes:
        latents: [batch, height, width, channels].
        concepts: [batch, K]. An unknown label is at its concept's mean.
        known: [batch, K]: which labels are known.
        classes: [batch]: indices into the classes. -1 is unknown, and a run without classes has 0.
    """

    latents: Float[Array, "batch height width channels"]
    concepts: Float[Array, "batch concepts"]
    known: Bool[Array, "batch concepts"]
    classes: Int[Array, " batch"]


@jax.jit(static_argnames="samples")
def _concept_energy(
    model: ConceptModel, diffusion: Diffusion, latents: Array, concepts: Array, key: Array, samples: int
) -> Array:
    @jax.checkpoint  # so that a gradient takes the memory of one pass
    def at(level: tuple[Array, Array]) -> Array:
        timesteps, noise = jnp.broadcast_to(level[0], len(latents)), jnp.broadcast_to(level[1], latents.shape)
        return concept_energy(model, diffusion, latents, concepts, timesteps, noise)

    time_key, noise_key = jax.random.split(key)
    shares = (jnp.arange(samples) + jax.random.uniform(time_key)) / samples
    timesteps = jnp.minimum(shares * diffusion.schedule.length, diffusion.schedule.length - 1).astype(jnp.int32)
    return jax.lax.map(at, (timesteps, jax.random.normal(noise_key, (samples, *latents.shape[1:])))).mean(0)
