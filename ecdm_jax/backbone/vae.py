"""The frozen autoencoder between pixels in [-1, 1] and scaled latents, both channels last."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from ecdm_jax.backbone import layers
from ecdm_jax.backbone.flax_network import FlaxNetwork, Options
from ecdm_jax.runtime.jit import per_image

OPTIONS = Options(
    passed={
        "block_out_channels": (128, 256, 512, 512),
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "latent_channels": 4,
        "layers_per_block": 2,
        "norm_num_groups": 32,
        "scaling_factor": 0.18215,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
    },
    fixed={
        "_class_name": ("AutoencoderKL", "FlaxAutoencoderKL"),
        "act_fn": ("silu", "swish"),
        "in_channels": (3,),
        "out_channels": (3,),
        "latents_mean": (None,),
        "latents_std": (None,),
        "mid_block_add_attention": (True,),
        "shift_factor": (None, 0),
        "use_post_quant_conv": (True,),
        "use_quant_conv": (True,),
    },
    inert=("sample_size", "force_upcast"),
)


def vae_network(folder: Path, dtype: Any) -> FlaxNetwork:
    """Never in float16: SDXL's autoencoder overflows there, and so do some fine-tuned ones that do not say so."""
    dtype = jnp.dtype("float32") if dtype == "float16" else dtype
    return FlaxNetwork.read("FlaxAutoencoderKL", folder / "vae" / "config.json", OPTIONS, dtype)


def _intercept(original: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
    from ecdm_jax.backbone import flax_classes

    if call.method_name == "__call__" and isinstance(call.module, nn.GroupNorm):
        return layers.group_norm(call.module, args[0], call.module.epsilon)
    if call.method_name == "__call__" and isinstance(call.module, flax_classes.FlaxAttentionBlock):
        return layers.image_attention(call.module, args[0])
    return original(*args, **kwargs)


class VAE(struct.PyTreeNode):
    """Calls the network's inner networks, because its own `decode` guesses the layout from the shape."""

    params: Any
    network: FlaxNetwork = struct.field(pytree_node=False)

    @per_image("pixels")
    def encode(self, pixels: Float[Array, "batch rows columns 3"]) -> Float[Array, "batch height width channels"]:
        """The posterior's mean. Stable Diffusion's posterior is nearly a point, so nothing is sampled."""
        moments = self._apply(lambda vae: vae.quant_conv(vae.encoder(pixels)))
        return moments[..., : self.network["latent_channels"]] * self.network["scaling_factor"]

    @per_image("latents")
    def decode(self, latents: Float[Array, "batch height width channels"]) -> Float[Array, "batch rows columns 3"]:
        return self._apply(lambda vae: vae.decoder(vae.post_quant_conv(latents / self.network["scaling_factor"])))

    def _apply(self, method: Callable[[Any], Array]) -> Array:
        return self.network.apply(self.params, _intercept, method=method).astype(jnp.float32)
