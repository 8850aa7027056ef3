"""Features of images and of texts, cached by content: an image that was seen before costs no pass of a network."""

import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.data.datasets.dataset import DatasetImages, Procedural, open_picture, picture_digest
from ecdm_jax.data.pictures.images import ImageSource, read_image, stored_size
from ecdm_jax.encoders.siglip import SiglipTexts
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import cache_folder, digest, read_entry, write_bytes


@runtime_checkable
class Extractor(Protocol):
    """`prepare` turns an image into an array of a fixed shape, and a call turns a batch of those into features."""

    @property
    def key(self) -> str: ...

    @property
    def batch_size(self) -> int: ...

    def prepare(self, image: Image.Image) -> np.ndarray: ...

    def __call__(self, prepared: np.ndarray, /) -> np.ndarray: ...


def picture_features(
    extractors: Sequence[Extractor], pictures: DatasetImages, side: int | None = None
) -> list[np.ndarray]:
    """Each extractor's features, with a row for each image. An image's short side is first shrunk to `side`."""
    names = [
        digest([content_key(picture), side if side and _short_side(picture) > side else None]) for picture in pictures
    ]
    by_name = dict(zip(names, pictures, strict=True))

    def prepare(name: str) -> dict[int, np.ndarray]:
        if not (lacking := [i for i, each in enumerate(extractors) if _stored(each.key, name) is None]):
            return {}
        image = _shrunk(open_picture(by_name[name]), side)
        return {i: extractors[i].prepare(image) for i in lacking}

    keys = [extractor.key for extractor in extractors]
    with ThreadPoolExecutor(8) as pool:
        prepared = dict(zip(by_name, pool.map(prepare, by_name), strict=True))
    for i, extractor in enumerate(extractors):
        _fill(extractor, {name: inputs[i] for name, inputs in prepared.items() if i in inputs})
    return [np.stack([np.load(_entry(key, name)) for name in names]) for key in keys]


def text_embeddings(encoder: SiglipTexts, texts: Sequence[str]) -> Float[np.ndarray, "texts embedding"]:
    """Of length 1."""
    names = {text: digest(text) for text in texts}
    if new := [text for text, name in names.items() if _stored(encoder.key, name) is None]:
        _fill(encoder, {names[text]: ids for text, ids in zip(new, encoder.tokenize(new), strict=True)})
    return normalised(np.stack([np.load(_entry(encoder.key, names[text])) for text in texts]))


def flatten(parts: Sequence[np.ndarray]) -> Float[np.ndarray, "pictures features"]:
    """Join several encoders' features into one row for each image."""
    return np.concatenate([features.reshape(len(features), -1) for features in parts], axis=1)


def normalised(vectors: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch width"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def content_key(picture: ImageSource | Procedural) -> str:
    """A file is known by its bytes, so it is not decoded."""
    if isinstance(picture, Image.Image):
        shown = read_image(picture)
        return hashlib.sha256(repr(shown.size).encode() + shown.tobytes()).hexdigest()
    try:
        return picture_digest(picture if isinstance(picture, Procedural) else Path(picture))
    except OSError as error:
        raise InputError(f"Cannot read the image {picture}: {error.strerror}.") from error


def _entry(key: str, name: str) -> Path:
    return cache_folder() / "features" / key / name[:2] / f"{name}.npy"


def _stored(key: str, name: str) -> np.ndarray | None:
    return read_entry(_entry(key, name), lambda content: np.load(io.BytesIO(content)))


def _short_side(picture: ImageSource | Procedural) -> int:
    return min(picture.draw().size if isinstance(picture, Procedural) else stored_size(picture))


def _shrunk(image: Image.Image, side: int | None) -> Image.Image:
    if side is None or (scale := side / min(image.size)) >= 1:
        return image
    return image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)


def _fill(extractor: Extractor | SiglipTexts, inputs: dict[str, np.ndarray]) -> None:
    """Every batch is full, so that one program computes every entry, whatever else is read with it."""
    if not inputs:
        return
    rows = np.stack([*inputs.values()])
    padded = rows[np.arange(max(len(rows), extractor.batch_size)) % len(rows)]
    for name, features in zip(inputs, in_batches(extractor, padded, size=extractor.batch_size), strict=False):
        np.save(buffer := io.BytesIO(), features)
        write_bytes(_entry(extractor.key, name), buffer.getvalue())
