"""SigLIP 2 (Tschannen et al., 2025): an image tower and a text tower with one embedding space."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ecdm_jax.backbone.transformer import ACTIVATIONS, MLP, Encoder, Linear, Part, Sizes, States, attend, matmul
from ecdm_jax.encoders.files import EncoderFiles
from ecdm_jax.encoders.vision import ImageEncoder, Network, Patches, Pixels, summarise
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.storage import digest, file_digest
from ecdm_jax.weights.loading import Fingerprint, load_params
from ecdm_jax.weights.tensors import Tensors

DEFAULTS = Sizes(768, 3072, 12, 12, "gelu_pytorch_tanh", 1e-6)  # transformers' own
INNER_DEPTHS = (2 / 3, 5 / 6)  # layers that still hold details which captions do not mention
TOKEN_TABLE = "embeddings.token_embedding.weight"


class _AttentionPool(Part):
    """One learned query attends to the patches."""

    @nn.compact
    def __call__(self, states: States) -> Float[Array, "batch width"]:
        width = self.sizes.hidden_size
        probe = self.param("probe", nn.initializers.normal(), (1, 1, width)).repeat(len(states), axis=0)
        kernels = self.param("attention.in_proj_weight", nn.initializers.normal(), (3 * width, width))
        biases = self.param("attention.in_proj_bias", nn.initializers.zeros, 3 * width)
        roles = zip((probe, states, states), jnp.split(kernels, 3), jnp.split(biases, 3), strict=True)
        query, key, value = (matmul(inputs, kernel.T) + bias for inputs, kernel, bias in roles)
        pooled = Linear(width, name="attention.out_proj")(attend(query, key, value, self.sizes.num_attention_heads))
        return (pooled + MLP(self.sizes, name="mlp")(self.layer_norm("layernorm")(pooled)))[:, 0]


class ImageTower(Part):
    patch_size: int

    @nn.compact
    def __call__(self, pixels: Pixels) -> Float[Array, "batch parts width"]:
        states = Patches(self.sizes.hidden_size, self.patch_size, name="embeddings.patch_embedding")(pixels)
        states += nn.Embed(states.shape[1], states.shape[2], name="embeddings.position_embedding").embedding
        layers = Encoder(self.sizes, name="encoder")(states)
        patches = self.layer_norm("post_layernorm")(layers[-1])
        inner = (nn.standardize(layers[round(depth * len(layers)) - 1]) for depth in INNER_DEPTHS)
        return summarise(_AttentionPool(self.sizes, name="head")(patches), patches, *inner)


class TextTower(Part):
    """Takes embedded tokens: the token table is half of the model, and only a few of its rows are ever read."""

    projection_size: int

    @nn.compact
    def __call__(self, tokens: States) -> Float[Array, "batch embedding"]:
        states = tokens + nn.Embed(tokens.shape[1], tokens.shape[2], name="embeddings.position_embedding").embedding
        last = Encoder(self.sizes, name="encoder")(states)[-1][:, -1]
        return Linear(self.projection_size, name="head")(self.layer_norm("final_layer_norm")(last))


def _tower_config(files: EncoderFiles, tower: str) -> dict[str, Any]:
    config = files.config("config.json", {"model_type": ("siglip",)}).get(tower, {})
    if (activation := config.get("hidden_act", DEFAULTS.hidden_act)) not in ACTIVATIONS:
        raise InputError(f"{files.id} uses the activation {activation!r}, which is not implemented.")
    return config


class SiglipImages(ImageEncoder):
    def __init__(self, files: EncoderFiles, precision: str) -> None:
        config = _tower_config(files, "vision_config")
        self.module = ImageTower(DEFAULTS.configured(config), config.get("patch_size", 16))
        self.side = config.get("image_size", 224)
        super().__init__(files, precision)

    def tensors(self) -> Tensors:
        stored = self.files.tensors().items()
        return {name.removeprefix("vision_model."): x for name, x in stored if x.name.startswith("vision_model.")}

    def download(self) -> None:
        super().download()
        self.files.path("tokenizer.json")


class SiglipTexts:
    """The text tower, with its tokenizer. Both load when they are first used."""

    def __init__(self, files: EncoderFiles, precision: str) -> None:
        config = _tower_config(files, "text_config")
        sizes = DEFAULTS.configured(config)
        self.files, self.id, self.dtype = files, files.id, jnp.dtype(precision)
        self.module = TextTower(sizes, config.get("projection_size") or sizes.hidden_size)
        self.length: int = config.get("max_position_embeddings", 64)

    def tensors(self) -> Tensors:
        return {name: x for name, x in self.files.tensors().items() if x.name.startswith("text_model.")}

    @functools.cached_property
    def key(self) -> str:
        """Changes whenever the same text would give another embedding."""
        weights = dataclasses.asdict(Fingerprint.of([self.tensors()]))
        return digest([weights, file_digest(self.files.path("tokenizer.json")), repr(self.module), self.dtype.name])

    @property
    def batch_size(self) -> int:
        return 8 * len(hosts.local_devices())

    @functools.cached_property
    def network(self) -> Network:
        tokens = jnp.zeros((1, self.length, self.module.sizes.hidden_size))
        template = jax.eval_shape(self.module.init, jax.random.key(0), tokens)["params"]
        layers = {name: tensor for name, tensor in self.tensors().items() if name != TOKEN_TABLE}
        return Network(load_params(layers, template, self.dtype, self.id), self.module)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        path = self.files.path("tokenizer.json")
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the library raises the bare Exception
            raise InputError(f"Cannot read the tokenizer {path} ({first_line(error)}).") from error
        tokenizer.no_truncation()
        tokenizer.enable_padding(length=self.length, pad_id=tokenizer.token_to_id("<pad>"), pad_token="<pad>")
        return tokenizer

    def shortened(self, text: str) -> str:
        """As much of its start as the encoder reads."""
        offsets = self._tokenizer.encode(text.lower()).offsets
        return text if len(offsets) <= self.length else self.shortened(text[: offsets[self.length - 2][0]])

    def tokenize(self, texts: Sequence[str]) -> Int[np.ndarray, "texts tokens"]:
        """In lower case and padded to the full length, as the model was trained."""
        rows = [self._tokenizer.encode(text.lower()).ids for text in texts]
        for text, row in zip(texts, rows, strict=True):
            if len(row) > self.length:
                raise InputError(
                    f"A phrase is too long: {text[:70] + '...'!r} has {len(row)} tokens, and the text encoder reads "
                    f"at most {self.length}. Shorten it, or split it into several concepts."
                )
        return np.array(rows)

    def __call__(self, ids: Int[np.ndarray, "batch tokens"]) -> Float[np.ndarray, "batch embedding"]:
        if not (table := self.tensors().get(TOKEN_TABLE)) or ids.max() >= table.shape[0]:
            raise InputError(f"The tokenizer of {self.id} does not fit its tensor text_model.{TOKEN_TABLE}.")
        distinct, places = np.unique(ids, return_inverse=True)
        rows = [dataclasses.replace(table, start=int(token)).read(1) for token in distinct]
        return self.network(np.concatenate(rows).astype(np.float32)[places])
