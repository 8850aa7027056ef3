"""A Stable Diffusion model whose networks load when they are first used."""

import functools
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ecdm_jax.backbone import files
from ecdm_jax.backbone.clip import TextEncoder, clip_module
from ecdm_jax.backbone.unet import UNet, parameter_shapes, unet_module
from ecdm_jax.backbone.vae import VAE, vae_module
from ecdm_jax.backbone.weights import Fingerprint, load_params
from ecdm_jax.batching import in_batches
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.storage import file_digest

log = logging.getLogger(__name__)

MAX_SIDE = 2048
SCHEDULER_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "prediction_type": ("epsilon", "v_prediction"),
    "beta_schedule": ("scaled_linear", "linear"),
    "trained_betas": (None,),
    "rescale_betas_zero_snr": (False,),
    "thresholding": (False,),
}


class Backbone:
    """`model` is a hub id, a folder or `builtin:sketchbirds`. Precision `auto` is bfloat16 on an accelerator."""

    def __init__(self, model: str, precision: str = "auto") -> None:
        if precision == "auto":
            precision = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        self.id, self.folder, self.dtype = files.canonical_id(model), files.locate(model), jnp.dtype(precision)
        self.unet_module = unet_module(self.folder, self.dtype)
        self.vae_module = vae_module(self.folder, self.dtype)
        self.scheduler = files.read_config(self.folder / "scheduler" / "scheduler_config.json", SCHEDULER_SUPPORTED)

    @property
    def stride(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.vae_module.block_out_channels) - 1)

    def image_size(self, height: int | None = None, width: int | None = None) -> tuple[int, int]:
        """Height and width, checked. With one given the image is square; with neither, it has the model's own size."""
        given = [side for side in (height, width) if side is not None] or [self.unet_module.sample_size * self.stride]
        for side in given:
            if side % self.stride or not 0 < side <= MAX_SIDE:
                raise InputError(f"An image side of {side} px: use a multiple of {self.stride}, up to {MAX_SIDE}.")
        return given[0], given[-1]

    def latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return size[0] // self.stride, size[1] // self.stride, self.vae_module.latent_channels

    def batch_size(self, size: tuple[int, int]) -> int:
        """Images to process at once: up to 8 on a CPU, and 4 of 512 px on an accelerator."""
        most, pixels = (8, 512**2) if jax.default_backend() == "cpu" else (64, 4 * 512**2)
        return max(1, min(most, pixels // (size[0] * size[1])))

    def load_params(self, part: str, template: Any) -> Any:
        return load_params(files.weight_file(self.folder, part), template, self.dtype)

    @functools.cached_property
    def unet(self) -> UNet:
        return UNet(self.load_params("unet", parameter_shapes(self.unet_module)), self.unet_module)

    @functools.cached_property
    def vae(self) -> VAE:
        return VAE(self.load_params("vae", parameter_shapes(self.vae_module)), self.vae_module)

    @functools.cached_property
    def text_encoder(self) -> TextEncoder:
        module = clip_module(self.folder)
        return TextEncoder(self.load_params("text_encoder", module.parameter_shapes()), module)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(files.weight_file(self.folder, part) for part in files.WEIGHT_STEMS)

    @property
    def encoder_key(self) -> tuple[str, ...]:
        """Changes whenever `encode` would give other latents."""
        files_read = (files.weight_file(self.folder, "vae"), self.folder / "vae" / "config.json")
        return (*map(file_digest, files_read), self.dtype.name)

    def encode(
        self, pixels: Float[np.ndarray, "batch rows columns 3"]
    ) -> Float[np.ndarray, "batch height width depth"]:
        return in_batches(self.vae.encode, pixels, size=self.batch_size(pixels.shape[1:3]))

    def decode(
        self, latents: Float[np.ndarray, "batch height width depth"]
    ) -> Float[np.ndarray, "batch rows columns 3"]:
        height, width = (side * self.stride for side in latents.shape[1:3])
        return in_batches(self.vae.decode, latents, size=self.batch_size((height, width)))

    def release(self, *networks: str) -> None:
        """Free the memory of networks that are no longer needed. They load again on their next use."""
        for name in networks:
            vars(self).pop(name, None)

    @functools.cached_property
    def tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        folder = self.folder / "tokenizer"
        if not any((folder / name).is_file() for name in ("vocab.json", "tokenizer.json")):
            raise InputError(f"{folder} has no vocab.json or tokenizer.json.")
        try:
            return CLIPTokenizer.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read the tokenizer in {folder} ({first_line(error)}).") from error

    def tokenize(self, prompts: Sequence[str]) -> Int[np.ndarray, "prompts tokens"]:
        length = min(self.tokenizer.model_max_length, self.text_encoder.module.sizes.max_position_embeddings)
        tokens = self.tokenizer(list(prompts), padding="max_length", max_length=length, truncation=True)
        if cut := [prompt for prompt, row in zip(prompts, tokens.encodings, strict=True) if row.overflowing]:
            log.warning("%d prompt(s) were cut to the model's %d tokens, such as %r.", len(cut), length, cut[0])
        return np.array(tokens.input_ids, np.int32)

    def embed(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts tokens width"]:
        """The context that the UNet attends to, for each prompt."""
        return in_batches(self.text_encoder, self.tokenize(prompts), size=8)

    def pool(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts width"]:
        """CLIP's summary of each prompt: its state at the first end token."""
        ids = self.tokenize(prompts)
        ends = (ids == self.tokenizer.eos_token_id).argmax(axis=1)
        return in_batches(lambda rows, end: self.text_encoder(rows)[np.arange(len(end)), end], ids, ends, size=8)
