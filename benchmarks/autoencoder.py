"""Stable Diffusion's real autoencoder on real photographs: its error in each precision, and what our edits add to it.

No UNet runs. An edit's latents are those of a photograph with a part of another in it, which is then the right answer.
The three photographs come with scikit-image (pip install scikit-image).
"""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import torch
from diffusers import AutoencoderKL
from huggingface_hub import snapshot_download
from measuring import report
from PIL import Image
from scipy import ndimage
from skimage import data

from ecdm_jax.backbone.flax_network import FlaxNetwork
from ecdm_jax.backbone.vae import OPTIONS, VAE
from ecdm_jax.data.pictures.images import fit, to_values
from ecdm_jax.data.pictures.masks import fill, paste
from ecdm_jax.tasks.editing.canvas import latent_region
from ecdm_jax.tasks.editing.editor import carry_detail
from ecdm_jax.weights.loading import load_params
from ecdm_jax.weights.tensors import file_tensors, flax_name

MODEL, SIDE, STRIDE = "stabilityai/sd-vae-ft-mse", 512, 8
MASK = np.hypot(*np.mgrid[-200 : SIDE - 200, -270 : SIDE - 270]) < 110
RIM = ndimage.binary_dilation(MASK, iterations=4) & ~ndimage.binary_erosion(MASK, iterations=4)
FAR = ~ndimage.binary_dilation(MASK, iterations=4 * STRIDE)


def ours(folder: Path, dtype: str) -> VAE:
    network = FlaxNetwork.read("FlaxAutoencoderKL", folder / "config.json", OPTIONS, jnp.dtype(dtype))
    return VAE(
        load_params(
            {flax_name(name): x for name, x in file_tensors(folder / "diffusion_pytorch_model.safetensors").items()},
            network.parameter_shapes(),
            network.dtype,
            MODEL,
        ),
        network,
    )


def psnr(first: np.ndarray, second: np.ndarray, where: Any = ...) -> float:
    return float(10 * np.log10(4 / max(((first.clip(-1, 1) - second.clip(-1, 1))[where] ** 2).mean(), 4e-10)))


def precisions(folder: Path, photo: np.ndarray) -> None:
    """In float16 the product uses float32 for the autoencoder."""
    theirs = AutoencoderKL.from_pretrained(folder)
    with torch.inference_mode():
        latents = theirs.encode(torch.from_numpy(photo[None]).permute(0, 3, 1, 2)).latent_dist.mean
        reference = theirs.decode(latents).sample[0].permute(1, 2, 0).numpy()
    for dtype in ("float32", "bfloat16"):
        vae = ours(folder, dtype)
        made = vae.decode(vae.encode(photo[None]))[0]
        report(dtype, against_the_photograph=psnr(made, photo), against_pytorch_in_float32=psnr(made, reference))


def edits(vae: VAE, photo: np.ndarray, other: np.ndarray) -> dict[str, float]:
    wanted = np.where(MASK[..., None], other, photo)
    hidden, also_hidden = fill(photo, MASK), fill(wanted, MASK)
    before, after, visible = (vae.encode(each[None]) for each in (photo, wanted, hidden))
    filled = np.where(latent_region(MASK, before.shape[1:]), before, visible)  # as a faultless UNet would
    old, new, patch = (vae.decode(each)[0] for each in (before, after, filled))
    edited, imputed = carry_detail(photo, old, new, STRIDE), paste(hidden, patch, MASK)
    return {
        "edit, inside: the autoencoder": psnr(new, wanted, MASK & ~RIM),
        "edit, inside: ours": psnr(edited, wanted, MASK & ~RIM),
        "edit, edge: the autoencoder": psnr(new, wanted, RIM),
        "edit, edge: ours": psnr(edited, wanted, RIM),
        "edit, elsewhere: the autoencoder": psnr(new, wanted, FAR),
        "edit, elsewhere: ours": psnr(edited, wanted, FAR),
        "edit, elsewhere: unchanged pixels": (np.abs(edited - photo).max(-1)[FAR] < 1 / 255).mean(),
        "fill, inside: the autoencoder": psnr(old, photo, MASK & ~RIM),
        "fill, inside: ours": psnr(imputed, photo, MASK & ~RIM),
        "fill, edge: the autoencoder": psnr(old, photo, RIM),
        "fill, edge: ours": psnr(imputed, photo, RIM),
        "fill, largest change outside": np.abs(imputed - photo)[~MASK].max(),
        "fill, largest leak": np.abs(hidden - also_hidden).max(),
        "leak into visible latents, without discarding": np.abs((before - after) * (filled == visible)).max(),
    }


if __name__ == "__main__":
    files = Path(snapshot_download(MODEL, allow_patterns=["config.json", "*.safetensors"]))
    photos = [
        to_values(fit(Image.fromarray(read()), (SIDE, SIDE))) for read in (data.astronaut, data.rocket, data.coffee)
    ]
    precisions(files, photos[0])
    autoencoder = ours(files, "float32")
    rows = [edits(autoencoder, photo, photos[place - 1]) for place, photo in enumerate(photos)]
    for name in rows[0]:
        report(name, each=[row[name] for row in rows], mean=np.mean([row[name] for row in rows]))
