"""How a LoRA trains: on the cross-attention projections, to give the noise predictions that it is shown."""

import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.config import RepairConfig
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.runtime import hosts
from ecdm_jax.training.pieces import COPIES
from ecdm_jax.training.step import Problem
from ecdm_jax.weights.lora import LoraParams

CROSS_ATTENTION = re.compile(r"(.*\.attn2\.to_(q|k|v|out_0))\.kernel")
ALPHA_FLOOR = 0.02


class Examples(NamedTuple):
    """Noisy latents, each with the noise to predict there under a prompt."""

    latents: Float[Any, "rows height width channels"]
    timesteps: Int[Any, " rows"]
    prompts: Int[Any, " rows"]  # indices into the prompts' conditioning
    noise: Float[Any, "rows height width channels"]

    def rows(self, indices: Any) -> "Examples":
        return Examples(*(array[indices] for array in self))

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class LoraBatch(NamedTuple):
    examples: Examples
    teaches: Float[Any, " rows"]  # 1, or 0 where the row holds the original's prediction


def initial_lora(unet: UNet, rank: int, seed: int) -> LoraParams:
    """It changes nothing yet, as each up factor is zero."""
    rng, lora = np.random.default_rng(seed), {}
    for name, kernel in sorted(traverse_util.flatten_dict(unet.params, sep=".").items()):
        if layer := CROSS_ATTENTION.fullmatch(name):
            inputs, outputs = kernel.shape
            down = rng.normal(0, inputs**-0.5, (inputs, rank)).astype(np.float32)
            lora[layer[1]] = down, np.zeros((rank, outputs), np.float32)
    return lora


def training_bytes(unet: UNet, rank: int) -> int:
    """Beside the activations: the optimiser's state, and each adapted kernel merged and as a gradient."""
    flat = traverse_util.flatten_dict(unet.params, sep=".")
    kernels = [kernel for name, kernel in flat.items() if CROSS_ATTENTION.fullmatch(name)]
    return sum(COPIES * 4 * rank * sum(x.shape) + x.size * x.dtype.itemsize for x in kernels)


def scaled(params: LoraParams) -> LoraParams:
    """Adam moves every entry alike, so a wide layer would move most. This lets one learning rate suit every size."""
    return {
        layer: (down * min(64 / len(down), 1) ** 0.5, up * min(64 / len(down), 1) ** 0.5)
        for layer, (down, up) in params.items()
    }


def lora_loss(
    params: LoraParams, frozen: tuple[Diffusion, Conditioning, Array], batch: LoraBatch, key: Array
) -> tuple[Array, dict[str, Array]]:
    """The squared error, with more weight at high noise, where an image's content is decided."""
    (diffusion, prompts, hold_weight), (examples, teaches) = frozen, batch
    adapted = diffusion.replace(unet=diffusion.unet.replace(lora=scaled(params)))
    noise = adapted.noise(examples.latents, examples.timesteps, prompts.rows(examples.prompts))
    weights = 1 / jnp.maximum(diffusion.schedule.alpha(examples.timesteps), ALPHA_FLOOR)
    errors = (weights * (noise - examples.noise) ** 2).mean((1, 2, 3))
    teaching, holding = 2 * (teaches * errors).mean(), 2 * ((1 - teaches) * errors).mean()
    return teaching + hold_weight * holding, {"teaching_loss": teaching, "holding_loss": holding}


def lora_problem(
    diffusion: Diffusion, prompts: Conditioning, taught: Examples, preserved: Examples, config: RepairConfig, seed: int
) -> Problem:
    """The rows of a batch take turns to teach and to hold. No example comes again before all of its kind have."""
    places = hosts.own_part(np.arange(config.batch_size))
    every, teaches = Examples.joined([taught, preserved]), places % 2 == 0
    rng, counts = np.random.default_rng(seed), (len(taught.prompts), len(preserved.prompts))
    order = np.empty((config.steps, config.batch_size), np.int32)
    order[:, 0::2] = _in_epochs(rng, counts[0], order[:, 0::2].shape)
    order[:, 1::2] = _in_epochs(rng, counts[1], order[:, 1::2].shape) + counts[0]

    def batch_at(step: int) -> LoraBatch:
        return LoraBatch(every.rows(order[step % config.steps, places]), teaches.astype(np.float32))

    frozen = diffusion, jax.device_put(prompts), jnp.float32(config.hold_weight)
    return Problem(lora_loss, initial_lora(diffusion.unet, config.rank, seed), frozen, batch_at, {})


def _in_epochs(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    epochs = [rng.permutation(count) for _ in range(math.ceil(math.prod(shape) / count))]
    return np.resize(np.concatenate(epochs), shape)
