"""The paper's p(c | x): pivotal inversion under the inspected model, then energy matching (Sec. 3.4, App. D.1)."""

import jax
import jax.numpy as jnp
from einops import rearrange
from jaxtyping import Array, Float

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.diffusion import null_text
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.sampling import Timesteps, invert
from ecdm_jax.diffusion.schedule import Latents
from ecdm_jax.energy.concept import noise_errors
from ecdm_jax.energy.inference import minimise
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.runtime.jit import per_image

Steps = Float[Array, "steps batch height width channels"]

ITERATIONS, TIMESTEPS_AT_ONCE, RATE = 16, 4, 0.4
NULL_TEXT_GUIDANCE = 7.5


@per_image("latents", "prompt", static=("null_text_steps",))
def read_by_matching(
    model: ConceptModel,
    diffusion: Diffusion,
    inspected: Diffusion,
    latents: Latents,
    prompt: Conditioning,
    empty: Conditioning,
    timesteps: Timesteps,
    null_text_steps: int,
) -> Float[Array, "batch concepts"]:
    pivots, targets = pivotal_targets(inspected, latents, prompt, empty, timesteps, null_text_steps)
    return match_energies(model, diffusion, pivots, targets, timesteps)


def pivotal_targets(
    inspected: Diffusion,
    latents: Latents,
    prompt: Conditioning,
    empty: Conditioning,
    timesteps: Timesteps,
    null_text_steps: int,
) -> tuple[Steps, Steps]:
    """The inspected model's trajectory to each image, and the noise that it predicts along it (Eq. 14 and 39)."""
    denoise = inspected.conditioned(prompt)
    pivots = invert(denoise, inspected.schedule, latents, timesteps)
    if null_text_steps:
        pivots = null_text.replay(inspected, pivots, timesteps, prompt, empty, NULL_TEXT_GUIDANCE, null_text_steps)
    return pivots[:-1], jax.lax.map(lambda point: denoise(*point), (pivots[:-1], timesteps[:-1]))


def match_energies(
    model: ConceptModel, diffusion: Diffusion, pivots: Steps, targets: Steps, timesteps: Timesteps
) -> Float[Array, "batch concepts"]:
    """Eq. 15 and 17: the c under which our noise prediction is nearest the inspected model's.

    The null-text term of Eq. 41 is the same on both sides and cancels, so timesteps are independent and are batched.
    """
    points, batch = pivots.shape[:2]

    def mismatch(concepts: Array, iteration: Array) -> Array:
        chosen = (jnp.arange(TIMESTEPS_AT_ONCE) * points // TIMESTEPS_AT_ONCE + iteration) % points
        noisy, wanted = (rearrange(array[chosen], "t b h w c -> (t b) h w c") for array in (pivots, targets))
        given = Conditioning.joined(*[model.conditioning(concepts)] * TIMESTEPS_AT_ONCE)
        levels = timesteps[chosen].repeat(batch)
        return noise_errors(diffusion, noisy, given, levels, wanted, model.method.weighted_error).mean((1, 2)).sum()

    return minimise(model.space, mismatch, jnp.tile(model.constants.means, (batch, 1)), ITERATIONS, RATE)
