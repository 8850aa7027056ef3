"""SDXL: the demo's figures on its miniature, and one UNet pass at the real size against PyTorch.

python benchmarks/sdxl.py miniature    # then `ecdm audit` and `ecdm repair` with --run runs/benchmarks/sdxl-birds
python benchmarks/sdxl.py real-size    # with random weights; it needs 16 GB
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import in_own_process, report

CELLS = 32  # along a side. The weights have the real size, and the picture a quarter of its real side
PROMPT = "a photo of the bird Royal Jay"


def miniature() -> None:
    import jax
    from setups import Setup, matrix

    setup, judge = Setup("sdxl-birds"), Setup().judge
    rows, backbone = setup.data.rows("test")[:96], setup.trained.backbone
    truth, read = setup.data.labels.values[rows] > 0.5, matrix(setup.model.interpret(setup.images(rows)))
    usual = setup.data.usual(setup.data.classes[rows]) > 0.5
    report("interpret", images=len(rows), accuracy=((read > 0.5) == truth).mean(), class_prior=(usual == truth).mean())
    drawn = setup.model.generate(count=96, seed=7)
    seen = judge.concepts([result.image for result in drawn]) > 0.5
    report("generate", images=len(drawn), as_asked=(seen == (matrix(drawn) > 0.5)).mean())

    told, latents = backbone.conditioning([PROMPT, ""]), np.random.default_rng(0).standard_normal((8, 8, 8, 4), "f4")
    ours, empty, half = told.rows(slice(1)), told.rows(slice(1, 2)), told.context.shape[-1] // 2
    second = np.concatenate([ours.context[..., :half], empty.context[..., half:]], axis=-1)
    variants = ours, empty, ours.replace(pooled=empty.pooled), ours.replace(context=second)
    predict = jax.jit(lambda unet, told: unet(latents, jax.numpy.full(8, 800), told))
    whole, *others = (predict(backbone.unet, each) for each in variants)
    prompt, pooled, second = (np.linalg.norm(each - whole) for each in others)
    report(
        "the effect of a part of the prompt, over the whole's", pooled=pooled / prompt, second_encoder=second / prompt
    )


def in_pytorch(folder: Path) -> list[np.ndarray]:
    """Writes the model. Its autoencoder and text encoders stay empty."""
    import torch
    from diffusers import UNet2DConditionModel
    from random_models import UNETS, write

    write(folder, "sdxl", weights=False)
    torch.manual_seed(0)
    unet = UNet2DConditionModel(**UNETS["sdxl"]).half()
    unet.save_pretrained(folder / "unet")
    latents, context, pooled = torch.randn(1, 4, CELLS, CELLS), torch.randn(1, 77, 2048), torch.randn(1, 1280)
    added = {"text_embeds": pooled, "time_ids": 8 * CELLS * torch.tensor([[1, 1, 0, 0, 1, 1]])}
    with torch.no_grad():
        output = unet.float()(latents, 400, context, added_cond_kwargs=added).sample
    return [x.numpy() for x in (latents.permute(0, 2, 3, 1), context, pooled, output.permute(0, 2, 3, 1))]


def real_size() -> None:
    with tempfile.TemporaryDirectory() as folder:
        latents, context, pooled, expected = in_own_process(in_pytorch, Path(folder))
        import jax

        from ecdm_jax.backbone.conditioning import Conditioning
        from ecdm_jax.backbone.model import Backbone

        call = jax.jit(lambda unet, *inputs: unet(*inputs))
        output = call(Backbone(folder, "float32").unet, latents, np.array([400]), Conditioning(context, pooled))
        report(
            "one UNet pass", largest_difference=np.abs(output - expected).max(), largest_value=np.abs(expected).max()
        )


if __name__ == "__main__":
    {"miniature": miniature, "real-size": real_size}[sys.argv[1]]()
