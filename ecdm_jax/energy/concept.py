"""The concept energy (Eq. 6) and its training loss (Eq. 7)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.concepts import Labels
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.schedule import Latents
from ecdm_jax.energy.model import ConceptModel

ALPHA_FLOOR = 0.05


def concept_energy(
    model: ConceptModel,
    diffusion: Diffusion,
    latents: Latents,
    concepts: Float[Array, "batch concepts"],
    timesteps: Int[Array, " batch"],
    noise: Latents,
) -> Float[Array, " batch"]:
    """E_concept(x, c) (Eq. 6) at one timestep and one noise for each image."""
    noisy = diffusion.schedule.add_noise(latents, noise, timesteps)
    conditioning = model.conditioning(concepts)
    return noise_errors(diffusion, noisy, conditioning, timesteps, noise, model.method.weighted_error).mean((1, 2))


def noise_errors(
    diffusion: Diffusion,
    noisy: Latents,
    conditioning: Conditioning,
    timesteps: Int[Array, " batch"],
    noise: Latents,
    weighted: bool,
) -> Float[Array, "batch height width"]:
    """In each latent cell, the mean squared distance from `noise` of the noise predicted under `conditioning`.

    Concepts are decided at high noise, where the error in epsilon is smallest, so by default the error is weighted
    by 1 / max(alpha, 0.05).
    """
    errors = (diffusion.noise(noisy, timesteps, conditioning) - noise) ** 2
    return (errors / jnp.maximum(diffusion.schedule.alpha(timesteps), ALPHA_FLOOR) if weighted else errors).mean(-1)


def concept_loss(
    model: ConceptModel, diffusion: Diffusion, latents: Latents, labels: Labels, keys: Key[Array, " batch"]
) -> Float[Array, ""]:
    """L_concept (Eq. 7). An unknown label is replaced by its concept's mean. Some rows get label noise."""
    space, means = model.space, model.constants.means

    def draw(key: Array, row: Labels) -> tuple[Array, Array, Array]:
        choice_key, label_key, time_key, noise_key = jax.random.split(key, 4)
        concepts = space.fix(means, row)
        if model.method.label_noise:
            blurred = jnp.where(row.known, space.label_noise(label_key, concepts, means), 0)
            settled = space.total(1.0 - row.known) == 0  # a group with an unknown cell is left as it is
            concepts = jnp.where(
                jax.random.bernoulli(choice_key, model.method.label_noise) & settled, blurred, concepts
            )
        timestep = jax.random.randint(time_key, (), 0, diffusion.schedule.length)
        return concepts, timestep, jax.random.normal(noise_key, latents.shape[1:])

    return concept_energy(model, diffusion, latents, *jax.vmap(draw)(keys, labels)).mean()
