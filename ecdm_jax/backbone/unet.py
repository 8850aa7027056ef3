"""The frozen UNet: diffusers' Flax module, with some layers swapped while it is traced."""

import math
import re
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
from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.convolution import convolution
from ecdm_jax.backbone.flax_network import FlaxNetwork, Options
from ecdm_jax.backbone.loss_scaling import with_loss_scaling
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import devices
from ecdm_jax.weights import unsupported
from ecdm_jax.weights.files import read_config
from ecdm_jax.weights.lora import LoraParams, with_lora

Latents = Float[Array, "batch height width channels"]

BLOCKS = {"CrossAttnDownBlock2D", "DownBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"}
SWITCHED_OFF = (
    "center_input_sample class_embed_type class_embeddings_concat cross_attention_norm "
    "dual_cross_attention encoder_hid_dim encoder_hid_dim_type mid_block_only_cross_attention num_attention_heads "
    "num_class_embeds only_cross_attention resnet_skip_time_act reverse_transformer_layers_per_block "
    "time_cond_proj_dim time_embedding_act_fn time_embedding_dim timestep_post_act"
)
OPTIONS = Options(
    passed={
        "addition_embed_type": None,
        "addition_time_embed_dim": None,
        "attention_head_dim": 8,
        "block_out_channels": (320, 640, 1280, 1280),
        "cross_attention_dim": 768,
        "down_block_types": (*["CrossAttnDownBlock2D"] * 3, "DownBlock2D"),
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "in_channels": 4,
        "layers_per_block": 2,
        "out_channels": 4,
        "projection_class_embeddings_input_dim": None,
        "sample_size": 64,
        "transformer_layers_per_block": 1,
        "up_block_types": ("UpBlock2D", *["CrossAttnUpBlock2D"] * 3),
        "use_linear_projection": False,
    },
    fixed={
        "_class_name": ("UNet2DConditionModel", "FlaxUNet2DConditionModel"),
        "act_fn": ("silu", "swish"),
        "addition_embed_type": (None, "text_time"),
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
        "dropout",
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
    unsupported.check_channels(folder, network["in_channels"], network["out_channels"])
    # Before version 0.9, diffusers wrote a size of 32 for the 512 px models. It now reads that as 64.
    before_0_9 = re.match(r"0\.[0-8]\.", read_config(path).get("_diffusers_version", ""))
    too_small = isinstance(network["sample_size"], int) and network["sample_size"] < 64
    return network.replace(sample_size=64) if before_0_9 and too_small else network


class UNet(struct.PyTreeNode):
    """A pytree, so that the weights reach jitted functions as arguments. Takes and returns float32, channels last."""

    params: Any
    network: FlaxNetwork = struct.field(pytree_node=False)
    gradient_checkpointing: bool = struct.field(pytree_node=False, default=False)
    lora: LoraParams | None = None
    stride: int = struct.field(pytree_node=False, default=8)  # pixels along one side of a latent cell

    def __call__(self, latents: Latents, timesteps: Int[Array, " batch"], conditioning: Conditioning) -> Latents:
        """The network's raw output: noise or v, as the scheduler's config says."""

        def run(frozen: Any, inputs: Any) -> Array:
            return self.replace(params=frozen[0], lora=inputs[0])._run(inputs[1], frozen[1], inputs[2])[0]

        network = with_loss_scaling(run) if self.network.dtype == "float16" else run
        return network((self.params, timesteps), (self.lora, latents, conditioning))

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
            if isinstance(layer, nn.Conv) and devices.current().platform == "cpu":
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

        told, added = conditioning.repeated(len(latents)), None
        if told.pooled is not None:  # the original size, no crop, and the target size, as diffusers has by default
            size = [side * self.stride for side in latents.shape[1:3]]
            added = {
                "text_embeds": told.pooled,
                "time_ids": jnp.tile(jnp.array([*size, 0, 0, *size]), (len(latents), 1)),
            }
        inputs = rearrange(latents, "b h w c -> b c h w"), timesteps, told.context, added
        output = self.network.apply(with_lora(self.params, self.lora or {}), intercept, *inputs)
        return rearrange(output.sample, "b c h w -> b h w c").astype(jnp.float32), activations
