"""diffusers' Flax classes, imported without the notices that say nothing to our users.

The import takes seconds, so other modules put it off until they trace a network.
"""

import logging

NOTICES = ("Flax classes are deprecated", "PyTorch was not found")


def _is_news(record: logging.LogRecord) -> bool:
    return not any(notice in record.getMessage() for notice in NOTICES)


logging.getLogger("transformers").addFilter(_is_news)

from diffusers.utils import logging as diffusers_logging  # noqa: E402

for _handler in diffusers_logging.get_logger().handlers:
    _handler.addFilter(_is_news)

from diffusers.models.attention_flax import FlaxAttention, FlaxGEGLU, FlaxTransformer2DModel  # noqa: E402
from diffusers.models.resnet_flax import FlaxResnetBlock2D, FlaxUpsample2D  # noqa: E402
from diffusers.models.unets.unet_2d_condition_flax import FlaxUNet2DConditionModel  # noqa: E402
from diffusers.models.vae_flax import FlaxAutoencoderKL  # noqa: E402

__all__ = [
    "FlaxAttention",
    "FlaxAutoencoderKL",
    "FlaxGEGLU",
    "FlaxResnetBlock2D",
    "FlaxTransformer2DModel",
    "FlaxUNet2DConditionModel",
    "FlaxUpsample2D",
]
