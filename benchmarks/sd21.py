"""A model of Stable Diffusion 2.1-base's size with random weights, made with no download. Speed ignores the values."""

import shutil
from pathlib import Path

from ecdm_jax.runtime.storage import cached
from ecdm_jax.weights.files import locate


def _write(folder: Path) -> None:
    import torch
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    unet = UNet2DConditionModel(
        64, cross_attention_dim=1024, attention_head_dim=(5, 10, 20, 20), use_linear_projection=True
    )
    assert unet.num_parameters() == 865_910_724, "the published model's count"
    unet.half().save_pretrained(folder / "unet")
    blocks = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)
    AutoencoderKL(3, 3, *blocks, layers_per_block=2).half().save_pretrained(folder / "vae")
    text = CLIPTextConfig(
        hidden_size=1024, intermediate_size=4096, num_hidden_layers=23, num_attention_heads=16, hidden_act="gelu"
    )
    CLIPTextModel(text).half().save_pretrained(folder / "text_encoder")
    scheduler = DDIMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, set_alpha_to_one=False, steps_offset=1
    )
    scheduler.save_pretrained(folder / "scheduler")
    shutil.copytree(locate("builtin:sketchbirds") / "tokenizer", folder / "tokenizer")
    CLIPTokenizer.from_pretrained(folder / "tokenizer", model_max_length=77).save_pretrained(folder / "tokenizer")


def random_sd21() -> str:
    return str(cached("benchmarks", "random-sd21", _write))
