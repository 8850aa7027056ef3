"""DINOv2 (Oquab et al., 2023): image features that were learned without words."""

import math
import re

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ecdm_jax.backbone.transformer import ACTIVATIONS, Encoder, Part, Sizes
from ecdm_jax.encoders.files import EncoderFiles
from ecdm_jax.encoders.vision import ImageEncoder, Patches, Pixels, summarise
from ecdm_jax.weights.tensors import Tensors

DEFAULTS = Sizes(768, 3072, 12, 12, "gelu", 1e-6, layer_scale=True)  # transformers' own
SUPPORTED = {"model_type": ("dinov2",), "hidden_act": tuple(ACTIVATIONS), "qkv_bias": (True,), "num_channels": (3,)}
SIDE = 224  # at which it was trained
CLIP_NAMES = {
    r"^dinov2\.": "",
    r"^encoder\.layer_": "encoder.layers_",
    r"\.attention\.attention\.([qkv])\w+": r".self_attn.\1_proj",
    r"\.attention\.output\.dense": ".self_attn.out_proj",
    r"\.norm(\d)": r".layer_norm\1",
}


def bicubic_weights(before: int, after: int) -> Float[np.ndarray, "after before"]:
    """PyTorch's bicubic resizing of one axis, as a matrix. Its kernel has a = -0.75, where JAX's has -0.5."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    return (weights[..., None] * (taps.clip(0, before - 1)[..., None] == np.arange(before))).sum(1, dtype=np.float32)


class VisionTransformer(Part):
    patch_size: int
    grid: int  # patches along one side, for which positions are stored

    @nn.compact
    def __call__(self, pixels: Pixels) -> Float[Array, "batch parts width"]:
        width, normal = self.sizes.hidden_size, nn.initializers.normal()
        patches = Patches(width, self.patch_size, name="embeddings.patch_embeddings.projection")(pixels)
        positions = self.param("embeddings.position_embeddings", normal, (1, 1 + self.grid**2, width))
        first = self.param("embeddings.cls_token", normal, (1, 1, width)).astype(jnp.float32) + positions[:, :1]
        resize = bicubic_weights(self.grid, math.isqrt(patches.shape[1]))
        stored = positions[0, 1:].reshape(self.grid, self.grid, width)
        patches += jnp.einsum("ih,jw,hwc->ijc", resize, resize, stored).reshape(-1, width)
        layers = Encoder(self.sizes, name="encoder")(jnp.concatenate([first.repeat(len(pixels), 0), patches], axis=1))
        states = self.layer_norm("layernorm")(layers[-1])
        return summarise(states[:, 0], states[:, 1:])


class Dinov2(ImageEncoder):
    def __init__(self, files: EncoderFiles, precision: str) -> None:
        config = files.config("config.json", SUPPORTED)
        inner = int(config.get("hidden_size", DEFAULTS.hidden_size) * config.get("mlp_ratio", 4))
        if config.get("use_swiglu_ffn"):
            inner = (int(inner * 2 / 3) + 7) // 8 * 8
        patch_size = config.get("patch_size", 14)
        sizes = DEFAULTS.configured(config | {"intermediate_size": inner})
        self.module = VisionTransformer(sizes, patch_size, config.get("image_size", SIDE) // patch_size)
        super().__init__(files, precision)
        self.side = self.preprocessing.get("crop_size", {}).get("height", SIDE)

    def tensors(self) -> Tensors:
        """The mask token and any classifier are not used."""
        tensors = {}
        for name, tensor in self.files.tensors().items():
            for pattern, replacement in CLIP_NAMES.items():
                name = re.sub(pattern, replacement, name)
            if not name.startswith(("embeddings.mask_token", "classifier.")):
                tensors[name] = tensor
        return tensors
