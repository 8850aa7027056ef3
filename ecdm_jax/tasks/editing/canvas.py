"""Between an image of any size and the size at which the model works on it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from ecdm_jax.data.pictures.images import read_image, resample
from ecdm_jax.data.pictures.masks import Mask
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Picture
from ecdm_jax.tasks.concept_generator import ConceptGenerator

LONGEST = 3  # times the short side. A longer image is squeezed while the model works on it
MOSTLY_VISIBLE = 0.25  # a latent cell with less than this share under the mask is kept


def canvas_size(generator: ConceptGenerator, rows: int, columns: int) -> tuple[int, int]:
    """The training size on the short side. The long side follows in steps of an eighth, so that there are few shapes.

    A step is an even number of latent cells, so that the square in the middle lies on whole cells.
    """
    short, pair = min(generator.size), 2 * generator.backbone.stride
    step, ratio = pair * math.ceil(short / 8 / pair), min(max(rows, columns) / min(rows, columns), LONGEST)
    long = short + step * round((ratio - 1) * short / step)
    return (long, short) if rows > columns else (short, long)


def canvas_batches(
    generator: ConceptGenerator, images: Sequence[Picture], mask: Mask | None, gradients: int = 0
) -> Iterator[tuple[tuple[int, int], np.ndarray, int]]:
    """A canvas size, a full batch of indices of images with that size, and how many of those are not padding."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, source in enumerate(images):
        columns, rows = read_image(source).size
        if mask is not None and mask.shape != (rows, columns):
            name = f"image {index}" if isinstance(source, Image.Image) else source
            raise InputError(f"The mask is {mask.shape[1]}x{mask.shape[0]} px, but {name} is {columns}x{rows} px.")
        groups.setdefault(canvas_size(generator, rows, columns), []).append(index)
    for size, members in groups.items():
        batch = min(generator.plan(gradients).batch_size, len(members))
        for start in range(0, len(members), batch):
            chosen = members[start : start + batch]
            yield size, np.array(chosen + chosen[-1:] * (batch - len(chosen))), len(chosen)


def latent_region(mask: Mask | None, shape: tuple[int, ...]) -> Float[np.ndarray, "1 height width 1"]:
    """The latent cells that may change: all of them, with no mask."""
    if mask is None:
        return np.ones((1, *shape[:2], 1), np.float32)
    share = resample(mask[..., None].astype(np.float32), (shape[0], shape[1]), smooth=False)
    return (share >= min(MOSTLY_VISIBLE, share.max() / 2))[None].astype(np.float32)
