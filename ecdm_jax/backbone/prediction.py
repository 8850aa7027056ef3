"""Whether a UNet predicts the noise (epsilon) or v, told by running it once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ecdm_jax.backbone.conditioning import Conditioning

SIDE = 32  # latent cells, at most
TIMES = np.array([0.25, 0.25, 0.25, 1.0])  # shares of the schedule
SPREADS = np.where(TIMES < 1, 0.55, 1.0)  # of the noise there
RETURNS, FOLLOWS, IGNORES = 0.9, 0.15, 0.5  # correlations of the output with the noise


def tested_prediction(
    unet: Callable[..., Any], conditioning: Conditioning, shape: tuple[int, int, int], length: int
) -> str | None:
    """It is shown noise on a flat image. None if it does not act as either kind does, as with random weights.

    At a low level, both kinds follow that noise. At the highest, v is the image alone, so only epsilon returns it.
    """
    noise = np.random.default_rng(0).standard_normal((len(TIMES), min(shape[0], SIDE), min(shape[1], SIDE), shape[2]))
    latents, timesteps = noise * SPREADS[:, None, None, None], TIMES * (length - 1)
    output = _output(unet, jnp.asarray(latents, jnp.float32), jnp.asarray(timesteps, int), conditioning)
    low, high = (np.corrcoef(np.ravel(output[rows]), noise[rows].ravel())[0, 1] for rows in (TIMES < 1, TIMES == 1))
    if high > RETURNS:
        return "epsilon"
    return "v_prediction" if low > FOLLOWS and high < IGNORES else None


@jax.jit
def _output(unet: Any, *inputs: Any) -> Any:
    return unet(*inputs)
