"""What one decoding tells of an image's file. It is cached by content, so a file is decoded for this only once."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from ecdm_jax.data.pictures.images import UnreadableImage, open_image, read_image
from ecdm_jax.data.pictures.metadata.embedded import embedded_metadata
from ecdm_jax.data.pictures.metadata.record import Metadata
from ecdm_jax.runtime.progress import progress
from ecdm_jax.runtime.storage import cache_folder, digest, file_digest, read_entry, write_bytes

VERSION = 2  # of the cached entries
THUMBNAIL = 8  # pixels a side
LOSSLESS = ("PNG", "BMP", "TIFF", "PPM")
AT_ONCE = 256


@dataclasses.dataclass(frozen=True, slots=True, eq=False)
class PictureFile:
    path: Path
    id: str  # a hash of the file
    pixels: str  # a hash of the image that it shows
    size: tuple[int, int]
    lossless: bool
    thumbnail: bytes
    metadata: Metadata


def thumbnail(image: Image.Image) -> UInt8[np.ndarray, "side side 3"]:
    return np.asarray(image.resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR))


def examine(paths: Sequence[Path]) -> tuple[list[PictureFile], dict[Path, str]]:
    """The files that can be read, and why each of the others cannot."""

    def one(path: Path) -> PictureFile | str:
        try:
            return _examine(path)
        except UnreadableImage as error:
            return error.reason

    found: list[PictureFile | str] = []
    label = "Opening the files" if len(paths) > AT_ONCE else None
    with ThreadPoolExecutor(4) as pool, progress(label, len(paths)) as advance:
        for start in range(0, len(paths), AT_ONCE):
            found += pool.map(one, paths[start : start + AT_ONCE])
            advance(len(found) - start)
    unreadable = {path: each for path, each in zip(paths, found, strict=True) if isinstance(each, str)}
    return [each for each in found if isinstance(each, PictureFile)], unreadable


def _examine(path: Path) -> PictureFile:
    try:
        content = file_digest(path)
    except OSError as error:
        raise UnreadableImage(path, str(error.strerror)) from error
    key = digest([VERSION, content, path.name])  # a ComfyUI graph is read by the file's name too
    entry = cache_folder() / "files" / key[:2] / f"{key}.json"
    if not (stored := read_entry(entry, json.loads)):
        write_bytes(entry, json.dumps(stored := _decode(path)).encode())
    pixels, size, lossless, small, metadata = stored.values()
    return PictureFile(path, content[:12], pixels, tuple(size), lossless, bytes.fromhex(small), Metadata(**metadata))


def _decode(path: Path) -> dict[str, Any]:
    with open_image(path) as stored:
        image = read_image(stored)
        return {
            "pixels": hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:24],
            "size": image.size,
            "lossless": stored.format in LOSSLESS and stored.mode != "P",
            "thumbnail": thumbnail(image).tobytes().hex(),
            "metadata": dataclasses.asdict(embedded_metadata(stored, path.name)),
        }
