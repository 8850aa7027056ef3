"""The frozen autoencoder between pixels in [-1, 1] and scaled latents, both channels last."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from ecdm_jax.backbone import layers
from ecdm_jax.backbone.files import module_options, read_config

SUPPORTED: dict[str, tuple[Any, ...]] = {
    "_class_name": ("AutoencoderKL", "FlaxAutoencoderKL"),
    "act_fn": ("silu", "swish"),
    "in_channels": (3,),
    "out_channels": (3,),
    "latents_mean": (None,),
    "latents_std": (None,),
    "shift_factor": (None, 0),
}
OPTIONS = (
    "block_out_channels",
    "down_block_types",
    "latent_channels",
    "layers_per_block",
    "norm_num_groups",
    "scaling_factor",
    "up_block_types",
)


def vae_module(folder: Path, dtype: Any) -> Any:
    from ecdm_jax.backbone import ports

    config = read_config(folder / "vae" / "config.json", SUPPORTED)
    return ports.FlaxAutoencoderKL(**module_options(config, *OPTIONS), dtype=dtype)


def _intercept(original: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
    if call.method_name == "__call__" and isinstance(call.module, nn.GroupNorm):
        return layers.group_norm(call.module, args[0], call.module.epsilon)
    return original(*args, **kwargs)


class VAE(struct.PyTreeNode):
    """Calls the port's inner networks, because its own `decode` guesses the layout from the shape."""

    params: Any
    module: Any = struct.field(pytree_node=False)

    @jax.jit
    def encode(self, pixels: Float[Array, "batch rows columns 3"]) -> Float[Array, "batch height width channels"]:
        """The posterior's mean. Stable Diffusion's posterior is nearly a point, so nothing is sampled."""
        moments = self._apply(lambda vae: vae.quant_conv(vae.encoder(pixels)))
        return moments[..., : self.module.latent_channels] * self.module.scaling_factor

    @jax.jit
    def decode(self, latents: Float[Array, "batch height width channels"]) -> Float[Array, "batch rows columns 3"]:
        return self._apply(lambda vae: vae.decoder(vae.post_quant_conv(latents / self.module.scaling_factor)))

    def _apply(self, method: Callable[[Any], Array]) -> Array:
        with nn.intercept_methods(_intercept):
            return self.module.apply({"params": self.params}, method=method).astype(jnp.float32)
