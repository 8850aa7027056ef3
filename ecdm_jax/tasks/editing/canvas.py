"""Between a picture of any size and the size at which the model works on it."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from ecdm_jax.data.images import read_image, resample
from ecdm_jax.errors import InputError
from ecdm_jax.tasks.common.loaded_run import Trained
from ecdm_jax.tasks.interpret import Picture

Values = Float[np.ndarray, "rows columns channels"]
Mask = Bool[np.ndarray, "rows columns"]

TINT = 0.15  # a larger gap at a mask's edge is an outline that is out of place, and spreading it would leave a glow
FEATHER = 1 / 32  # so the rest of it fades out over this share of the picture's short side
MOSTLY_VISIBLE = 0.25  # a latent cell with less than this share under the mask is kept


def canvas_size(trained: Trained, rows: int, columns: int) -> tuple[int, int]:
    """The training size on the short side. The long side follows in quarters, so that few shapes are compiled."""
    short, stride = min(trained.size), trained.backbone.stride
    ratio = round(4 * min(max(rows, columns) / min(rows, columns), 2)) / 4
    long = round(short * ratio / stride) * stride
    return (long, short) if rows > columns else (short, long)


def canvas_batches(
    trained: Trained, images: Sequence[Picture], mask: Mask | None
) -> Iterator[tuple[tuple[int, int], np.ndarray, int]]:
    """A canvas size, a full batch of indices of images with that size, and how many of those are not padding."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, source in enumerate(images):
        columns, rows = read_image(source).size
        if mask is not None and mask.shape != (rows, columns):
            name = source if not hasattr(source, "mode") else f"image {index}"
            raise InputError(f"The mask is {mask.shape[1]}x{mask.shape[0]} px, but {name} is {columns}x{rows} px.")
        groups.setdefault(canvas_size(trained, rows, columns), []).append(index)
    for size, members in groups.items():
        batch = min(trained.batch_size(size), len(members))
        for start in range(0, len(members), batch):
            chosen = members[start : start + batch]
            yield size, np.array(chosen + chosen[-1:] * (batch - len(chosen))), len(chosen)


def latent_region(mask: Mask | None, shape: tuple[int, ...]) -> Float[np.ndarray, "1 height width 1"]:
    """The latent cells that may change: all of them, with no mask."""
    if mask is None:
        return np.ones((1, *shape[:2], 1), np.float32)
    share = resample(mask[..., None].astype(np.float32), (shape[0], shape[1]), smooth=False)
    return (share >= min(MOSTLY_VISIBLE, share.max() / 2))[None].astype(np.float32)


def fill(values: Values, mask: Mask) -> Values:
    """Replace each pixel under the mask by the nearest one outside it. The old values there are never read."""
    rows, columns = ndimage.distance_transform_edt(mask, return_distances=False, return_indices=True)
    return values[rows, columns]


def _spread(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Continue values smoothly into the places of weight 0: Laplace's equation, solved from coarse to fine."""
    seen, (rows, columns) = weights > 0, weights.shape[:2]
    known = weighted / np.maximum(weights, 1e-12)
    if seen.all() or rows * columns == 1:
        return known
    half = ((rows + 1) // 2, (columns + 1) // 2)
    coarse = _spread(resample(weighted, half, smooth=False), resample(weights, half, smooth=False))
    values = np.where(seen, known, resample(coarse, (rows, columns), smooth=False))
    for _ in range(16 if rows * columns < 2**20 else 2):
        values = np.where(seen, known, ndimage.uniform_filter(values, (3, 3, 1), mode="nearest"))
    return values


def paste(original: Values, patch: Values, mask: Mask) -> Values:
    """`patch` inside the mask and `original` outside. The gap between the two is carried inwards, to hide the seam."""
    # The mask's rim, too, follows `original`, so that no step is left at the edge.
    fixed = ~ndimage.binary_erosion(mask, border_value=1)[..., None]
    gap = original - patch
    tint = _spread(fixed * gap.clip(-TINT, TINT), fixed.astype(np.float32))
    depth, (rows, columns) = ndimage.distance_transform_edt(~fixed[..., 0], return_indices=True)
    feather = np.exp(-depth / (FEATHER * min(mask.shape)))[..., None]
    return np.where(mask[..., None], patch + tint + feather * (gap - tint)[rows, columns], original)
