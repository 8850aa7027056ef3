"""Where an image that is not square shows its subject: the square that is most like the training images.

A place is the share of the long side's surplus that lies before the square: 0 at the top or left, 0.5 at the centre.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL import Image

from ecdm_jax.data.pictures.images import fit, read_image, to_values
from ecdm_jax.diffusion.denoiser import Denoiser
from ecdm_jax.readers.energy import EnergyReader
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.batching import in_batches

CENTRE, STEPS = 0.5, 8  # the square moves by an eighth of its side
CLEARLY = 0.9  # another square is taken only if it is this much nearer to the training images than the centre is


def square_at(picture: Picture, place: float) -> Picture:
    image = read_image(picture)
    if image.width == image.height:
        return picture
    left, top = (round(place * (length - min(image.size))) for length in image.size)
    return image.crop((left, top, left + min(image.size), top + min(image.size)))


def subject_places(reader: EnergyReader | None, pictures: Sequence[Picture]) -> Float[np.ndarray, " pictures"]:
    return np.array([_subject_place(reader, read_image(picture)) for picture in pictures])


def _subject_place(reader: EnergyReader | None, image: Image.Image) -> float:
    moves = min(round(STEPS * (max(image.size) / min(image.size) - 1)), 2 * STEPS)
    if not moves or reader is None or (subspace := reader.unet_subspace) is None:
        return CENTRE
    image = image.reduce(max(1, min(image.size) // (2 * max(reader.size))))
    places, features = np.array([CENTRE, *np.linspace(0, 1, moves + 1)]), reader.energy_features

    def distances(some: np.ndarray) -> np.ndarray:
        squares = np.stack([fit(read_image(square_at(image, place)), reader.size) for place in some])
        return subspace.distances(features.activations(reader.backbone.encode(to_values(squares))))

    found = in_batches(distances, places, size=features.batch_size)
    return float(places[found.argmin()]) if found.min() < CLEARLY * found[0] else CENTRE


def by_squares(predict: Callable[..., np.ndarray], places: Float[np.ndarray, " images"], *fixed: Any) -> Denoiser:
    """A denoiser for latents of any shape, from `predict(latents, timestep, *fixed)` on squares of them and of `fixed`.

    A model is best at the framing that it was trained on, and one program then serves every shape. Overlapping squares
    are blended, as in MultiDiffusion. The subject's square, at its place, has the last word.
    """

    def denoise(latents: Array, timestep: Array) -> Array:
        count, height, width, _ = latents.shape
        arrays = [np.broadcast_to(x, (count, height, width, x.shape[-1])) for x in (latents, *fixed)]
        side, surplus, axis = min(height, width), abs(height - width), 1 + int(width > height)

        def on_squares(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cells = np.expand_dims(starts[:, None] + np.arange(side), (3 - axis, 3))
            first, *others = (np.take_along_axis(x, cells, axis) for x in arrays)
            return cells, predict(first, timestep, *others)

        total, weights = np.zeros((2, *latents.shape), np.float32)
        tent = np.expand_dims(np.minimum(np.arange(side), np.arange(side)[::-1]) + 1.0, (0, 3 - axis, 3))
        for start in np.linspace(0, surplus, math.ceil(2 * surplus / side) + 1, dtype=int) if surplus else ():
            part = (slice(None),) * axis + (slice(start, start + side),)
            total[part] += tent * on_squares(np.full(count, start))[1]
            weights[part] += tent
        noise = total / np.maximum(weights, 1)
        np.put_along_axis(noise, *on_squares(np.round(places * surplus).astype(int)), axis)
        return jnp.asarray(noise)

    return denoise
