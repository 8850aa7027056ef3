"""Change an image's concepts and keep the rest: same subject, same pose, same size, same fine detail."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import ndimage

from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.data.pictures.images import read_image, resample, to_image, to_values
from ecdm_jax.data.pictures.masks import Mask, Values, paste
from ecdm_jax.diffusion.denoiser import Denoiser, predicted_noise
from ecdm_jax.diffusion.editing import edit, guided_where_it_differs
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.batching import in_threads
from ecdm_jax.runtime.progress import progress
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.editing.canvas import canvas_batches, latent_region
from ecdm_jax.tasks.editing.windows import CENTRE, by_squares

# Differences between pixels in [-1, 1], as the RMS over the colours.
UNTOUCHED = 0.03  # up to this, a pixel keeps its exact value. From twice this, it takes the whole change
REPAINTED = 0.2  # from this, none of the input's fine detail is kept
SOFTNESS = 1 / 8  # of the edge of what is repainted, in latent cells: the scale of what the autoencoder loses
MASK_THRESHOLD = 0.25  # see `guided_where_it_differs`


class EditRequest(NamedTuple):
    """What to make of one image. `before` and `after` are concept vectors, or whatever `Editor.condition` takes."""

    picture: Picture
    before: Any
    after: Any
    example: int  # chooses the noise
    place: float = CENTRE  # of its subject; see windows.py


@dataclasses.dataclass(frozen=True)
class Editor:
    generator: ConceptGenerator
    steps: int
    strength: float  # as in img2img: the share of the timesteps, counted from the clean end, that are sampled again
    mask: Mask | None
    seed: int
    condition: Callable[[Any], Conditioning] | None = None  # by default, D_c

    def __call__(self, requests: Sequence[EditRequest], guidance: float) -> list[Image.Image]:
        edited: dict[int, Image.Image] = {}
        with progress("Editing", len(requests)) as advance:
            for size, rows, count in canvas_batches(self.generator, [x.picture for x in requests], self.mask):
                batch = [requests[row] for row in rows]
                edited |= zip(rows[:count], self._batch(batch, size, guidance), strict=False)
                advance(count)
        return [edited[row] for row in range(len(requests))]

    def _batch(self, requests: list[EditRequest], size: tuple[int, int], guidance: float) -> Iterator[Image.Image]:
        """Only one image at a time is held at its full size."""
        backbone, diffusion = self.generator.backbone, self.generator.diffusion
        condition = self.condition or self.generator.model.conditioning
        pictures, *columns = zip(*requests, strict=True)
        before, after, examples, places = map(np.array, columns)
        latents = backbone.encode(np.stack([resample(_values(picture), size) for picture in pictures]))
        timesteps, skipped = diffusion.schedule.timesteps(self.steps), round((1 - self.strength) * self.steps)
        region = jnp.asarray(latent_region(self.mask, latents.shape[1:]))
        threshold = MASK_THRESHOLD if self.mask is None else 0.0

        def under(told: np.ndarray, rows: np.ndarray) -> Denoiser:
            conditioning = jax.device_get(condition(told[rows]))
            return by_squares(
                lambda x, t: predicted_noise(diffusion, x, np.full(len(x), t), conditioning), places[rows]
            )

        def changed(rows: np.ndarray) -> np.ndarray:
            """Guidance points away from the old concepts, not from the empty prompt, to strengthen only the change."""
            source, keys = under(before, rows), example_keys(self.seed, jnp.asarray(examples[rows]))
            target = guided_where_it_differs(source, under(after, rows), float(guidance), threshold)
            clean = jnp.asarray(latents[rows])
            return np.asarray(edit(source, target, diffusion.schedule, clean, timesteps, keys, region, skipped))

        decoded = backbone.decode(latents), backbone.decode(in_threads(changed)(np.arange(len(latents))))
        for picture, old, new in zip(pictures, *decoded, strict=True):
            result = carry_detail(original := _values(picture), old, new, backbone.stride)
            yield to_image(result if self.mask is None else paste(original, result, self.mask))


def _values(picture: Picture) -> Values:
    return to_values(np.asarray(read_image(picture)))


def carry_detail(
    original: Values, old: Float[np.ndarray, "height width 3"], new: Float[np.ndarray, "height width 3"], stride: int
) -> Values:
    """Add the edit's change to `original`, at that one's size. Where the change is slight, the pixels stay as they are.

    Where it is large, the detail that the autoencoder lost is dropped, as it would be a ghost of the old part.
    `old` and `new` are the decoded latents before and after the edit, at `stride` pixels to a cell.
    """
    radius = max(round(SOFTNESS * stride), 1)
    distance = np.sqrt(((new - old) ** 2).mean(-1, keepdims=True))
    change = ndimage.maximum_filter(distance, (2 * radius + 1, 2 * radius + 1, 1))
    change = ndimage.gaussian_filter(change, (radius, radius, 0))
    old, new, change = (resample(layer, original.shape[:2]) for layer in (old, new, change))
    touched, repainted = (change / UNTOUCHED - 1).clip(0, 1), (change / REPAINTED).clip(0, 1) ** 2
    return original + touched * (new - old - repainted * (original - old))
