"""A Stable Diffusion model whose networks load when they are first used."""

import copy
import dataclasses
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Float

from ecdm_jax.backbone.clip import TextEncoder, clip_module
from ecdm_jax.backbone.families import family_of, single_file_tensors
from ecdm_jax.backbone.prompts import Added, Tokenizer, read_embeddings
from ecdm_jax.backbone.unet import Conditioning, UNet, unet_network
from ecdm_jax.backbone.vae import VAE, vae_network
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import array_digest, digest
from ecdm_jax.weights import files
from ecdm_jax.weights.loading import Fingerprint, load_params, resolve_precision
from ecdm_jax.weights.lora import Lora, LoraParams, with_lora
from ecdm_jax.weights.single_file import SingleFile
from ecdm_jax.weights.tensors import content_digest, folder_tensors, parameter_name

log = logging.getLogger(__name__)

MAX_SIDE = 2048
CHUNK_PIXELS = 512**2  # that the autoencoder takes at once on each device
SCHEDULER_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "prediction_type": ("epsilon", "v_prediction"),
    "beta_schedule": ("scaled_linear", "linear"),
    "trained_betas": (None,),
    "rescale_betas_zero_snr": (False,),
    "thresholding": (False,),
}


class Backbone:
    """`model` is a hub id, a folder, a single file or `builtin:sketchbirds`. `auto` is bfloat16 on an accelerator.

    A single file takes its configs and tokenizer from the model `config`; else from `like`, if that has its widths;
    else from the published model of its family.
    """

    def __init__(
        self,
        model: str,
        precision: str = "auto",
        *,
        config: str | None = None,
        like: "Backbone | None" = None,
        loras: Sequence[str] = (),
        embeddings: Sequence[str] = (),
        gradient_checkpointing: bool = False,
    ) -> None:
        precision = resolve_precision(precision)
        self.id, self.dtype, self.gradient_checkpointing = (
            files.canonical_id(model),
            jnp.dtype(precision),
            gradient_checkpointing,
        )
        self.folder = self._weights = files.locate(model)
        self._file = SingleFile(self._weights) if self._weights.is_file() else None
        if self._file:
            self.folder = _configs_for(self._file, config, like)
        elif config:
            raise InputError(f"{model} has configs of its own. Another model's are only for a single file.")
        self.unet_network, self.vae_network = (
            unet_network(self.folder, self.dtype),
            vae_network(self.folder, self.dtype),
        )
        self.clip = clip_module(self.folder)
        self.scheduler = files.read_config(self.folder / "scheduler" / "scheduler_config.json", SCHEDULER_SUPPORTED)
        if self._file:
            kind = self._file.prediction_type or self.scheduler.get("prediction_type", "epsilon")
            self.scheduler["prediction_type"] = kind
            log.info("%s is read with the configs in %s, predicting %s.", self._weights.name, self.folder, kind)
        self.loras = [Lora.parse(text) for text in loras]
        self._updates: dict[str, dict[str, list[Any]]] = {part: {} for part in files.PARTS}
        for lora in self.loras:
            for part, name, update in lora.updates({part: self.tensors(part) for part in ("unet", "text_encoder")}):
                self._updates[part].setdefault(name, []).append(update)
        self.added: Added = read_embeddings(embeddings, self.clip.sizes.hidden_size)

    @property
    def name(self) -> str:
        return " + ".join([self.id, *map(str, self.loras), *self.added])

    @property
    def record(self) -> dict[str, Any]:
        """What a run keeps, to know its backbone again."""
        loras = sorted(lora.identity for lora in self.loras)
        return {"id": self.id, "fingerprint": dataclasses.asdict(self.fingerprint), "loras": loras}

    @property
    def stride(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.vae_network["block_out_channels"]) - 1)

    def image_size(self, height: int | None = None, width: int | None = None) -> tuple[int, int]:
        """Height and width, checked. With one given the image is square; with neither, it has the model's own size."""
        given = [side for side in (height, width) if side is not None] or [
            self.unet_network["sample_size"] * self.stride
        ]
        for side in given:
            if side % self.stride or not 0 < side <= MAX_SIDE:
                raise InputError(f"An image side of {side} px: use a multiple of {self.stride}, up to {MAX_SIDE}.")
        return given[0], given[-1]

    def latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return size[0] // self.stride, size[1] // self.stride, self.vae_network["latent_channels"]

    def batch_size(self, size: tuple[int, int]) -> int:
        """Images to process at once: on each device, up to 8 on a CPU and 4 of 512 px on an accelerator."""
        most, pixels = (8, 512**2) if jax.default_backend() == "cpu" else (64, 4 * 512**2)
        return max(1, min(most, pixels // (size[0] * size[1]))) * len(hosts.local_devices())

    def tensors(self, part: str) -> Any:
        if self._file:
            return single_file_tensors(self._file, self.unet_network, self.vae_network, self.clip)[part]
        return folder_tensors(self._weights, part)

    def _load(self, part: str, template: Any) -> Any:
        return load_params(self.tensors(part), template, self.dtype, f"The {part} of {self.id}", self._updates[part])

    @functools.cached_property
    def unet(self) -> UNet:
        return UNet(
            self._load("unet", self.unet_network.parameter_shapes()), self.unet_network, self.gradient_checkpointing
        )

    @functools.cached_property
    def vae(self) -> VAE:
        return VAE(self._load("vae", self.vae_network.parameter_shapes()), self.vae_network)

    @functools.cached_property
    def text_encoder(self) -> TextEncoder:
        added = np.concatenate(list(self.added.values())) if self.added else None
        return TextEncoder(self._load("text_encoder", self.clip.parameter_shapes()), self.clip, added)

    @functools.cached_property
    def tokenize(self) -> Tokenizer:
        return Tokenizer(self.folder / "tokenizer", self.clip.vocab_size, self.clip.positions, self.added)

    def with_tokens(self, added: Added) -> "Backbone":
        """The same networks, with these textual-inversion tokens."""
        other = copy.copy(self)
        other.added = added
        other.release("tokenize")
        other.text_encoder = self.text_encoder.replace(added=np.concatenate(list(added.values())))
        return other

    def with_lora(self, lora: LoraParams) -> "Backbone":
        """The same networks, with this LoRA merged into the UNet. The layers that it leaves alone are shared."""
        other = copy.copy(self)
        other.unet = self.unet.replace(params=with_lora(self.unet.params, lora))
        return other

    def with_lora_file(self, path: Path) -> "Backbone":
        """As `with_lora`, for a file of linear layers in kohya's naming. It is read as any user's LoRA is."""
        lora, params = Lora(path.resolve(), 1.0), traverse_util.flatten_dict(self.unet.params)
        updates = {name: update for _, name, update in lora.updates({"unet": self.tensors("unet")})}
        for key, kernel in params.items():
            if update := updates.get(parameter_name(key)):
                params[key] = (kernel + update().T).astype(kernel.dtype)
        other = copy.copy(self)
        other.loras, other.unet = [*self.loras, lora], self.unet.replace(params=traverse_util.unflatten_dict(params))
        return other

    def release(self, *networks: str) -> None:
        """Free the memory of networks that are no longer needed. They load again on their next use."""
        for name in networks:
            vars(self).pop(name, None)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """Of the weights before any LoRA."""
        return Fingerprint.of(map(self.tensors, files.PARTS))

    @property
    def key(self) -> str:
        """Changes whenever the model would draw other pictures, wherever its files are."""
        tokens = {name: array_digest(np.asarray(vectors)) for name, vectors in self.added.items()}
        return digest([self.fingerprint.signs, self.record["loras"], tokens, self.scheduler, self.image_size()])

    @property
    def encoder_key(self) -> str:
        """Changes whenever `encode` would give other latents."""
        return digest([content_digest(self.tensors("vae")), self.vae_network.options, self.dtype.name])

    def _chunk(self, rows: int, columns: int) -> int:
        return min(
            self.batch_size((rows, columns)), max(1, CHUNK_PIXELS // (rows * columns)) * len(hosts.local_devices())
        )

    def encode(
        self, pixels: Float[np.ndarray, "batch rows columns 3"]
    ) -> Float[np.ndarray, "batch height width depth"]:
        return in_batches(self.vae.encode, pixels, size=self._chunk(*pixels.shape[1:3]))

    def decode(
        self, latents: Float[np.ndarray, "batch height width depth"]
    ) -> Float[np.ndarray, "batch rows columns 3"]:
        size = self._chunk(*(side * self.stride for side in latents.shape[1:3]))
        pixels = in_batches(self.vae.decode, latents, size=size)
        if not np.isfinite(pixels).all():
            raise InputError(f"{self.name} drew an image that is not finite. Its weights may have diverged.")
        return pixels

    def embed(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts tokens width"]:
        """The context that the UNet attends to, for each prompt. One batch size serves all, so CLIP compiles once."""
        ids = self.tokenize(prompts)
        return in_batches(self.text_encoder, np.resize(ids, (max(len(ids), 8), ids.shape[1])), size=8)[: len(ids)]

    def conditioning(self, prompts: Sequence[str]) -> Conditioning:
        return Conditioning(self.embed(prompts))

    def pool(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts width"]:
        """CLIP's summary of each prompt: its state at the first end token."""
        ends = (self.tokenize(prompts) == self.tokenize.end).argmax(axis=1)
        return self.embed(prompts)[np.arange(len(prompts)), ends]


def _configs_for(file: SingleFile, config: str | None, like: Backbone | None) -> Path:
    widths = like and (like.unet_network["block_out_channels"][-1], like.unet_network["cross_attention_dim"])
    if like and not config and widths == (file.unet_width, file.context_width):
        return like.folder
    return files.locate(config or family_of(file).base_model, parts=())
