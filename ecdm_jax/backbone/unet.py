"""The frozen UNet: diffusers' Flax module, with some layers swapped while it is traced."""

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
from ecdm_jax.backbone.convolution import convolution
from ecdm_jax.backbone.flax_network import FlaxNetwork, Options
from ecdm_jax.errors import InputError
from ecdm_jax.weights.lora import LoraParams, with_lora

Latents = Float[Array, "batch height width channels"]

BLOCKS = {"CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"}
SWITCHED_OFF = (
    "addition_embed_type center_input_sample class_embed_type class_embeddings_concat cross_attention_norm "
    "dual_cross_attention encoder_hid_dim encoder_hid_dim_type mid_block_only_cross_attention num_attention_heads "
    "num_class_embeds only_cross_attention resnet_skip_time_act reverse_transformer_layers_per_block "
    "time_cond_proj_dim time_embedding_act_fn time_embedding_dim timestep_post_act"
)
OPTIONS = Options(
    passed={
        "attention_head_dim": 8,
        "block_out_channels": (320, 640, 1280, 1280),
        "cross_attention_dim": 768,
        "down_block_types": (*["CrossAttnDownBlock2D"] * 3, "DownBlock2D"),
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "in_channels": 4,
        "layers_per_block": 2,
        "out_channels": 4,
        "sample_size": 64,
        "transformer_layers_per_block": 1,
        "up_block_types": ("UpBlock2D", *["CrossAttnUpBlock2D"] * 3),
        "use_linear_projection": False,
    },
    fixed={
        "_class_name": ("UNet2DConditionModel", "FlaxUNet2DConditionModel"),
        "act_fn": ("silu", "swish"),
        "attention_type": ("default",),
        "conv_in_kernel": (3,),
        "conv_out_kernel": (3,),
        "downsample_padding": (1,),
        "mid_block_scale_factor": (1,),
        "mid_block_type": ("UNetMidBlock2DCrossAttn",),
        "norm_eps": (1e-5,),
        "norm_num_groups": (32,),
        "resnet_out_scale_factor": (1,),
        "resnet_time_scale_shift": ("default",),
        "time_embedding_type": ("positional",),
        **dict.fromkeys(SWITCHED_OFF.split(), (None, False)),
    },
    inert=(
        "addition_embed_type_num_heads",
        "addition_time_embed_dim",
        "dropout",
        "projection_class_embeddings_input_dim",
        "split_head_dim",
        "upcast_attention",  # both attention kernels keep their logits in float32
        "use_memory_efficient_attention",
    ),
)


def unet_network(folder: Path, dtype: Any) -> FlaxNetwork:
    path = folder / "unet" / "config.json"
    network = FlaxNetwork.read("FlaxUNet2DConditionModel", path, OPTIONS, dtype)
    if unknown := {*network["down_block_types"], *network["up_block_types"]} - BLOCKS:
        raise InputError(f"{path} uses the block {min(unknown)}, which is not implemented.")
    if network["in_channels"] != network["out_channels"]:
        raise InputError(f"{path} takes {network['in_channels']} channels: inpainting and depth models do not load.")
    return network


class Conditioning(struct.PyTreeNode):
    """All that the UNet is told about what to draw. Each array has a row for each image, or one row for all."""

    context: Float[Any, "#batch tokens context"]  # what cross-attention reads: a prompt's embedding, or D_c(c)

    def rows(self, indices: Any) -> "Conditioning":
        return jax.tree.map(lambda array: array[indices], self)

    def repeated(self, batch: int) -> "Conditioning":
        return jax.tree.map(lambda array: jnp.broadcast_to(array, (batch, *array.shape[1:])), self)


class UNet(struct.PyTreeNode):
    """A pytree, so that the weights reach jitted functions as arguments. Takes and returns float32, channels last."""

    params: Any
    network: FlaxNetwork = struct.field(pytree_node=False)
    gradient_checkpointing: bool = struct.field(pytree_node=False, default=False)
    lora: LoraParams | None = None

    def __call__(self, latents: Latents, timesteps: Int[Array, " batch"], conditioning: Conditioning) -> Latents:
        """The network's raw output: noise or v, as the scheduler's config says."""
        return self._run(latents, timesteps, conditioning)[0]

    def activations(self, latents: Latents, timesteps: Int[Array, " batch"], conditioning: Conditioning) -> list[Array]:
        """The outputs of the middle block and of each up block, channels last."""
        return self._run(latents, timesteps, conditioning)[1]

    def _run(self, latents: Array, timesteps: Array, conditioning: Conditioning) -> tuple[Array, list[Array]]:
        from ecdm_jax.backbone import flax_classes as classes

        activations: list[Array] = []
        checkpointed = (
            (classes.FlaxResnetBlock2D, classes.FlaxTransformer2DModel) if self.gradient_checkpointing else ()
        )

        def intercept(original: Callable[..., Any], args: Any, kwargs: Any, call: Any) -> Any:
            layer = call.module
            if call.method_name != "__call__":
                return original(*args, **kwargs)
            if isinstance(layer, classes.FlaxAttention):
                return layers.attention(layer, args[0], args[1] if len(args) > 1 else None)
            if isinstance(layer, classes.FlaxGEGLU):
                return layers.gated_gelu(layer, args[0])
            if isinstance(layer, nn.GroupNorm):  # the one named "norm" opens a transformer, where PyTorch uses 1e-6
                return layers.group_norm(layer, args[0], 1e-6 if layer.name == "norm" else layer.epsilon)
            if isinstance(layer, nn.Conv) and jax.default_backend() == "cpu":
                return convolution(layer, args[0])
            if isinstance(layer, classes.FlaxUpsample2D):
                halvings = len(self.network["up_block_types"]) - 2 - int(layer.path[0].removeprefix("up_blocks_"))
                return layers.upsample(layer, args[0], *(math.ceil(n / 2**halvings) for n in latents.shape[1:3]))
            if isinstance(layer, checkpointed) and layer.path:  # the copy below has no path, and so runs as it is
                return jax.checkpoint(layer.copy(parent=None).apply)(layer.variables, *args)
            output = original(*args, **kwargs)
            if len(layer.path) == 1 and layer.name.startswith(("mid_block", "up_blocks")):
                activations.append(output.astype(jnp.float32))
            return output

        inputs = rearrange(latents, "b h w c -> b c h w"), timesteps, conditioning.repeated(len(latents)).context
        output = self.network.apply(with_lora(self.params, self.lora or {}), intercept, *inputs)
        return rearrange(output.sample, "b c h w -> b h w c").astype(jnp.float32), activations
