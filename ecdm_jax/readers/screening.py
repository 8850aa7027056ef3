"""Blank images and pure noise, told from their pixels alone."""

import numpy as np
from einops import rearrange
from PIL import Image

from ecdm_jax.readers.interface import BLANK, NOISE, READABLE

THUMBNAIL = 96  # pixels a side, at which an image must show some contrast
FAINTEST = 8  # levels in 255
WINDOW = 512  # pixels a side, of the part of an image that is examined for noise
GRID = 8  # blocks a side, at most


def screen(image: Image.Image) -> int:
    """`BLANK`, `NOISE` or `READABLE`, for an RGB image."""
    if _is_blank(image):
        return BLANK
    return NOISE if _is_noise(image) else READABLE


def is_black(image: Image.Image) -> bool:
    return bool(np.asarray(image).max() < FAINTEST)


class Screen:
    """`screen` in the form that the feature cache takes, so that an image seen before is not decoded again."""

    key, batch_size = "screen-1", 1

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.array(screen(image))

    def __call__(self, prepared: np.ndarray) -> np.ndarray:
        return prepared


def _is_blank(image: Image.Image) -> bool:
    """One colour, or an even gradient."""
    columns, rows = (max(1, min(side // 2, THUMBNAIL)) for side in image.size)
    pixels = np.asarray(image.resize((columns, rows), Image.Resampling.BOX), float).reshape(-1, 3)
    plane = np.column_stack([np.ones(len(pixels)), *np.indices((rows, columns)).reshape(2, -1)])
    return bool(np.abs(pixels - plane @ np.linalg.lstsq(plane, pixels)[0]).max() < FAINTEST)


def _is_noise(image: Image.Image) -> bool:
    """Every block has the same mean and spread, and either neighbouring pixels or the colours are unrelated.

    A photograph of a texture passes the first test too, but its pixels and its colours are correlated.
    """
    if (grid := min(GRID, min(image.size) // 6)) < 2:
        return False
    columns, rows = (min(side, WINDOW) // grid * grid for side in image.size)
    pixels = np.asarray(image.resize((columns, rows), Image.Resampling.NEAREST), np.float32)
    pixels -= pixels.mean((0, 1))
    blocks = rearrange(pixels, "(i h) (j w) c -> (i j) c (h w)", i=grid, j=grid)
    variance, spreads = pixels.var(), np.sqrt(blocks.var(2).mean(1))
    even = blocks.mean(2).var() < 0.15 * variance and np.quantile(spreads, 0.1) > 0.6 * np.quantile(spreads, 0.9)
    neighbours = max(abs((pixels[1:] * pixels[:-1]).mean()), abs((pixels[:, 1:] * pixels[:, :-1]).mean()))
    colours = abs((pixels * np.roll(pixels, 1, axis=2)).mean())
    return bool(even and (neighbours < 0.5 * variance or colours < 0.6 * variance))
