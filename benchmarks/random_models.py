"""Models of the published sizes with random weights, made offline. Speed and memory ignore the values."""

import shutil
from pathlib import Path
from typing import Any

from ecdm_jax.runtime.storage import cached
from ecdm_jax.weights.files import locate

VIT_L = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
VIT_H = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 23, "num_attention_heads": 16}
VIT_G = {"hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "num_attention_heads": 20}
TEXT_ENCODERS: dict[str, list[dict[str, Any]]] = {
    "sd1": [VIT_L],
    "sd2": [VIT_H | {"hidden_act": "gelu"}],
    "sdxl": [VIT_L, VIT_G | {"hidden_act": "gelu", "projection_dim": 1280}],
}
UNETS: dict[str, dict[str, Any]] = {
    "sd1": {"sample_size": 64, "cross_attention_dim": 768},
    "sd2": {
        "sample_size": 64,
        "cross_attention_dim": 1024,
        "attention_head_dim": (5, 10, 20, 20),
        "use_linear_projection": True,
    },
    "sdxl": {
        "sample_size": 128,
        "cross_attention_dim": 2048,
        "attention_head_dim": (5, 10, 20),
        "use_linear_projection": True,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    },
}
PUBLISHED_PARAMETERS = {"sd1": 859_520_964, "sd2": 865_910_724, "sdxl": 2_567_463_684}  # of the UNet


def networks(family: str) -> dict[str, Any]:
    """In PyTorch, by the name of each one's folder. Under `torch.device("meta")` they take no memory."""
    from diffusers import AutoencoderKL, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

    blocks = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)
    first, *second = (CLIPTextConfig(**sizes) for sizes in TEXT_ENCODERS[family])
    made = {
        "unet": UNet2DConditionModel(**UNETS[family]).half(),
        "vae": AutoencoderKL(3, 3, *blocks, layers_per_block=2, scaling_factor=0.13025 if second else 0.18215).half(),
        "text_encoder": CLIPTextModel(first).half(),
    }
    assert made["unet"].num_parameters() == PUBLISHED_PARAMETERS[family]
    return made | ({"text_encoder_2": CLIPTextModelWithProjection(second[0]).half()} if second else {})


def write(folder: Path, family: str, weights: bool = True) -> Path:
    import torch
    from diffusers import DDIMScheduler
    from transformers import CLIPTokenizer

    torch.manual_seed(0)
    with torch.device("cpu" if weights else "meta"):
        made = networks(family)
    for part, network in made.items():
        if weights:
            network.save_pretrained(folder / part)
        elif part.startswith("text"):
            network.config.save_pretrained(folder / part)
        else:
            network.save_config(folder / part)
        if part.startswith("text"):
            words = folder / part.replace("text_encoder", "tokenizer")
            shutil.copytree(locate("builtin:sketchbirds") / "tokenizer", words)
            CLIPTokenizer.from_pretrained(words, model_max_length=77).save_pretrained(words)
    options = {"clip_sample": False, "set_alpha_to_one": False, "steps_offset": 1}
    DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", **options).save_pretrained(folder / "scheduler")
    return folder


def random_model(family: str) -> str:
    return str(cached("benchmarks", f"random-{family}", lambda folder: write(folder, family)))


def configs_only(family: str) -> str:
    return str(cached("benchmarks", f"configs-{family}", lambda folder: write(folder, family, weights=False)))
