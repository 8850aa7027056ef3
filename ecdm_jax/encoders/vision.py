"""What the image encoders share: patches, preprocessing, loading, and the features that they return."""

import abc
import contextlib
import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax import struct
from jaxtyping import Array, Float, UInt8
from PIL import Image

from ecdm_jax.backbone.transformer import States, matmul
from ecdm_jax.encoders.files import EncoderFiles
from ecdm_jax.errors import InputError
from ecdm_jax.runtime import devices, hosts
from ecdm_jax.runtime.batching import in_threads
from ecdm_jax.runtime.jit import per_image
from ecdm_jax.runtime.storage import digest
from ecdm_jax.weights.loading import Fingerprint, load_params
from ecdm_jax.weights.tensors import Tensors

Pixels = Float[Array, "batch side side 3"]

LAYOUT = 1  # raise this when a network's features change


class Patches(nn.Module):
    """A convolution whose stride is its size, as one matrix product. Pixels beyond the last whole patch are unused."""

    width: int
    size: int

    @nn.compact
    def __call__(self, pixels: Pixels) -> States:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.size, self.size, 3, self.width))
        used = pixels.shape[1] // self.size * self.size
        patches = rearrange(pixels[:, :used, :used], "b (h p) (w q) c -> b (h w) (p q c)", p=self.size, q=self.size)
        return matmul(patches, kernel.reshape(-1, self.width)) + self.param("bias", nn.initializers.zeros, self.width)


def summarise(pooled: Float[Array, "batch width"], *layers: States) -> Float[Array, "batch parts width"]:
    """The pooled embedding, then each layer's mean and maximum over the patches. The maximum keeps small details."""
    return jnp.stack([pooled, *(part for patches in layers for part in (patches.mean(1), patches.max(1)))], axis=1)


class Network(struct.PyTreeNode):
    """A module with its weights."""

    params: Any
    module: nn.Module = struct.field(pytree_node=False)

    @per_image("inputs")
    def __call__(self, inputs: Array) -> Array:
        """float32 means float32 on a GPU too, and not TF32."""
        exact = jax.tree.leaves(self.params)[0].dtype == jnp.float32
        with jax.default_matmul_precision("highest") if exact else contextlib.nullcontext():
            return jnp.asarray(self.module.apply({"params": self.params}, inputs))


class ImageEncoder(abc.ABC):
    """A pretrained vision transformer. Its weights load when they are first used."""

    module: nn.Module
    side: int

    def __init__(self, files: EncoderFiles, precision: str) -> None:
        self.files, self.id, self.dtype = files, files.id, jnp.dtype(precision)
        self.preprocessing = files.config("preprocessor_config.json")
        if missing := {"resample", "image_mean", "image_std"} - self.preprocessing.keys():
            raise InputError(f"The preprocessor_config.json of {self.id} does not set {min(missing)}.")

    @abc.abstractmethod
    def tensors(self) -> Tensors:
        """The weights of `module`, under the names of its parameters."""

    def download(self) -> None:
        """Fetch every file now, so that a missing one shows before any long work."""
        self.files.tensors()

    @functools.cached_property
    def network(self) -> Network:
        template = jax.eval_shape(self.module.init, jax.random.key(0), jnp.zeros((1, self.side, self.side, 3)))
        devices.reserve(self, self.dtype.itemsize * sum(leaf.size for leaf in jax.tree.leaves(template)))
        return Network(load_params(self.tensors(), template["params"], self.dtype, self.id), self.module)

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """What a run keeps, to know the encoder again."""
        return {"id": self.id, "fingerprint": dataclasses.asdict(Fingerprint.of([self.tensors()]))}

    @functools.cached_property
    def key(self) -> str:
        """Changes whenever the same image would give other features."""
        return digest([LAYOUT, self.record["fingerprint"], repr(self.module), self.preprocessing, self.dtype.name])

    @property
    def batch_size(self) -> int:
        return (4 if jax.default_backend() == "cpu" else 64) * len(hosts.local_devices())

    def prepare(self, image: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
        """Stretch to the network's square. Nothing is cropped, so the whole image is read."""
        return np.asarray(image.resize((self.side, self.side), self.preprocessing["resample"]))

    def __call__(self, pixels: UInt8[np.ndarray, "batch side side 3"]) -> Float[np.ndarray, "batch parts width"]:
        mean, spread = (np.float32(self.preprocessing[name]) for name in ("image_mean", "image_std"))
        return in_threads(self.network)((pixels / np.float32(255) - mean) / spread)
