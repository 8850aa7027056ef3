"""A Stable Diffusion model whose networks load when they are first used."""

import collections
import copy
import dataclasses
import functools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Float

from ecdm_jax.backbone import memory
from ecdm_jax.backbone.clip import TextEncoder, clip_modules
from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.families import BY_TEXT_WIDTH, SD2
from ecdm_jax.backbone.prediction import tested_prediction
from ecdm_jax.backbone.prompts import Added, Tokenizer
from ecdm_jax.backbone.source import ModelSource
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.backbone.vae import VAE
from ecdm_jax.config import Sampling
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import devices, hosts
from ecdm_jax.runtime.batching import in_batches, in_threads
from ecdm_jax.runtime.storage import array_digest, cached, digest
from ecdm_jax.weights import files
from ecdm_jax.weights.embeddings import read_embeddings
from ecdm_jax.weights.kohya import kohya_file
from ecdm_jax.weights.loading import Fingerprint, Update, load_params
from ecdm_jax.weights.lora import LoraParams, with_lora
from ecdm_jax.weights.lora_files import Lora
from ecdm_jax.weights.tensors import Tensors, content_digest, parameter_name

log = logging.getLogger(__name__)

MAX_SIDE = 2048
GENTLE_GUIDANCE = 3.0
ENCODED_EMPTY = "\n"  # the empty prompt as ComfyUI gives it to SDXL: encoded, and not as zeros


class Backbone:
    """`model` is a hub id, a folder, a single file or `builtin:sketchbirds`. `config` and `like` are for a single file.

    `clip_skip` is the text encoder's layer that the UNet reads, counted from the last. By default, it is what the
    LoRAs were trained with.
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
        prediction_type: str | None = None,
        clip_skip: int | None = None,
    ) -> None:
        self.id, self.gradient_checkpointing = files.canonical_id(model), gradient_checkpointing
        self.dtype = jnp.dtype(devices.precision_for(devices.current(), precision))
        source = ModelSource(model, self.dtype, config, like.source if like else None, prediction_type)
        self.source: ModelSource = source
        self.folder, self.family, self.scheduler = source.folder, source.family, source.scheduler
        self.unet_network, self.vae_network = source.unet, source.vae
        self.loras = [Lora.parse(text) for text in loras]
        self._updates = self._read_loras()
        self.clip_skip = self._clip_skip_of_loras() if clip_skip is None else clip_skip
        self.clips = clip_modules(self.folder, self.family, self.clip_skip)
        widths = [clip.sizes.hidden_size for clip in self.clips.values()]
        self.added: Added = read_embeddings(embeddings, [lora.path for lora in self.loras], widths)
        if devices.current().memory:
            devices.reserve(self, self.weight_bytes)
        source.settle_prediction(self._tested_prediction)

    def _tested_prediction(self) -> str | None:
        """Once for each file."""

        def write(path: Path) -> None:
            shape, length = self.latent_shape(self.image_size()), self.scheduler.get("num_train_timesteps", 1000)
            path.write_text(tested_prediction(self.unet, self.conditioning([""]), shape, length) or "")
            self.release("unet", "text_encoder")

        identity = digest([self.fingerprint.signs, sorted(lora.identity for lora in self.loras)])
        return cached("predictions", identity, write).read_text() or None

    def _read_loras(self) -> dict[str, dict[str, list[Update]]]:
        updates: dict[str, dict[str, list[Update]]] = collections.defaultdict(dict)
        for lora in self.loras:
            width = lora.context_width
            if width in BY_TEXT_WIDTH and width != self.unet_network["cross_attention_dim"]:
                raise InputError(
                    f"{lora.path} is a LoRA for {BY_TEXT_WIDTH[width].name}, with a text of width {width}, and the "
                    f"model {self.unet_network['cross_attention_dim']} ({self.family.name}).\n"
                    "Name its base model with `model`, or audit its images with: ecdm audit --images DIR"
                )
            for part, name, update in lora.updates({x: self.tensors(x) for x in self.family.parts if x != "vae"}):
                updates[part].setdefault(name, []).append(update)
        return updates

    def _clip_skip_of_loras(self) -> int:
        """kohya writes its setting into an SDXL LoRA's header too, but does not use it there."""
        stated = {skip: lora.path.name for lora in self.loras if (skip := lora.clip_skip)}
        if self.family.clip_skip > 1 or max(stated, default=1) == 1:
            return self.family.clip_skip
        skip = max(stated)
        log.info("CLIP skip is %d, as the header of %s asks. `clip_skip` overrides that.", skip, stated[skip])
        return skip

    @property
    def name(self) -> str:
        return " + ".join([self.id, *map(str, self.loras), *self.added])

    @property
    def record(self) -> dict[str, Any]:
        """What a run keeps, to know its backbone again and to read it in the same way."""
        return {
            "id": self.id,
            "fingerprint": dataclasses.asdict(self.fingerprint),
            "loras": sorted(lora.identity for lora in self.loras),
            **(
                {"lora_configs": configs}
                if (configs := sorted(filter(None, (x.config_digest for x in self.loras))))
                else {}
            ),
            "prediction_type": self.source.prediction_type,
            "clip_skip": self.clip_skip,
        }

    @property
    def usual_sampling(self) -> Sampling:
        """With its family's guidance. A model of another size, such as a miniature, takes a gentle one."""
        is_published = self.unet_network["cross_attention_dim"] == self.family.text_width
        return Sampling(guidance=self.family.guidance if is_published else GENTLE_GUIDANCE)

    @property
    def stride(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.vae_network["block_out_channels"]) - 1)

    def image_size(self, height: int | None = None, width: int | None = None) -> tuple[int, int]:
        """Height and width, checked. With one given the image is square; with neither, it has the model's own size."""
        own = [int(cells) * self.stride for cells in np.ravel(self.unet_network["sample_size"])]
        given = [side for side in (height, width) if side is not None] or own
        for side in given:
            if side % self.stride or not 0 < side <= MAX_SIDE:
                raise InputError(f"An image side of {side} px: use a multiple of {self.stride}, up to {MAX_SIDE}.")
        return given[0], given[-1]

    def latent_shape(self, size: tuple[int, int]) -> tuple[int, int, int]:
        return size[0] // self.stride, size[1] // self.stride, self.vae_network["latent_channels"]

    @property
    def weight_bytes(self) -> int:
        """What its networks take on a device. The files' headers say so sooner than tracing would."""
        sizes = {part: (self.vae_network if part == "vae" else self).dtype.itemsize for part in self.family.parts}
        return sum(size * math.prod(x.shape) for part, size in sizes.items() for x in self.tensors(part).values())

    def footprint(self, size: tuple[int, int]) -> memory.Footprint:
        return memory.footprint(self.unet_network, self.vae_network, size, devices.current())

    def plan(self, size: tuple[int, int], gradients: int = 0, batch_size: int | None = None) -> memory.MemoryPlan:
        """For a job that takes this many gradients through the UNet at once for each image, or that only samples."""
        count, most = len(hosts.local_devices()), memory.useful_batch(devices.current(), size)
        sizes = [math.ceil(batch_size / count)] if batch_size else range(1, most + 1)
        plan = memory.plan(self.footprint(size), devices.free_memory(), gradients, sizes, self.gradient_checkpointing)
        return plan._replace(batch_size=batch_size or plan.batch_size * count)

    def batch_size(self, size: tuple[int, int]) -> int:
        """Images to sample at once, on all local devices."""
        return self.plan(size).batch_size

    def tensors(self, part: str) -> Tensors:
        return self.source.tensors(part)

    def _load(self, part: str, tensors: Tensors, template: Any, dtype: Any) -> Any:
        return load_params(tensors, template, dtype, f"The {part} of {self.id}", self._updates[part])

    @functools.cached_property
    def unet(self) -> UNet:
        params = self._load("unet", self.tensors("unet"), self.unet_network.parameter_shapes(), self.dtype)
        return UNet(params, self.unet_network, self.gradient_checkpointing, stride=self.stride)

    @functools.cached_property
    def vae(self) -> VAE:
        network = self.vae_network
        return VAE(self._load("vae", self.tensors("vae"), network.parameter_shapes(), network.dtype), network)

    @functools.cached_property
    def text_encoder(self) -> TextEncoder:
        params = tuple(
            self._load(part, clip.used(self.tensors(part)), clip.parameter_shapes(), self.dtype)
            for part, clip in self.clips.items()
        )
        added = np.concatenate(list(self.added.values())) if self.added else None
        return TextEncoder(params, tuple(self.clips.values()), self.tokenize.end, added)

    @property
    def zeros_for_empty(self) -> bool:
        """SDXL learned its empty prompt as zeros."""
        return bool(self.source.index.get("force_zeros_for_empty_prompt", len(self.clips) > 1))

    @functools.cached_property
    def tokenize(self) -> Tokenizer:
        return Tokenizer(self.folder, self.clips, self.added)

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
                params[key] = (kernel + update(np.asarray(kernel, np.float32).T).T).astype(kernel.dtype)
        other = copy.copy(self)
        other.loras, other.unet = [*self.loras, lora], self.unet.replace(params=traverse_util.unflatten_dict(params))
        return other

    def lora_file(self, lora: LoraParams, title: str, header: dict[str, str]) -> bytes:
        """In kohya's naming for this family."""
        per_level = self.unet_network["layers_per_block"] + 1 if self.family.original_lora_names else None
        version = self.family.kohya_version + (
            "_v" if self.source.prediction_type == "v_prediction" and self.family is SD2 else ""
        )
        base = {"ss_base_model_version": version, "ss_v2": str(self.family is SD2)}  # AUTOMATIC1111 lists it by these
        return kohya_file(lora, title, base | header, per_level)

    def release(self, *networks: str) -> None:
        """Free the memory of networks that are no longer needed. They load again on their next use."""
        for name in networks:
            vars(self).pop(name, None)

    @functools.cached_property
    def fingerprint(self) -> Fingerprint:
        """Of the weights before any LoRA."""
        return Fingerprint.of(map(self.tensors, self.family.parts))

    @property
    def key(self) -> str:
        """Changes whenever the model would draw other images, wherever its files are."""
        tokens = {name: array_digest(np.asarray(vectors)) for name, vectors in self.added.items()}
        drawing = self.scheduler, self.image_size(), self.clip_skip
        return digest(
            [self.fingerprint.signs, self.record["loras"], tokens, *drawing, *self.record.get("lora_configs", ())]
        )

    @property
    def encoder_key(self) -> str:
        """Changes whenever `encode` would give other latents."""
        return digest([content_digest(self.tensors("vae")), self.vae_network.options, self.vae_network.dtype.name])

    def _chunk(self, rows: int, columns: int) -> int:
        footprint, free = self.footprint((rows, columns)), devices.free_memory()
        return memory.autoencoder_batch(footprint, free, devices.current(), (rows, columns)) * len(
            hosts.local_devices()
        )

    def encode(
        self, pixels: Float[np.ndarray, "batch rows columns 3"]
    ) -> Float[np.ndarray, "batch height width depth"]:
        return in_batches(in_threads(self.vae.encode), pixels, size=self._chunk(pixels.shape[1], pixels.shape[2]))

    def decode(
        self, latents: Float[np.ndarray, "batch height width depth"]
    ) -> Float[np.ndarray, "batch rows columns 3"]:
        size = self._chunk(latents.shape[1] * self.stride, latents.shape[2] * self.stride)
        pixels = in_batches(in_threads(self.vae.decode), latents, size=size)
        if not np.isfinite(pixels).all():
            problem = f"{self.name} drew an image that is not finite. Its weights may have diverged."
            if self.dtype == "float16":
                problem += " Or they overflow in float16: set `precision` to float32."
            raise InputError(problem)
        return pixels

    def conditioning(self, prompts: Sequence[str]) -> Conditioning:
        """One batch size serves all, so CLIP compiles once."""
        is_zero = np.array([self.zeros_for_empty and not x.strip() and x != ENCODED_EMPTY for x in prompts])
        ids = self.tokenize(prompts)
        padded = np.resize(ids, (max(len(ids), 8), *ids.shape[1:]))
        encoded = in_batches(self.text_encoder, padded, size=8).rows(slice(len(ids)))
        return jax.tree.map(lambda x: (x.T * ~is_zero).T, encoded)

    def embed(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts tokens width"]:
        """The context that the UNet attends to, for each prompt."""
        return self.conditioning(prompts).context

    def pool(self, prompts: Sequence[str]) -> Float[np.ndarray, "prompts width"]:
        """CLIP's summary of each prompt: the context at the first end token."""
        ends = (self.tokenize(prompts)[:, 0] == self.tokenize.end).argmax(axis=1)
        return self.embed(prompts)[np.arange(len(prompts)), ends]
