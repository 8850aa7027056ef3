"""Change an image's concepts and keep the rest: same subject, same pose, same size, same fine detail."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int
from PIL import Image
from scipy import ndimage

from ecdm_jax.data.images import read_image, resample, to_image, to_values
from ecdm_jax.data.masks import Mask, Values, paste
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.editing import edit
from ecdm_jax.diffusion.sampling import example_keys
from ecdm_jax.energy.model import ConceptModel
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.jit import per_image
from ecdm_jax.runtime.progress import progress
from ecdm_jax.tasks.common.loaded_run import LoadedRun
from ecdm_jax.tasks.editing.canvas import canvas_batches, latent_region

Vectors = Float[np.ndarray, "images concepts"]

REPAINTED = 0.2  # where pixels in [-1, 1] change by this much, none of the input's fine detail is kept
SOFTNESS = 1 / 8  # of the edge of what is repainted, in latent cells: the scale of what the autoencoder loses


@per_image("latents", "before", "after", "examples")
def edit_concepts(
    model: ConceptModel,
    diffusion: Diffusion,
    latents: Array,
    before: Array,
    after: Array,
    timesteps: Array,
    seed: Any,
    examples: Array,
    region: Array,
    guidance: Any,
) -> Array:
    """Guidance points away from the old concepts, not from the empty prompt, so it strengthens only the change."""
    old, new = model.conditioning(before), model.conditioning(after)
    source, target = diffusion.conditioned(old), diffusion.guided(new, old, guidance)
    return edit(source, target, diffusion.schedule, latents, timesteps, example_keys(seed, examples), region)


@dataclasses.dataclass(frozen=True)
class Editor:
    trained: LoadedRun
    steps: int
    strength: float  # as in img2img: the share of the timesteps, counted from the clean end, that are sampled again
    mask: Mask | None
    seed: int

    def __call__(
        self,
        images: Sequence[Picture],
        before: Vectors,
        after: Vectors,
        examples: Int[np.ndarray, " images"],
        guidance: float,
    ) -> list[Image.Image]:
        trained, backbone = self.trained, self.trained.backbone
        timesteps = trained.diffusion.schedule.timesteps(self.steps)[round((1 - self.strength) * self.steps) :]
        edited: dict[int, Image.Image] = {}
        with progress("Editing", len(images)) as advance:
            for size, rows, count in canvas_batches(trained, images, self.mask):
                originals = [to_values(np.asarray(read_image(images[row]))) for row in rows]
                latents = backbone.encode(np.stack([resample(original, size) for original in originals]))
                how = timesteps, self.seed, examples[rows], latent_region(self.mask, latents.shape[1:]), float(guidance)
                changed = edit_concepts(trained.model, trained.diffusion, latents, before[rows], after[rows], *how)
                old, new = backbone.decode(latents), backbone.decode(changed)
                for i, row in enumerate(rows[:count]):
                    result = carry_detail(originals[i], old[i], new[i], backbone.stride)
                    edited[row] = to_image(result if self.mask is None else paste(originals[i], result, self.mask))
                advance(count)
        return [edited[row] for row in range(len(images))]


def carry_detail(
    original: Values, old: Float[np.ndarray, "height width 3"], new: Float[np.ndarray, "height width 3"], stride: int
) -> Values:
    """Add what the autoencoder lost of `original` to the edit, except where that would leave a ghost of the old part.

    `old` and `new` are the decoded latents before and after the edit, at `stride` pixels to a cell.
    """
    radius = max(round(SOFTNESS * stride), 1)
    distance = np.sqrt(((new - old) ** 2).mean(-1, keepdims=True))
    change = ndimage.maximum_filter(distance, (2 * radius + 1, 2 * radius + 1, 1))
    repainted = np.minimum(ndimage.gaussian_filter(change, (radius, radius, 0)) / REPAINTED, 1) ** 2
    old, new, repainted = (resample(layer, original.shape[:2]) for layer in (old, new, repainted))
    return new + (1 - repainted.clip(0, 1)) * (original - old)
