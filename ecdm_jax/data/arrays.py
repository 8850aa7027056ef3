"""Pictures that are given as NumPy or JAX arrays, or as PyTorch tensors."""

import sys
from typing import Any, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from ecdm_jax.errors import InputError

CHANNELS = (1, 3, 4)
OVERSHOOT = 0.25  # of a range's width. A decoder's output is not clipped


@runtime_checkable
class ArrayLike(Protocol):
    def __array__(self) -> np.ndarray: ...


def array_pictures(array: ArrayLike) -> list[Image.Image]:
    """One picture or a batch, with its channels first or last."""
    values = _as_numpy(array)
    batch = values[None, ..., None] if values.ndim == 2 else values[None] if values.ndim == 3 else values
    if batch.ndim == 4 and batch.shape[-1] not in CHANNELS:
        batch = np.moveaxis(batch, 1, -1)
    if batch.ndim != 4 or batch.shape[-1] not in CHANNELS or not batch.size:
        raise InputError(
            f"An array of shape {values.shape} is not a picture. It needs a height, a width and 1, 3 or 4 channels."
        )
    return [Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels) for pixels in _as_bytes(batch)]


def _as_numpy(array: Any) -> np.ndarray:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch and isinstance(array, torch.Tensor):
        return (array.float() if array.is_floating_point() else array).numpy(force=True)
    return np.asarray(array)


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Floats run from 0 to 1, from -1 to 1, or from 0 to 255. The first of these that fits is taken."""
    if values.dtype == np.uint8:
        return values
    if not np.can_cast(values.dtype, float):
        raise InputError(f"An array of {values.dtype} is not a picture.")
    lowest, highest = float(values.min()), float(values.max())
    ranges = [(0, 65535)] if values.dtype == np.uint16 else [(0, 1), (-1, 1)] + [(0, 255)] * (highest > 8)
    for black, white in ranges:
        slack = OVERSHOOT * (white - black) if white == 1 else 0.5
        if black - slack <= lowest and highest <= white + slack:
            return ((values.astype(np.float32) - black) * 255 / (white - black)).round().clip(0, 255).astype(np.uint8)
    raise InputError(
        f"An array's values run from {lowest:g} to {highest:g}. A picture's run from 0 to 1, -1 to 1, or 0 to 255."
    )
