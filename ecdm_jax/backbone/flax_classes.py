"""diffusers' Flax classes, imported without the notices that say nothing to our users.

The import takes seconds, so other modules put it off until they trace a network.
"""

import logging

from ecdm_jax.backbone.importing import heeding_use_torch, hide_notices

hide_notices(logging.getLogger("transformers"))

with heeding_use_torch():
    from diffusers.utils import logging as diffusers_logging

    hide_notices(*diffusers_logging.get_logger().handlers)

    from diffusers.models.attention_flax import FlaxAttention, FlaxGEGLU, FlaxTransformer2DModel
    from diffusers.models.resnet_flax import FlaxResnetBlock2D, FlaxUpsample2D
    from diffusers.models.unets.unet_2d_condition_flax import FlaxUNet2DConditionModel
    from diffusers.models.vae_flax import FlaxAttentionBlock, FlaxAutoencoderKL

__all__ = [
    "FlaxAttention",
    "FlaxAttentionBlock",
    "FlaxAutoencoderKL",
    "FlaxGEGLU",
    "FlaxResnetBlock2D",
    "FlaxTransformer2DModel",
    "FlaxUNet2DConditionModel",
    "FlaxUpsample2D",
]
