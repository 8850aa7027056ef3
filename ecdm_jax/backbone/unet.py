"""The frozen UNet: diffusers' Flax module, with the layers of `layers.py` swapped in while it is traced."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange
from flax import struct
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone import layers
from ecdm_jax.backbone.files import module_options, read_config
from ecdm_jax.errors import InputError

Latents = Float[Array, "batch height width channels"]
Context = Float[Array, "batch tokens context"]

BLOCKS = {"CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"}
SUPPORTED: dict[str, tuple[Any, ...]] = {
    "_class_name": ("UNet2DConditionModel", "FlaxUNet2DConditionModel"),
    "act_fn": ("silu", "swish"),
    "attention_type": ("default",),
    "downsample_padding": (1,),
    "mid_block_scale_factor": (1,),
    "mid_block_type": ("UNetMidBlock2DCrossAttn",),
    "norm_eps": (1e-5,),
    "norm_num_groups": (32,),
    "resnet_out_scale_factor": (1,),
    "resnet_time_scale_shift": ("default",),
    "time_embedding_type": ("positional",),
} | dict.fromkeys(
    (
        "addition_embed_type",
        "center_input_sample",
        "class_embed_type",
        "cross_attention_norm",
        "dual_cross_attention",
        "encoder_hid_dim",
        "mid_block_only_cross_attention",
        "num_attention_heads",
        "num_class_embeds",
        "only_cross_attention",
        "resnet_skip_time_act",
        "time_cond_proj_dim",
        "time_embedding_act_fn",
        "timestep_post_act",
    ),
    (None, False),
)
OPTIONS = (
    "attention_head_dim",
    "block_out_channels",
    "cross_attention_dim",
    "down_block_types",
    "flip_sin_to_cos",
    "freq_shift",
    "in_channels",
    "layers_per_block",
    "out_channels",
    "sample_size",
    "transformer_layers_per_block",
    "up_block_types",
    "use_linear_projection",
)


def unet_module(folder: Path, dtype: Any) -> Any:
    from ecdm_jax.backbone import ports

    path = folder / "unet" / "config.json"
    module = ports.FlaxUNet2DConditionModel(**module_options(read_config(path, SUPPORTED), *OPTIONS), dtype=dtype)
    if unknown := {*module.down_block_types, *module.up_block_types} - BLOCKS:
        raise InputError(f"{path} uses the block {min(unknown)}, which is not implemented.")
    if module.in_channels != module.out_channels:
        raise InputError(f"{path} takes {module.in_channels} channels: inpainting and depth models do not load.")
    return module


class UNet(struct.PyTreeNode):
    """A pytree, so that the weights reach jitted functions as arguments. Takes and returns float32, channels last."""

    params: Any
    module: Any = struct.field(pytree_node=False)

    def __call__(self, latents: Latents, timesteps: Int[Array, " batch"], context: Context) -> Latents:
        """The network's raw output: noise or v, as the scheduler's config says."""
        return self._run(latents, timesteps, context)[0]

    def activations(self, latents: Latents, timesteps: Int[Array, " batch"], context: Context) -> list[Array]:
        """The outputs of the middle block and of each up block, channels last."""
        return self._run(latents, timesteps, context)[1]

    def _run(self, latents: Array, timesteps: Array, context: Array) -> tuple[Array, list[Array]]:
        from ecdm_jax.backbone import ports

        activations: list[Array] = []

        def intercept(original: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
            layer = call.module
            if call.method_name != "__call__":
                return original(*args, **kwargs)
            if isinstance(layer, ports.FlaxAttention):
                return layers.attention(layer, args[0], args[1] if len(args) > 1 else None)
            if isinstance(layer, ports.FlaxGEGLU):
                return layers.gated_gelu(layer, args[0])
            if isinstance(layer, nn.GroupNorm):  # the one named "norm" opens a transformer, where PyTorch uses 1e-6
                return layers.group_norm(layer, args[0], 1e-6 if layer.name == "norm" else layer.epsilon)
            if isinstance(layer, ports.FlaxUpsample2D):
                halvings = len(self.module.up_block_types) - 2 - int(layer.path[0].removeprefix("up_blocks_"))
                return layers.upsample(layer, args[0], *(math.ceil(n / 2**halvings) for n in latents.shape[1:3]))
            output = original(*args, **kwargs)
            if len(layer.path) == 1 and layer.name.startswith(("mid_block", "up_blocks")):
                activations.append(output.astype(jnp.float32))
            return output

        with nn.intercept_methods(intercept):
            output = self.module.apply(
                {"params": self.params}, rearrange(latents, "b h w c -> b c h w"), timesteps, context
            )
        return rearrange(output.sample, "b c h w -> b h w c").astype(jnp.float32), activations


def parameter_shapes(module: Any) -> Any:
    """The shapes that a Flax port's weights must have. No size depends on `sample_size`, so trace a small one."""
    return jax.eval_shape(module.clone(sample_size=2 ** len(module.block_out_channels)).init_weights, jax.random.key(0))
