"""Models of Stable Diffusion 2.1-base's and 1.5's size with random weights, made offline. Speed ignores the values."""

import shutil
from pathlib import Path

from ecdm_jax.runtime.storage import cached
from ecdm_jax.weights.files import locate


def _write(folder: Path, version: int = 2) -> None:
    import torch
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    sd2 = {"cross_attention_dim": 1024, "attention_head_dim": (5, 10, 20, 20), "use_linear_projection": True}
    unet = UNet2DConditionModel(64, **(sd2 if version == 2 else {"cross_attention_dim": 768}))
    assert unet.num_parameters() == {1: 859_520_964, 2: 865_910_724}[version], "the published model's count"
    unet.half().save_pretrained(folder / "unet")
    blocks = ("DownEncoderBlock2D",) * 4, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512)
    AutoencoderKL(3, 3, *blocks, layers_per_block=2).half().save_pretrained(folder / "vae")
    text = CLIPTextConfig(
        hidden_size=1024, intermediate_size=4096, num_hidden_layers=23, num_attention_heads=16, hidden_act="gelu"
    )
    if version == 1:
        text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_hidden_layers=12, num_attention_heads=12)
    CLIPTextModel(text).half().save_pretrained(folder / "text_encoder")
    scheduler = DDIMScheduler(
        1000, 0.00085, 0.012, "scaled_linear", clip_sample=False, set_alpha_to_one=False, steps_offset=1
    )
    scheduler.save_pretrained(folder / "scheduler")
    shutil.copytree(locate("builtin:sketchbirds") / "tokenizer", folder / "tokenizer")
    CLIPTokenizer.from_pretrained(folder / "tokenizer", model_max_length=77).save_pretrained(folder / "tokenizer")


def random_sd21() -> str:
    return str(cached("benchmarks", "random-sd21", _write))


def random_sd15() -> str:
    return str(cached("benchmarks", "random-sd15", lambda folder: _write(folder, version=1)))
